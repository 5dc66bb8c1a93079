//! The steps to a connection. Each waits by polling, so that threads and futures share them.

use std::net::SocketAddr;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use ib_verbs::{Error, ErrorKind, Failure, ProtectionDomain, QpChange, QpState, Result};

use super::mailbox::Watched;
use super::watcher::Bell;
use super::{Connection, Link, Options};
use crate::id::check_data;
use crate::wait::{block, timed_out};
use crate::wire::limits;
use crate::{Address, Event, EventKind, Manager, Params, Route};

/// An id that has a device and a peer, and no queue pair yet.
#[derive(Debug)]
struct Located {
    watched: Watched,
    route: Route,
    pd: ProtectionDomain,
    /// The most reads to serve and to issue, as far as this side has a say.
    depths: (u8, u8),
    options: Options,
}

impl Located {
    fn new(watched: Watched, options: &Options) -> Result<Self> {
        let route = watched.id.route()?;
        let adapter = watched.id.adapter(&route)?;
        let device = &adapter.attributes;
        let pd = options.pd.clone().unwrap_or_else(|| adapter.pd.clone());
        if options.pd.is_some() && pd.context().attributes()?.node_guid != device.node_guid {
            let [given, needed] = [&pd, &adapter.pd].map(|pd| pd.context().device().name());
            let text = format!("the protection domain is on {given}, but the peer on {needed}");
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        let depth = |limit: u32| limit.min(options.read_depth.into()) as u8;
        let depths = (depth(device.max_responder_resources), depth(device.max_initiator_depth));
        Ok(Self { watched, route, pd, depths, options: options.clone() })
    }

    fn peer(&self) -> SocketAddr {
        super::ip(self.route.destination)
    }

    /// Makes the queue pair, and posts the first receives.
    fn equip(self) -> Result<Handshake> {
        let (watched, options) = (&self.watched, &self.options);
        watched.check_process()?;
        let channel = watched.watcher.board().channel(self.pd.context())?;
        let qp = options.size(watched.id.qp_options()?);
        let mut queues = self.pd.create_connection_on(&qp, &channel)?;
        if let Some((count @ 1.., len)) = options.receives {
            for buffer in self.pd.buffers(count as usize, len)? {
                queues.recv.post(buffer)?;
            }
        }
        let bells = watched.attach(&queues);
        Ok(Handshake { queues, bells, end: self, peer_data: Vec::new() })
    }
}

/// A queue pair whose request or acceptance is on its way.
#[derive(Debug)]
pub(crate) struct Handshake {
    queues: ib_verbs::Connection,
    bells: [std::sync::Arc<Bell>; 2],
    end: Located,
    peer_data: Vec<u8>,
}

impl Handshake {
    fn params<'a>(&self, private_data: &'a [u8]) -> Params<'a> {
        let (responder_resources, initiator_depth) = self.end.depths;
        let Options { retries, rnr_retries, .. } = self.end.options;
        let params = Params::new(self.queues.number()).with_data(private_data);
        Params { responder_resources, initiator_depth, retries, rnr_retries, ..params }
    }

    /// Takes the queue pair to RTS, with no more reads under way than `peer` allows.
    fn ready(&mut self, peer: &Event) -> Result<()> {
        let (theirs, (served, issued)) = (peer.params(), self.end.depths);
        self.end.depths =
            (served.min(theirs.responder_resources), issued.min(theirs.initiator_depth));
        self.peer_data = peer.private_data().to_vec();

        let (id, (served, issued)) = (&self.end.watched.id, self.end.depths);
        let step = |state, adjust: &dyn Fn(QpChange) -> QpChange| {
            self.queues.modify(&adjust(id.qp_change(state)?))
        };
        let rnr_timer = self.end.options.rnr_timer;
        step(QpState::INIT, &|change| change)?;
        step(QpState::RTR, &|change| change.responder_resources(served).rnr_timer(rnr_timer))?;
        step(QpState::RTS, &|change| change.initiator_depth(issued))
    }

    /// Ready once the peer has answered.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let event = ready!(self.end.watched.poll_event(cx))?;
        if event.kind() != EventKind::CONNECT_RESPONSE {
            return Poll::Ready(Ok(()));
        }
        let established = self.ready(&event).and_then(|()| self.end.watched.id.establish());
        // A step also fails if the peer has gone in the meantime, which is then the cause.
        Poll::Ready(
            established.map_err(|error| self.end.watched.ending().cloned().unwrap_or(error)),
        )
    }

    /// The connection, given what polling came to, or `None` if the time ran out.
    pub(crate) fn finish(
        self,
        outcome: Option<Result<()>>,
        operation: &'static str,
    ) -> Result<Connection, Failure<Vec<u8>>> {
        let Self { queues, bells, end, peer_data } = self;
        match outcome.unwrap_or_else(|| Err(no_answer(end.options.timeout))) {
            Ok(()) => {
                Ok(Connection::new(queues, bells, Link::new(end.watched, end.route, peer_data)))
            }
            Err(error) => {
                Err(about(error, end.peer(), operation).returning(end.watched.rejection()))
            }
        }
    }
}

pub(crate) fn no_answer(timeout: Duration) -> Error {
    timed_out("the peer did not answer within {} ms", timeout)
}

/// Names the peer in an error.
fn about(error: Error, peer: SocketAddr, operation: &'static str) -> Error {
    let text = format!("cannot {operation} {peer}: {error}");
    Error::new(error.kind(), text).with_errno(error.errno().unwrap_or(0))
}

/// The longest wait for a neighbour. ARP and neighbour discovery give up after 3 s by default.
const NEIGHBOUR_LIMIT: Duration = Duration::from_secs(5);

/// An id whose address and route are being resolved.
#[derive(Debug)]
pub(crate) struct Resolving<'a> {
    watched: Watched,
    address: SocketAddr,
    options: &'a Options,
    start: Instant,
}

impl<'a> Resolving<'a> {
    pub(crate) fn new(
        manager: &Manager,
        address: SocketAddr,
        options: &'a Options,
    ) -> Result<Self> {
        let (start, watched) = (Instant::now(), Watched::create(manager, usize::MAX)?);
        options.configure(&watched.id)?;
        // A neighbour may answer before the kernel has queued the request (`rdma_resolve_ip`). The
        // kernel then looks again only when this limit ends, so time must be left to connect.
        let limit = (options.timeout / 2).min(NEIGHBOUR_LIMIT);
        watched.id.resolve_address(options.source.map(Address::Ip), address, limit)?;
        Ok(Self { watched, address, options, start })
    }

    pub(crate) fn poll(&self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        while ready!(self.watched.poll_event(cx))?.kind() == EventKind::ADDR_RESOLVED {
            self.watched.id.resolve_route(self.options.timeout)?;
        }
        Poll::Ready(Ok(()))
    }

    /// As [`Handshake::finish`].
    pub(crate) fn finish(self, outcome: Option<Result<()>>) -> Result<Outgoing> {
        let Self { watched, address, options, start } = self;
        let late = || Err(timed_out("no route was found within {} ms", options.timeout));
        let end = outcome.unwrap_or_else(late).and_then(|()| Located::new(watched, options));
        let left = options.timeout.saturating_sub(start.elapsed());
        Ok(Outgoing { end: end.map_err(|error| about(error, address, "reach"))?, left })
    }
}

/// The way to a listener, from [`Manager::resolve`].
#[derive(Debug)]
pub struct Outgoing {
    end: Located,
    /// What resolving has left of the timeout.
    pub(crate) left: Duration,
}

impl Outgoing {
    pub(crate) fn new(manager: &Manager, address: SocketAddr, options: &Options) -> Result<Self> {
        let resolving = Resolving::new(manager, address, options)?;
        let outcome = block(options.timeout, |cx| resolving.poll(cx));
        resolving.finish(outcome)
    }

    /// The protection domain that the connection will have.
    pub fn pd(&self) -> &ProtectionDomain {
        &self.end.pd
    }

    /// The addresses, the device and the path.
    pub fn route(&self) -> &Route {
        &self.end.route
    }

    /// Connects, with up to 56 bytes of private data.
    ///
    /// The failure holds the private data of the peer's rejection, and is otherwise empty.
    pub fn connect(self, private_data: &[u8]) -> Result<Connection, Failure<Vec<u8>>> {
        let left = self.left;
        let mut handshake = self.start(private_data)?;
        let outcome = block(left, |cx| handshake.poll(cx));
        handshake.finish(outcome, "connect to")
    }

    pub(crate) fn start(self, private_data: &[u8]) -> Result<Handshake, Failure<Vec<u8>>> {
        let start = || {
            check_data(private_data, limits::CONNECT).map_err(|error| error.during("connect"))?;
            let handshake = self.end.equip()?;
            handshake.end.watched.id.connect(&handshake.params(private_data))?;
            Ok(handshake)
        };
        start().map_err(|error: Error| error.returning(Vec::new()))
    }
}

/// A request for a connection. Dropping it rejects it.
#[derive(Debug)]
pub struct Incoming {
    end: Located,
    request: Event,
}

impl Incoming {
    pub(super) fn new(listener: &Watched, mut request: Event, options: &Options) -> Result<Self> {
        let text = "a listener got an event that is no request";
        let id = request.take_request().ok_or_else(|| Error::new(ErrorKind::Protocol, text))?;
        options.configure_timeout(&id)?;
        Ok(Self { end: Located::new(listener.adopt(id), options)?, request })
    }

    /// Who asks.
    pub fn peer_addr(&self) -> SocketAddr {
        self.end.peer()
    }

    /// The peer's private data, padded with zeroes to 56 bytes.
    pub fn private_data(&self) -> &[u8] {
        self.request.private_data()
    }

    /// The protection domain that the connection will have.
    pub fn pd(&self) -> &ProtectionDomain {
        &self.end.pd
    }

    /// Gives the connection a protection domain of its own, so that no other peer's key works on
    /// it and its keys work on no other.
    pub fn isolate(&mut self) -> Result<()> {
        self.end.pd = self.end.pd.context().create_pd()?;
        Ok(())
    }

    /// Accepts, with up to 196 bytes of private data, and waits for the peer to confirm.
    pub fn accept(self, private_data: &[u8]) -> Result<Connection> {
        let timeout = self.timeout();
        let mut handshake = self.start(private_data)?;
        let outcome = block(timeout, |cx| handshake.poll(cx));
        Ok(handshake.finish(outcome, "accept")?)
    }

    /// Rejects, with up to 148 bytes of private data. With more it fails, and rejects with none.
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        self.end.watched.id.reject(private_data)
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.end.options.timeout
    }

    pub(crate) fn start(self, private_data: &[u8]) -> Result<Handshake> {
        let peer = self.peer_addr();
        let start = || {
            check_data(private_data, limits::ACCEPT).map_err(|error| error.during("accept"))?;
            let mut handshake = self.end.equip()?;
            handshake.ready(&self.request)?;
            handshake.end.watched.id.accept(&handshake.params(private_data))?;
            Ok(handshake)
        };
        // The id has no events before it has accepted, so this is all there is to see of a peer
        // that has given up.
        start().map_err(|error: Error| match error.kind() {
            ErrorKind::InvalidState => {
                about(Error::new(ErrorKind::Disconnected, "it has given up"), peer, "accept")
            }
            _ => error,
        })
    }
}
