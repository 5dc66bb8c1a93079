//! Connecting a lane on iWARP, which only the connection manager can do.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

use ib_cm::link::{Resolved, Service};
use ib_cm::{Link, LocalAddress, Manager, Options, Params};
use ib_verbs::{Error, ErrorKind, QpControl, Result};

use super::wire::Offer;
use crate::adapter::{Adapter, Adapters};

/// One side's way to a connection.
pub(super) struct End {
    manager: Manager,
    local: LocalAddress,
    options: Options,
    timeout: std::time::Duration,
    read_limit: Option<u8>,
    /// On the passive side.
    service: Option<Service>,
}

impl End {
    /// On the first address of the adapter's port.
    pub(super) fn new(adapters: &Adapters, adapter: &Adapter, is_active: bool) -> Result<Self> {
        let (manager, timeout) = (adapters.manager()?, adapters.options.timeout);
        let is_own =
            |it: &LocalAddress| it.device.name() == adapter.name() && it.port == adapter.port;
        let lack = || Error::new(ErrorKind::Unreachable, "its network interface has no IP address");
        let local = manager.local_addresses()?.into_iter().find(is_own).ok_or_else(lack)?;
        let options = Options::new().timeout(timeout);
        let service = (!is_active).then(|| Service::bind(&manager, local.address, &options));
        let (service, read_limit) = (service.transpose()?, adapter.read_limit);
        Ok(Self { manager, local, options, timeout, read_limit, service })
    }

    pub(super) fn qp_options(&self) -> ib_verbs::QpOptions {
        self.local.qp_options.clone()
    }

    pub(super) fn describe(&self, offer: &mut Offer) {
        let address = self.service.as_ref().map_or(self.local.address, Service::local_addr);
        (offer.ip, offer.port) = (ib_types::Gid::from(address.ip()).get(), address.port().into());
    }

    /// The request carries the passive side's `nonce`, so that a stranger cannot take its place.
    pub(super) fn connect(self, qp: Arc<QpControl>, peer: &Offer, nonce: u64) -> Result<Link> {
        let (mut params, nonce) = (Params::new(qp.number()), nonce.to_be_bytes());
        if let Some(depth) = self.read_limit {
            (params.initiator_depth, params.responder_resources) = (depth, depth);
        }
        let Some(mut service) = self.service else {
            // A link-local address keeps the scope of this side's.
            let mut address: SocketAddr = self.local.address;
            address.set_ip(Ipv6Addr::from(peer.ip).to_canonical());
            address.set_port(peer.port.get());
            let resolved =
                Resolved::wait(&self.manager, address, &self.options.source(self.local.address))?;
            params.private_data = &nonce;
            return Ok(resolved.connect(qp, &params)?.wait()?);
        };
        let request = service.wait(self.timeout)?;
        if !request.private_data().starts_with(&nonce) {
            let text = format!("{} has connected in the peer's place", request.peer_addr());
            return Err(Error::new(ErrorKind::Rejected, text));
        }
        Ok(request.accept(qp, &params)?.wait()?)
    }
}
