//! One queue pair's connection, and its end.

use std::fmt;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::{Duration, Instant};

use ib_cm::link::Handshake;
use ib_verbs::{Failure, ObjectId, QpChange, QpControl, QpState};

use super::State;
use crate::dispatcher::{Inbox, Notice};
use crate::{ConnectionEvent, EndpointId, EndpointState, Event, EventNumber};

/// How many RDMA reads an endpoint serves at once, and how many it issues.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Depths {
    pub(crate) served: u8,
    pub(crate) issued: u8,
}

/// What a post must know of its link. It is written under the board's lock.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    state: AtomicU8,
    may_read: AtomicBool,
}

impl Progress {
    #[inline(always)]
    pub(crate) fn state(&self) -> EndpointState {
        // Pairs with `enter`, so that `may_read` is settled for whoever finds it connected.
        EndpointState(self.state.load(Acquire))
    }

    #[inline]
    pub(crate) fn may_read(&self) -> bool {
        self.may_read.load(Relaxed)
    }

    pub(super) fn enter(&self, state: EndpointState) {
        self.state.store(state.0, Release);
    }
}

/// What the connection manager has of a link.
#[derive(Debug, Default)]
pub(super) enum Stage {
    #[default]
    Idle,
    Calling(Call),
    Answering(Box<Handshake>),
    /// It stays so after the end, since a disconnection needs its id for retries.
    Connected(Box<ib_cm::Link>),
}

/// An attempt to connect.
pub(super) struct Call {
    pub(super) handshake: Pin<Box<dyn Future<Output = Outcome> + Send>>,
    pub(super) start: Instant,
    pub(super) timeout: Duration,
}

type Outcome = Result<ib_cm::Link, Failure<Vec<u8>>>;

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) depths: Depths,
    /// Where its connection events go.
    pub(crate) inbox: Arc<Inbox>,
    /// Its own address and the peer's, once it has been established.
    pub(crate) addresses: Option<[SocketAddr; 2]>,
    pub(super) endpoint: EndpointId,
    pub(super) qp: Arc<QpControl>,
    pub(super) has_srq: bool,
    pub(super) progress: Arc<Progress>,
    pub(super) stage: Stage,
    /// Its place in each dispatcher that it completes on.
    seats: Vec<(Arc<Inbox>, usize)>,
}

impl Link {
    pub(crate) fn new(
        endpoint: EndpointId,
        qp: Arc<QpControl>,
        has_srq: bool,
        depths: Depths,
        inbox: Arc<Inbox>,
        seats: Vec<(Arc<Inbox>, usize)>,
    ) -> Self {
        let (addresses, progress, stage) = Default::default();
        Self { depths, inbox, addresses, endpoint, qp, has_srq, progress, stage, seats }
    }

    pub(crate) fn progress(&self) -> Arc<Progress> {
        self.progress.clone()
    }

    fn event(&self, number: EventNumber, private_data: &[u8]) -> Event {
        let (endpoint, private_data) = (self.endpoint, private_data.to_vec());
        Event::Connection(ConnectionEvent { endpoint, number, private_data })
    }

    /// Reports the connection, and only then lets the completions through that came before it.
    pub(super) fn establish(&mut self, link: ib_cm::Link) {
        let private_data =
            if let Stage::Calling(_) = self.stage { link.private_data() } else { &[] };
        let event = self.event(EventNumber::CONNECTION_EVENT_ESTABLISHED, private_data);
        self.addresses = Some([link.local_addr(), link.peer_addr()]);
        self.progress.may_read.store(link.read_depth() > 0, Relaxed);
        self.stage = Stage::Connected(Box::new(link));
        self.progress.enter(EndpointState::CONNECTED);
        self.inbox.deliver(event);
        self.seats.iter().for_each(|(inbox, seat)| inbox.post(Notice::Established(*seat)));
    }

    /// Flushes the queue pair, tells or answers the peer, and passes `farewell` on. A dispatcher
    /// that has completions of this link too delivers it after the last of them.
    fn end(&mut self, mut farewell: Option<Event>) {
        self.progress.enter(EndpointState::DISCONNECTED);
        if let Stage::Connected(link) = &self.stage {
            link.disconnect();
        } else {
            // This fails if the device has gone, and nothing is lost.
            let _ = self.qp.modify(&QpChange::to(QpState::ERR));
            // That withdraws a request or an acceptance.
            self.stage = Stage::Idle;
        }
        for (inbox, seat) in &self.seats {
            let farewell = farewell.take_if(|_| Arc::ptr_eq(inbox, &self.inbox));
            inbox.post(Notice::Ended(*seat, farewell));
        }
        farewell.into_iter().for_each(|event| self.inbox.deliver(event));
    }
}

impl State {
    /// Ends a connection, or an attempt at one, with the event `number`, unless it has ended.
    pub(crate) fn end(&mut self, key: ObjectId, number: EventNumber, private_data: &[u8]) {
        let Some(link) = self.links.get_mut(&key) else { return };
        if link.progress.state() != EndpointState::DISCONNECTED {
            link.end(Some(link.event(number, private_data)));
        }
    }

    /// Ends a link without an event, and lets its dispatchers free the queue pair.
    pub(crate) fn remove(&mut self, key: ObjectId) {
        let Some(mut link) = self.links.remove(&key) else { return };
        if link.progress.state() != EndpointState::DISCONNECTED {
            link.end(None);
        }
        // The last to let go of the queue pair must be a dispatcher, which then looks for flushes.
        let seats = std::mem::take(&mut link.seats);
        drop(link);
        seats.into_iter().for_each(|(inbox, seat)| inbox.post(Notice::Dropped(seat)));
    }
}
