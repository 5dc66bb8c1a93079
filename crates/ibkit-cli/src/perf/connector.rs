//! How the two queue pairs of a run are connected: by hand, or on iWARP through the connection
//! manager, where the leader is the active side.

use std::net::SocketAddr;

use anyhow::{Context as _, Result, ensure};
use ib_conformance::preflight::{active_port, local_address};
use ibkit::cm::link::{Link, Resolved, Service};
use ibkit::cm::{self, Manager, Options, Params};
use ibkit::verbs::Connection;
use ibkit::{Context, Devices, QpOptions, QpStatus};

use super::plan::PATIENCE;

pub(super) struct Connector {
    /// What each run's queue pair starts from.
    pub(super) qp: QpOptions,
    iwarp: Option<Hosts>,
}

/// The addresses of the two sides. Each run has a TCP port of its own.
struct Hosts {
    manager: Manager,
    own: SocketAddr,
    peer: SocketAddr,
}

impl Connector {
    /// For a peer on the same port of the same device.
    pub(super) fn local(devices: &Devices, context: &Context) -> Result<Self> {
        let qp = QpOptions::rc().port(active_port(context)?);
        let name = context.device().name();
        if !context.device().is_iwarp() {
            return Ok(Self { qp, iwarp: None });
        }
        let manager = devices.manager()?;
        let own = local_address(&manager, context).with_context(|| {
            format!("{name} is iWARP, and needs an IP address on its network interface")
        })?;
        Ok(Self { qp, iwarp: Some(Hosts { manager, own, peer: own }) })
    }

    /// For the peer of `connection`. The runs leave from the port and the GID that it does.
    pub(super) fn beside(connection: &cm::Connection, manager: Manager) -> Result<Self> {
        let (link, device) = (connection.recv.link(), connection.pd().context().device());
        let (_, port) = link.route().device.context("the connection has no device")?;
        if let Some(named) = device.port() {
            let name = device.name();
            ensure!(named == port, "the address leads to port {port} of {name}, not port {named}");
        }
        let mut qp = QpOptions::rc().port(port);
        if device.is_iwarp() {
            let hosts = Hosts { manager, own: link.local_addr(), peer: link.peer_addr() };
            return Ok(Self { qp, iwarp: Some(hosts) });
        }
        let QpStatus { path, pkey_index, mtu, .. } = connection.control().query()?;
        qp = qp.pkey_index(pkey_index).mtu(mtu);
        if let Some(route) = path.global {
            qp = qp.gid_index(route.sgid_index);
        }
        Ok(Self { qp, iwarp: None })
    }

    /// What the leader tells the follower of its queue pair.
    pub(super) fn offer(&self, qp: &Connection) -> Result<String> {
        Ok(if self.iwarp.is_some() { String::new() } else { qp.address()?.to_string() })
    }

    /// The follower's part. `answer` takes what the leader needs in order to [`join`](Self::join).
    pub(super) fn accept(
        &self,
        qp: &Connection,
        offer: &str,
        answer: impl FnOnce(String) -> Result<()>,
    ) -> Result<Option<Link>> {
        let Some(hosts) = &self.iwarp else {
            qp.connect(&offer.parse()?)?;
            return answer(qp.address()?.to_string()).map(|()| None);
        };
        let mut service = Service::bind(&hosts.manager, at_port(hosts.own, 0), &options())?;
        answer(service.local_addr().port().to_string())?;
        let request = service.wait(PATIENCE)?;
        let stranger = request.peer_addr().ip();
        ensure!(stranger == hosts.peer.ip(), "{stranger} has connected in the peer's place");
        let accepted = request.accept(qp.shared_control(), &Params::new(qp.number()))?;
        Ok(Some(accepted.wait().map_err(ibkit::Error::from)?))
    }

    /// The leader's part. A link that is returned must be kept for the run.
    pub(super) fn join(&self, qp: &Connection, answer: &str) -> Result<Option<Link>> {
        let Some(hosts) = &self.iwarp else {
            qp.connect(&answer.parse()?)?;
            return Ok(None);
        };
        let port = answer.parse().context("the peer has named no port")?;
        let peer = Resolved::wait(&hosts.manager, at_port(hosts.peer, port), &options())?;
        let asked = peer.connect(qp.shared_control(), &Params::new(qp.number()))?;
        Ok(Some(asked.wait().map_err(ibkit::Error::from)?))
    }
}

fn at_port(mut address: SocketAddr, port: u16) -> SocketAddr {
    address.set_port(port);
    address
}

fn options() -> Options {
    Options::new().timeout(PATIENCE)
}
