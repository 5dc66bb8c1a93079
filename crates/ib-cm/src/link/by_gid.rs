//! Connections by GID (`AF_IB`), and the IP header that starts their requests.
//!
//! The kernel neither writes that header for such an id nor takes it off, but it does read it: it
//! rejects a request whose first byte is not 0 (`cma_save_ip_info`). So the room is always kept,
//! as rsockets keep it, and is zero unless the listener is on an IP address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use ib_sa::PathRecord;
use ib_types::Gid;
use ib_verbs::abi::LinkLayer;
use ib_verbs::{Error, ErrorKind, Result};

use crate::abi::SockaddrIb;
use crate::wait::off_thread;
use crate::wire::IpHeader;
use crate::{Address, AddressInfo, Manager, Options, PortSpace};

/// What an id is told, to reach a target.
pub(super) struct Approach {
    pub(super) source: Option<Address>,
    pub(super) destination: Address,
    /// There for a request by GID.
    pub(super) header: Option<IpHeader>,
    pub(super) path: Option<PathRecord>,
}

impl Approach {
    pub(super) async fn to(
        manager: &Manager,
        destination: Address,
        options: &Options,
    ) -> Result<Self> {
        let source = options.source.map(Address::Ip);
        match destination {
            Address::Ip(_) if !options.by_gid => {
                Ok(Self { source, destination, header: None, path: None })
            }
            Address::Ip(ip) => Self::through_router(manager, ip, options).await,
            Address::Ib(peer) => {
                let own = |it: SocketAddr| SockaddrIb {
                    sib_pkey: peer.sib_pkey,
                    ..SockaddrIb::new(Gid::from(it.ip()), PortSpace::TCP, it.port())
                };
                let source = options.source.map(|it| own(it).into());
                Ok(Self { source, destination, header: Some(IpHeader::default()), path: None })
            }
        }
    }

    /// As librdmacm's `ucma_resolve_af_ib`.
    async fn through_router(
        manager: &Manager,
        peer: SocketAddr,
        options: &Options,
    ) -> Result<Self> {
        let host = manager.host().clone();
        let path = off_thread(move || Ok(host.route(None, peer.ip()))).await?.ok_or_else(|| {
            let text = "the manager's router has no path to it, which connecting by GID needs";
            Error::new(ErrorKind::Unreachable, text).with_errno(libc::EHOSTUNREACH)
        })?;
        // The listener's kernel refuses a header without a source (`validate_ipv4_net_dev`).
        let mut own = options.source.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
        if own.ip().is_unspecified() {
            own.set_ip(source_towards(peer).ok_or_else(|| {
                let text = "no IP route leads to it, so give the request's header its address with \
                            `Options::source`";
                Error::new(ErrorKind::Unreachable, text).with_errno(libc::ENETUNREACH)
            })?);
        }
        let info = AddressInfo { source: None, destination: Some(peer), path: Some(path) };
        let (source, destination, header) = info.to_ib(PortSpace::TCP, own).ok_or_else(|| {
            let text = format!("{own} and {peer} are of different families");
            Error::new(ErrorKind::InvalidInput, text)
        })?;
        let (source, destination) = (Some(source.into()), destination.into());
        Ok(Self { source, destination, header: Some(header), path: Some(path) })
    }
}

/// The address that the routing table picks. Nothing is sent.
fn source_towards(peer: SocketAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let picked = UdpSocket::bind((any, 0)).and_then(|it| it.connect(peer).and(it.local_addr()));
    picked.ok().map(|it| it.ip())
}

/// The port space in which an id can have `address`. By GID only one takes any service ID.
pub(super) fn space_of(address: Address) -> PortSpace {
    address.to_ib().map_or(PortSpace::TCP, |_| PortSpace::IB)
}

/// RoCE and iWARP let an id listen on the wildcard GID, and then bring it no request.
pub(super) fn need_infiniband(manager: &Manager, kind: ErrorKind) -> Result<()> {
    let is_infiniband = |device: &ib_verbs::Device| {
        let context = device.open()?;
        let mut ports = (1..=context.attributes()?.ports).flat_map(|port| context.port(port));
        Ok::<_, Error>(ports.any(|port| port.link_layer == LinkLayer::INFINIBAND))
    };
    // A device that does not open gets the benefit of the doubt, and says why later.
    if manager.host().current_devices().iter().any(|it| is_infiniband(it).unwrap_or(true)) {
        return Ok(());
    }
    let text = "an address by GID needs an InfiniBand port, and there is none; on RoCE and iWARP \
                use an IP address, and give a link-local one its interface, as in [fe80::1%eth1]";
    Err(Error::new(kind, text).with_errno(libc::ENODEV))
}
