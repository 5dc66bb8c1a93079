//! Looking up addresses by name.

use std::net::SocketAddr;

use ib_sa::PathRecord;
use ib_types::Gid;
use ib_verbs::Result;

use crate::abi::SockaddrIb;
use crate::wire::IpHeader;
use crate::{Address, Manager, PortSpace, ToTarget};

/// What a name is looked up for.
///
/// ```
/// use ib_cm::Lookup;
///
/// let manager = ib_soft::Fabric::private()?.manager();
/// let found = manager.lookup("127.0.0.1:7471", Lookup::Active)?;
/// assert_eq!(found[0].destination, "127.0.0.1:7471".parse().ok());
/// // This manager has no router.
/// assert_eq!(manager.lookup("127.0.0.1:7471", Lookup::RouteOnly)?, []);
/// # Ok::<(), ib_cm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lookup {
    /// To listen on: its addresses are sources.
    #[doc(alias = "RAI_PASSIVE")]
    Passive,
    /// To connect to: its addresses are destinations, each with a path if the router has one.
    Active,
    /// As `Active`, but only the destinations that the router has a path to.
    #[doc(alias = "RAI_ROUTEONLY")]
    RouteOnly,
}

/// One address of a name. A GID is in the form of an IPv6 address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "rdma_addrinfo")]
#[non_exhaustive]
pub struct AddressInfo {
    /// The address to bind, after a [`Lookup::Passive`].
    pub source: Option<SocketAddr>,
    /// The address to resolve, after the others.
    pub destination: Option<SocketAddr>,
    /// The path, for [`Id::set_path`](crate::Id::set_path).
    pub path: Option<PathRecord>,
}

impl AddressInfo {
    /// The same destination by GID, which needs no IP over InfiniBand: the source and destination
    /// addresses, and the header that must start the request's private data if the listener is
    /// on an IP address. `source` is what that listener will see as its peer.
    ///
    /// There is none without a path, or if `source` is of the other IP version.
    #[doc(alias = "ucma_resolve_af_ib")]
    pub fn to_ib(
        &self,
        space: PortSpace,
        source: SocketAddr,
    ) -> Option<(SockaddrIb, SockaddrIb, IpHeader)> {
        let (path, destination) = (self.path?, self.destination?);
        let end = |gid, port| SockaddrIb {
            sib_pkey: path.pkey.get().into(),
            sib_flowinfo: path.flow_label.into(),
            ..SockaddrIb::new(gid, space, port)
        };
        let header = IpHeader::new(source, destination.ip())?;
        Some((end(path.sgid, source.port()), end(path.dgid, destination.port()), header))
    }
}

impl Manager {
    /// The addresses of `name`, with the paths that the [router](Self::set_router) has to them.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a malformed target, and `NotFound` for an unknown name. A missing path
    /// is no error.
    #[doc(alias = "rdma_getaddrinfo")]
    pub fn lookup(&self, name: impl ToTarget, purpose: Lookup) -> Result<Vec<AddressInfo>> {
        let describe = |target: Address| {
            let address = target.socket_addr();
            if purpose == Lookup::Passive {
                return Some(AddressInfo { source: Some(address), destination: None, path: None });
            }
            let path = match target {
                Address::Ip(it) => self.host().route(None, it.ip()),
                Address::Ib(it) => self.host().route_by_gid(Gid::ZERO, it),
            };
            let info = AddressInfo { source: None, destination: Some(address), path };
            (path.is_some() || purpose == Lookup::Active).then_some(info)
        };
        Ok(name.to_target()?.addresses()?.into_iter().filter_map(describe).collect())
    }
}
