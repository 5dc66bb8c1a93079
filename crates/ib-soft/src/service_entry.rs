//! The service records that the embedded device's subnet has.

use std::fmt;
use std::str::FromStr;

use ib_cm::abi::{IB_SERVICE_NAME_SIZE, PortSpace};
use ib_types::ServiceId;
use ib_verbs::{Error, ErrorKind, Result};

/// A service on the device's port, which `rdma_resolve_addrinfo` finds with `RAI_SA`.
///
/// Its text is `NAME=PORT`, for a port of the TCP port space, or `NAME=0xID`.
///
/// ```
/// let entry: ib_soft::ServiceEntry = "store=7471".parse()?;
/// assert_eq!((entry.name(), entry.id().get()), ("store", 0x0106_0000 + 7471));
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceEntry {
    name: String,
    id: ServiceId,
}

impl ServiceEntry {
    /// The variable that lists a process's entries, with commas between them.
    pub const VARIABLE: &str = "IBKIT_SERVICES";
    pub(crate) const MAX_NAME: usize = IB_SERVICE_NAME_SIZE - 1;

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its service ID.
    pub fn id(&self) -> ServiceId {
        self.id
    }
}

impl FromStr for ServiceEntry {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let entry = text.rsplit_once('=').and_then(|(name, id)| {
            let port = || Some(PortSpace::TCP.service_id(id.parse().ok()?));
            let id = if id.starts_with("0x") { id.parse().ok() } else { port() }?;
            let is_name = (1..=Self::MAX_NAME).contains(&name.len()) && !name.contains(',');
            is_name.then(|| Self { name: name.into(), id })
        });
        entry.ok_or_else(|| {
            let text = format!(
                "{text:?} is not NAME=PORT or NAME=0xID, with a name of up to {} bytes and no comma",
                Self::MAX_NAME
            );
            Error::new(ErrorKind::InvalidInput, text).with_errno(libc::EINVAL)
        })
    }
}

impl fmt::Display for ServiceEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.id)
    }
}
