//! The owner of a whole registration.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use ib_verbs::raw::Owner;
use ib_verbs::{Error, ErrorKind, Failure, Result};

use super::Registration;
use super::kind::{DeviceMemory, Owned, Shared};
use crate::remote::RemoteRegion;

/// Memory that is registered once on each adapter of a [`Domain`](crate::Domain), and belongs to no
/// connection. Its [kind](crate::kind) decides what it lends.
///
/// Move it into a transfer as a whole, or make it a [pool](Self::into_pool) of pages. When the last
/// of those is dropped, the keys end and then the memory is freed.
///
/// ```
/// # let domain = ib_transfer::Domain::open("", &ib_soft::Fabric::private()?.devices())?;
/// let mut region = domain.region().register(vec![0u8; 4096].into_boxed_slice())?;
/// region[..2].copy_from_slice(b"kv");
/// let bytes: Box<[u8]> = region.into_owner()?;
/// assert_eq!(&bytes[..2], b"kv");
/// # Ok::<(), ib_transfer::Error>(())
/// ```
pub struct Region<K = Owned> {
    pub(super) registration: Arc<Registration>,
    kind: PhantomData<fn() -> K>,
}

impl<K> Region<K> {
    /// The registration must suit the kind, and if that lends `&mut` have no other owner.
    pub(super) fn new(registration: Arc<Registration>) -> Self {
        Self { registration, kind: PhantomData }
    }

    /// The length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.registration.backing.len
    }

    /// What a peer needs in order to reach it, as far as it has been opened to peers.
    pub fn remote(&self) -> RemoteRegion {
        self.registration.remote.clone()
    }

    /// Whether every adapter faults its pages in [on demand](crate::RegionBuilder::on_demand), so
    /// that none is pinned.
    pub fn is_on_demand(&self) -> bool {
        self.registration.is_on_demand
    }

    /// Ends the registration, and gives back the value that was registered. No peer reads or
    /// writes its bytes from then on.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the value is no `T`, and `Busy` while the region has clones. If an adapter
    /// does not confirm the end, the region is of no more use in transfers; try again or drop it.
    #[doc(alias = "ibv_dereg_mr")]
    #[allow(clippy::missing_panics_doc, reason = "it checks what it expects")]
    pub fn into_owner<T: Any>(mut self) -> Result<T, Failure<Self>> {
        let ended = match Arc::get_mut(&mut self.registration) {
            Some(registration) if registration.is_owned_by::<T>() => registration.deregister(),
            Some(_) => {
                let text = format!("it was not registered as a {}", std::any::type_name::<T>());
                Err(Error::new(ErrorKind::InvalidInput, text))
            }
            None => Err(Error::new(ErrorKind::Busy, "the region has clones, or is in a transfer")),
        };
        if let Err(error) = ended {
            return Err(error.returning(self));
        }
        let keeper = Arc::into_inner(self.registration).map(|it| it.backing.keeper);
        let owner = keeper.and_then(|it| Arc::<Owner>::into_inner(it.downcast().ok()?));
        Ok(owner.and_then(|it| it.into_inner().ok()).expect("all of this has just been checked"))
    }
}

/// Any number of transfers may write from the same bytes at once.
impl Clone for Region<Shared> {
    fn clone(&self) -> Self {
        Self::new(self.registration.clone())
    }
}

/// Any number of transfers may use it at once. To keep their ranges apart is up to the program.
impl Clone for Region<DeviceMemory> {
    fn clone(&self) -> Self {
        Self::new(self.registration.clone())
    }
}

impl<K> fmt::Debug for Region<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({} bytes)", self.size())
    }
}
