//! Noticing that a peer's host has vanished, which an idle connection never does by itself.
//!
//! Each host is probed once for all its connections. Its kernel answers, so the peer's program
//! may be any, and may be stopped. No probe touches a connection's queues.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ib_sa::PathRecord;
use ib_sys::lock;
use ib_types::{Psn, Qpn};
use ib_verbs::abi::LinkLayer;
use ib_verbs::{Error, ErrorKind, Result};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrStorage};

use super::id_state::IdState;
use super::watched::{Events, Watched, datagram_address};
use crate::host::Adapter;
use crate::wait::{before, os_error};
use crate::{Address, EventKind, Params, PortSpace, Route};

/// The limit is cut into this many periods. After an answer there is a pause of `PAUSE`, and each
/// of the others is one attempt.
const PERIODS: u32 = 8;
const PAUSE: u32 = 2;
/// With less, a host that is only busy would pass for one that has vanished.
const SHORTEST: Duration = Duration::from_secs(1);

/// The hosts that are being probed.
#[derive(Debug, Default)]
pub(crate) struct Hosts(Arc<Mutex<HashMap<Key, Connections>>>);

/// The two addresses have port 0, on which nobody can listen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Key {
    source: SocketAddr,
    peer: SocketAddr,
    /// The P_Key, if the addresses are GIDs.
    partition: Option<u16>,
    is_iwarp: bool,
    limit: Duration,
}

#[derive(Debug, Default)]
struct Connections {
    /// Each with its PSNs at the first miss.
    states: Vec<(Weak<IdState>, Option<[Psn; 2]>)>,
    /// The attempts without an answer, since the last answer or handshake.
    misses: u32,
    /// The latest connection's, on InfiniBand. With it a probe needs no subnet administrator.
    path: Option<PathRecord>,
}

impl Hosts {
    /// Ends the connection of `watched` once its peer's host has been silent for `limit`.
    pub(crate) fn watch(&self, watched: &Watched, route: &Route, on: &Adapter, limit: Duration) {
        let [mut source, mut peer] = route.ips();
        if [Duration::ZERO, Duration::MAX].contains(&limit)
            || source.ip() == peer.ip()
            || peer.ip().is_loopback()
        {
            return;
        }
        let limit = limit.max(SHORTEST);
        source.set_port(0);
        peer.set_port(0);
        let partition = route.source.and_then(Address::to_ib).map(|it| it.sib_pkey.get());
        let key = Key { source, peer, partition, is_iwarp: on.context.device().is_iwarp(), limit };
        let port = route.device.and_then(|(_, port)| on.context.port(port).ok());
        let is_infiniband = port.is_some_and(|it| it.link_layer == LinkLayer::INFINIBAND);

        let mut hosts = lock(&self.0);
        let entry = hosts.entry(key);
        if let Entry::Vacant(_) = entry {
            let events = watched.events.clone();
            watched.events.reactor.tasks.spawn(probe_host(self.0.clone(), key, events));
        }
        let connections = entry.or_default();
        connections.states.push((Arc::downgrade(&watched.state), None));
        (connections.misses, connections.path) = (0, route.path.filter(|_| is_infiniband));
    }
}

async fn probe_host(hosts: Arc<Mutex<HashMap<Key, Connections>>>, key: Key, events: Arc<Events>) {
    let (tasks, period) = (&events.reactor.tasks, key.limit / PERIODS);
    // A firewall may drop every TCP probe, so their silence counts only after one was answered.
    let mut has_answered = !key.is_iwarp;
    loop {
        let (path, attempt) = (lock(&hosts)[&key].path, tasks.sleep(period));
        let mut is_neighbour = false;
        let outcome =
            before(tasks.sleep(period), probe(&events, key, path, &mut is_neighbour)).await;
        let is_silent = match outcome {
            Some(Ok(())) => {
                has_answered = true;
                false
            }
            // A lack of descriptors or memory here says nothing of the peer.
            Some(Err(error)) if error.kind() == ErrorKind::Exhausted => false,
            _ => has_answered || !is_neighbour,
        };
        if !is_silent {
            tasks.sleep(period * PAUSE).await;
        }
        attempt.await;

        let mut all = lock(&hosts);
        let Some(connections) = all.get_mut(&key) else { return };
        connections.record(is_silent, &key);
        if connections.states.is_empty() {
            all.remove(&key);
            return;
        }
    }
}

impl Connections {
    /// Notes how an attempt went, ends the connections if it was the last, and forgets the ended.
    fn record(&mut self, is_silent: bool, key: &Key) {
        // Attempts are counted, and not the time, which also passes while this process is stopped.
        let misses = if is_silent { self.misses + 1 } else { 0 };
        self.misses = misses % (PERIODS - PAUSE);
        self.states.retain_mut(|(state, psns)| {
            let Some(state) = state.upgrade() else { return false };
            if misses == 1 {
                *psns = state.psns();
            // A probe needs ARP and a connection does not, so one that carries packets is spared.
            } else if misses == PERIODS - PAUSE && state.psns() == *psns {
                let (host, silence) = (key.peer.ip(), key.limit / PERIODS * misses);
                let text = format!("the peer's host, {host}, has not answered for {silence:.1?}");
                state.end(Error::new(ErrorKind::Disconnected, text).with_errno(libc::ETIMEDOUT));
            }
            state.ending().is_none()
        });
    }
}

/// Succeeds if the host answers. `is_neighbour` is set once there is a way to it.
async fn probe(
    events: &Arc<Events>,
    key: Key,
    path: Option<PathRecord>,
    is_neighbour: &mut bool,
) -> Result<()> {
    let period = key.limit / PERIODS;
    let resolve = async |[source, peer]: [Address; 2]| {
        let watched = Watched::create(events, PortSpace::UDP)?;
        watched.id().resolve_address(Some(source), peer, period / 2)?;
        watched.expect(EventKind::ADDR_RESOLVED).await.map(|()| watched)
    };
    let ends = [key.source, key.peer].map(|it| {
        key.partition.map_or(Address::Ip(it), |pkey| datagram_address(it.ip().into(), pkey))
    });
    let watched = match (resolve(ends).await, path) {
        // A client that came by GID with an IP header may have no IPoIB to answer ARP on.
        (Err(_), Some(path)) if key.partition.is_none() => {
            resolve([path.sgid, path.dgid].map(|gid| datagram_address(gid, path.pkey.get())))
                .await?
        }
        (outcome, _) => outcome?,
    };
    let id = watched.id();
    *is_neighbour = true;
    if key.is_iwarp {
        return probe_by_tcp(events, key).await;
    }
    path.map_or_else(|| id.resolve_route(period), |path| id.set_path(&path))?;
    watched.expect(EventKind::ROUTE_RESOLVED).await?;
    // A SIDR_REQ for a service that does not exist gets a SIDR_REP (`cm_sidr_req_handler`).
    id.connect(&Params::new(Qpn::default()))?;
    match watched.expect(EventKind::ESTABLISHED).await {
        Err(error) if matches!(error.kind(), ErrorKind::NoListener | ErrorKind::Rejected) => Ok(()),
        outcome => outcome,
    }
}

/// iWARP has no lookups, but its hosts reset a TCP connection to a closed port.
async fn probe_by_tcp(events: &Arc<Events>, key: Key) -> Result<()> {
    let family = if key.peer.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let fd = socket::socket(family, SockType::Stream, flags, None).map_err(os_error)?;
    socket::bind(fd.as_raw_fd(), &SockaddrStorage::from(key.source)).map_err(os_error)?;
    match socket::connect(fd.as_raw_fd(), &SockaddrStorage::from(key.peer)) {
        Ok(()) | Err(Errno::ECONNREFUSED) => return Ok(()),
        Err(Errno::EINPROGRESS) => {}
        Err(errno) => return Err(os_error(errno)),
    }
    let (stream, mut pause) = (TcpStream::from(fd), Duration::from_millis(1));
    loop {
        events.reactor.tasks.sleep(pause).await;
        match stream.take_error()? {
            Some(error) if error.raw_os_error() == Some(libc::ECONNREFUSED) => return Ok(()),
            Some(error) => return Err(error.into()),
            None => pause = (pause * 2).min(Duration::from_millis(250)),
        }
    }
}
