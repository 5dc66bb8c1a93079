//! Addresses as programs give them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6, ToSocketAddrs};

use ib_types::{Gid, ServiceId};
use ib_verbs::{Error, ErrorKind, Result};

use crate::abi::SockaddrIb;
use crate::{Address, PortSpace};

/// Where to listen or connect: the addresses themselves, or a name that is still to be looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Addresses, to be tried in this order.
    Addresses(Vec<Address>),
    /// A host and a port. The host may be an IPv6 address with a zone, such as `fe80::1%eth1`.
    Name(String, u16),
}

/// What [`ToSocketAddrs`] takes, a zone by its name, and addresses by GID, which need InfiniBand.
///
/// | Target | Is |
/// |---|---|
/// | `"[fe80::1%eth1]:7174"` | a link-local IPv6 address on that interface |
/// | `"[fe80::2:c903:1:1]:7174"` | a GID, since it is link-local and has no zone |
/// | `"gid:[fec0::2:c903:1:1]:7174"` | any GID, in the text form of an [`Address`] |
/// | `(gid, 7174)`, `(gid, service_id)` | a [`Gid`], with a port or a [`ServiceId`] |
///
/// ```
/// use ib_cm::{Target, ToTarget};
///
/// assert_eq!("[fe80::1%eth1]:7174".to_target()?, Target::Name("fe80::1%eth1".into(), 7174));
/// # Ok::<(), ib_verbs::Error>(())
/// ```
pub trait ToTarget {
    /// Reads it, and looks nothing up.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a text that has no port, or a malformed GID.
    fn to_target(&self) -> Result<Target>;
}

impl Target {
    /// Its addresses, of which there is at least one. This may ask a name server.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if the name is unknown, or there is no address.
    pub fn addresses(&self) -> Result<Vec<Address>> {
        match self {
            Self::Addresses(known) => self.found(Ok(known.iter().copied())),
            Self::Name(host, port) => self.found((host.as_str(), *port).to_socket_addrs()),
        }
    }

    pub(crate) fn found(
        &self,
        found: io::Result<impl Iterator<Item = impl Into<Address>>>,
    ) -> Result<Vec<Address>> {
        let text = match (found.map(|all| Vec::from_iter(all.map(Into::into))), self) {
            (Ok(addresses), _) if !addresses.is_empty() => return Ok(addresses),
            (Err(_), Self::Name(host, _)) if host.contains('%') => {
                format!("{host} is not a link-local address with an interface of this machine")
            }
            (Err(error), _) => error.to_string(),
            (Ok(_), _) => "it has none".into(),
        };
        Err(Error::new(ErrorKind::NotFound, text).during(LOOK_UP))
    }
}

const LOOK_UP: &str = "look up the address";

impl ToTarget for str {
    fn to_target(&self) -> Result<Target> {
        if let Ok(address) = self.parse::<SocketAddr>() {
            return address.to_target();
        }
        // A host that is called gid has no bracket after its name.
        if self.strip_prefix("gid:").is_some_and(|rest| rest.parse::<u16>().is_err()) {
            let address = self.parse::<Address>().map_err(|error| {
                let text = format!("{self:?} is not an address by GID: {error}");
                Error::new(ErrorKind::InvalidInput, text).during(LOOK_UP)
            });
            return address?.to_target();
        }
        let parts = self.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = parts.ok_or_else(|| {
            let text = format!("{self:?} has no valid port; write HOST:PORT, or [IPv6]:PORT");
            Error::new(ErrorKind::InvalidInput, text).during(LOOK_UP)
        })?;
        let bare = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        (bare.unwrap_or(host), port).to_target()
    }
}

impl ToTarget for (&str, u16) {
    fn to_target(&self) -> Result<Target> {
        match self.0.parse::<IpAddr>() {
            Ok(ip) => (ip, self.1).to_target(),
            Err(_) => Ok(Target::Name(self.0.into(), self.1)),
        }
    }
}

impl ToTarget for (String, u16) {
    fn to_target(&self) -> Result<Target> {
        (self.0.as_str(), self.1).to_target()
    }
}

impl ToTarget for String {
    fn to_target(&self) -> Result<Target> {
        self.as_str().to_target()
    }
}

impl ToTarget for [SocketAddr] {
    fn to_target(&self) -> Result<Target> {
        Ok(Target::Addresses(self.iter().copied().map(target_address).collect()))
    }
}

/// What a socket address means as a target. A link-local IPv6 address leads nowhere without a zone,
/// and so stands for a GID, as in the `local_addr` of a listener by GID.
pub fn target_address(address: SocketAddr) -> Address {
    match address {
        SocketAddr::V6(it) if it.scope_id() == 0 && Gid::from(*it.ip()).is_link_local() => {
            SockaddrIb::new((*it.ip()).into(), PortSpace::TCP, it.port()).into()
        }
        _ => address.into(),
    }
}

impl ToTarget for [Address] {
    fn to_target(&self) -> Result<Target> {
        Ok(Target::Addresses(self.into()))
    }
}

impl ToTarget for Address {
    fn to_target(&self) -> Result<Target> {
        [*self].to_target()
    }
}

impl ToTarget for SockaddrIb {
    fn to_target(&self) -> Result<Target> {
        Address::Ib(*self).to_target()
    }
}

impl ToTarget for (Gid, u16) {
    fn to_target(&self) -> Result<Target> {
        SockaddrIb::new(self.0, PortSpace::TCP, self.1).to_target()
    }
}

impl ToTarget for (Gid, ServiceId) {
    fn to_target(&self) -> Result<Target> {
        SockaddrIb::service(self.0, self.1).to_target()
    }
}

impl<T: ToTarget + ?Sized> ToTarget for &T {
    fn to_target(&self) -> Result<Target> {
        (**self).to_target()
    }
}

macro_rules! one_address {
    ($($kind:ty),*) => {$(
        impl ToTarget for $kind {
            fn to_target(&self) -> Result<Target> {
                [SocketAddr::from(*self)].to_target()
            }
        }
    )*};
}

one_address!(
    SocketAddr,
    SocketAddrV4,
    SocketAddrV6,
    (IpAddr, u16),
    (Ipv4Addr, u16),
    (Ipv6Addr, u16)
);

/// The first success, or else the error that got furthest: a name often has addresses that no
/// device reaches, or on which its server does not listen.
///
/// # Errors
///
/// One of the attempts' errors, if all have failed.
///
/// # Panics
///
/// Panics if there is no address. [`Target::addresses`] gives at least one.
pub async fn first_success<T, E, F: Future<Output = Result<T, E>>>(
    addresses: Vec<Address>,
    kind: fn(&E) -> ErrorKind,
    attempt: impl Fn(Address) -> F,
) -> Result<T, E> {
    let mut errors = Vec::new();
    for address in addresses {
        match attempt(address).await {
            Ok(success) => return Ok(success),
            Err(error) => errors.push(error),
        }
    }
    let distance = |error: &E| match kind(error) {
        ErrorKind::Unreachable => 2,
        ErrorKind::NoListener => 1,
        _ => 0,
    };
    Err(errors.into_iter().min_by_key(distance).expect("a target has at least one address"))
}
