//! How the queue pairs of a run are connected: by hand, or on iWARP through the connection manager,
//! where the leader is the active side.

use std::net::SocketAddr;

use anyhow::{Context as _, Result, ensure};
use ib_conformance::preflight::{active_port, local_address};
use ibkit::cm::link::{Link, Resolved, Service};
use ibkit::cm::{self, Manager, Params};
use ibkit::{Context, Devices, Mtu, ProtectionDomain, QKey, QpOptions, QpStatus, QueuePair};

use super::options::{Options, Transport};
use super::run::PATIENCE;

/// As in perftest.
pub(super) const QKEY: QKey = QKey::new(0x1111_1111);

pub(super) struct Connector {
    pub(super) pd: ProtectionDomain,
    pub(super) port: u8,
    /// The largest of the path.
    pub(super) mtu: Mtu,
    pkey_index: u16,
    gid_index: Option<u8>,
    iwarp: Option<Hosts>,
}

/// The addresses of the two sides. Each run has a TCP port of its own.
pub(super) struct Hosts {
    manager: Manager,
    own: SocketAddr,
    peer: SocketAddr,
}

impl Connector {
    pub(super) fn new(pd: ProtectionDomain, port: u8, iwarp: Option<Hosts>) -> Result<Self> {
        let mtu = pd.context().port(port)?.mtu;
        Ok(Self { pd, port, mtu, pkey_index: 0, gid_index: None, iwarp })
    }

    /// For a peer on the same port of the same device.
    pub(super) fn local(devices: &Devices) -> Result<Self> {
        let context = devices.open()?;
        let port = active_port(&context)?;
        let iwarp = context.device().is_iwarp().then(|| Hosts::local(devices, &context));
        Self::new(context.create_pd()?, port, iwarp.transpose()?)
    }

    /// For the peer of `connection`. The runs leave from the port and the GID that it does.
    pub(super) fn beside(connection: &cm::Connection, manager: Manager) -> Result<Self> {
        let (link, pd) = (connection.recv.link(), connection.pd());
        let device = pd.context().device();
        let (_, port) = link.route().device.context("the connection has no device")?;
        if let Some(named) = device.port() {
            let name = device.name();
            ensure!(named == port, "the address leads to port {port} of {name}, not port {named}");
        }
        if device.is_iwarp() {
            let hosts = Hosts { manager, own: link.local_addr(), peer: link.peer_addr() };
            return Self::new(pd.clone(), port, Some(hosts));
        }
        let QpStatus { path, pkey_index, mtu, .. } = connection.control().query()?;
        let gid_index = path.global.map(|route| route.sgid_index);
        Ok(Self { mtu, pkey_index, gid_index, ..Self::new(pd.clone(), port, None)? })
    }

    pub(super) fn is_iwarp(&self) -> bool {
        self.iwarp.is_some()
    }

    /// What each queue pair starts from.
    pub(super) fn qp_options(&self, options: &Options, gid_index: Option<u8>) -> Result<QpOptions> {
        let Options { connection, mtu, tclass, sl, pkey_index, outs, .. } = *options;
        let Options { qp_timeout, retry_count, .. } = *options;
        let context = self.pd.context();
        if self.is_iwarp() {
            let name = context.device().name();
            ensure!(connection == Transport::Rc, "{name} is iWARP, which has only RC");
            let sets_path = gid_index.or(tclass).or(sl).or(outs).or(qp_timeout).or(retry_count);
            ensure!(
                sets_path.is_none() && mtu.is_none() && pkey_index.is_none(),
                "{name} is iWARP, where TCP has the path: it takes none of -m, -x, -S, -o, -u, \
                 --tclass, --pkey-index and --retry-count"
            );
        }
        let mut qp = match connection {
            Transport::Rc => QpOptions::rc(),
            Transport::Uc => QpOptions::uc(),
            Transport::Ud => QpOptions::ud(QKEY),
        };
        qp = qp.port(self.port).pkey_index(pkey_index.unwrap_or(self.pkey_index));
        qp = qp.mtu(mtu.and_then(Mtu::from_bytes).unwrap_or(self.mtu));
        if let Some(index) = gid_index.or(self.gid_index) {
            context.gid(self.port, index)?;
            qp = qp.gid_index(index);
        }
        let setters: [(_, fn(_, _) -> _); 5] = [
            (tclass, QpOptions::traffic_class),
            (sl, QpOptions::service_level),
            (outs, QpOptions::read_depth),
            (qp_timeout, QpOptions::ack_timeout),
            (retry_count, QpOptions::retries),
        ];
        Ok(setters.into_iter().fold(qp, |qp, (value, set)| value.into_iter().fold(qp, set)))
    }

    /// The follower's part on iWARP. `tell` takes the TCP port for the leader to
    /// [`join`](Self::join). The links must be kept for the run.
    pub(super) fn accept<'a>(
        &self,
        qps: impl Iterator<Item = &'a QueuePair>,
        tell: impl FnOnce(Option<u16>) -> Result<()>,
    ) -> Result<Vec<Link>> {
        let Some(hosts) = &self.iwarp else { return tell(None).map(|()| Vec::new()) };
        let mut service = Service::bind(&hosts.manager, at_port(hosts.own, 0), &cm_options())?;
        tell(Some(service.local_addr().port()))?;
        let accept = |qp: &QueuePair| {
            let request = service.wait(PATIENCE)?;
            let stranger = request.peer_addr().ip();
            ensure!(stranger == hosts.peer.ip(), "{stranger} has connected in the peer's place");
            let accepted = request.accept(qp.shared_control(), &Params::new(qp.number()))?;
            Ok(accepted.wait().map_err(ibkit::Error::from)?)
        };
        qps.map(accept).collect()
    }

    /// The leader's part on iWARP.
    pub(super) fn join<'a>(
        &self,
        qps: impl Iterator<Item = &'a QueuePair>,
        port: Option<u16>,
    ) -> Result<Vec<Link>> {
        let Some(hosts) = &self.iwarp else { return Ok(Vec::new()) };
        let address = at_port(hosts.peer, port.context("the peer has named no port")?);
        let connect = |qp: &QueuePair| {
            let peer = Resolved::wait(&hosts.manager, address, &cm_options())?;
            let asked = peer.connect(qp.shared_control(), &Params::new(qp.number()))?;
            Ok(asked.wait().map_err(ibkit::Error::from)?)
        };
        qps.map(connect).collect()
    }
}

impl Hosts {
    fn local(devices: &Devices, context: &Context) -> Result<Self> {
        let (manager, name) = (devices.manager()?, context.device().name());
        let own = local_address(&manager, context).with_context(|| {
            format!("{name} is iWARP, and needs an IP address on its network interface")
        })?;
        Ok(Self { manager, own, peer: own })
    }
}

fn at_port(mut address: SocketAddr, port: u16) -> SocketAddr {
    address.set_port(port);
    address
}

fn cm_options() -> cm::Options {
    cm::Options::new().timeout(PATIENCE)
}
