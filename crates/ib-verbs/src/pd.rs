//! Protection domains and address handles.

use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::Arc;

use ib_provider::{Handle, ObjectKind};
use ib_sys::trace;

use crate::object::Object;
use crate::{Context, Path, Result};

/// A set of memory and queue pairs that may be used together.
///
/// ```
/// use ib_verbs::{ErrorKind, QpOptions};
///
/// let context = ib_soft::Fabric::private()?.device().open()?;
/// let (pd, other) = (context.create_pd()?, context.create_pd()?);
/// let mut connection = pd.create_connection(&QpOptions::rc())?;
/// connection.recv.post(pd.buffer(64)?)?;
/// let refused = connection.recv.post(other.buffer(64)?).unwrap_err();
/// assert_eq!(refused.kind(), ErrorKind::InvalidInput);
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "ibv_pd")]
pub struct ProtectionDomain(pub(crate) Arc<Object>);

/// Tells protection domains apart, across devices too, while they live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PdId(NonZeroUsize);

impl PdId {
    /// The address of the domain's object, which is even.
    #[inline]
    pub(crate) fn get(self) -> usize {
        const { assert!(align_of::<Object>() > 1) };
        self.0.get()
    }
}

impl Context {
    /// Makes a protection domain, in which memory is registered and queue pairs are made.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands).
    #[doc(alias = "ibv_alloc_pd")]
    pub fn create_pd(&self) -> Result<ProtectionDomain> {
        let handle = self.call("create a protection domain", |provider| provider.alloc_pd())?;
        let object = Object::new(self, ObjectKind::Pd, handle);
        trace!(DEBUG, object = ?object, "created a protection domain");
        Ok(ProtectionDomain(Arc::new(object)))
    }
}

impl ProtectionDomain {
    /// The open device that this belongs to.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Whether `other` is a clone of this.
    pub fn is(&self, other: &Self) -> bool {
        self.id() == other.id()
    }

    /// Makes a handle for sending datagrams along `path`. See [`Context::path_to`].
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if the path's port or source GID does not exist,
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if it lacks the global route that its port
    /// needs, and as [any command](crate::Error#commands).
    #[doc(alias = "ibv_create_ah")]
    pub fn create_ah(&self, path: &Path) -> Result<AddressHandle> {
        // SAFETY: the handle is this live protection domain's.
        let created = self.0.call("create an address handle", |provider, pd| unsafe {
            provider.create_ah(pd, path)
        });
        let handle = created.map_err(|error| self.context().explain_path(error, path))?;
        let _object = Arc::new(self.child(ObjectKind::Ah, handle));
        trace!(DEBUG, object = ?_object, path = ?path, "created an address handle");
        Ok(AddressHandle { _object, handle, pd: self.id() })
    }

    pub(crate) fn id(&self) -> PdId {
        PdId(NonNull::from(&*self.0).addr())
    }

    /// Owns a new object of this domain.
    pub(crate) fn child(&self, kind: ObjectKind, handle: Handle) -> Object {
        let object = Object::new(self.context(), kind, handle);
        object.keep(self.clone());
        object
    }
}

/// A destination for datagrams.
///
/// Keep it until the datagrams sent with it have completed: some devices fail them otherwise.
///
/// ```
/// use ib_verbs::{Grh, QKey, QpOptions, Request};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// # let wait = std::time::Duration::from_secs(30);
/// let qkey = QKey::new(7);
/// let mut socket = pd.create_connection(&QpOptions::ud(qkey))?;
/// socket.recv.post(pd.buffer(Grh::LEN + 64)?)?;
///
/// let to = socket.address()?; // its own
/// let ah = pd.create_ah(&socket.path_to(&to)?)?;
/// socket.send.post(Request::datagram(pd.register(b"hello".to_vec())?, &ah, to.qpn, qkey))?;
/// assert_eq!(&socket.recv.wait(wait)?.finish()?[Grh::LEN..], b"hello");
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ibv_ah")]
pub struct AddressHandle {
    _object: Arc<Object>,
    handle: Handle,
    pub(crate) pd: PdId,
}

impl AddressHandle {
    /// The provider's own name for it, which a [raw](crate::raw::Operation::Datagram) request takes.
    #[inline]
    pub fn handle(&self) -> Handle {
        self.handle
    }

    /// Another owner of the same handle.
    pub(crate) fn share(&self) -> Self {
        Self { _object: self._object.clone(), ..*self }
    }
}
