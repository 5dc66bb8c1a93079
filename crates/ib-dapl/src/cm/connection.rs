//! One queue pair's connection, and its end.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use ib_cm::Params;
use ib_cm::link::Handshake;
use ib_verbs::{Error, ErrorKind, Failure, QpChange, QpControl, QpState};

use crate::event_queue::{EventQueue, Notice};
use crate::request::REJECT_HEADER;
use crate::{ConnectionEvent, EndpointId, EndpointState, Event, EventNumber};

/// What a post must know of its connection. It is written under the lock of the `CmContext`.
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

/// How far the connection manager has come with it.
#[derive(Debug, Default)]
pub(super) enum Stage {
    #[default]
    Idle,
    Active(Attempt),
    Passive(Box<Handshake>),
    /// It stays so after the end, since a disconnection needs its id for retries.
    Connected(Box<ib_cm::Link>),
}

/// An attempt to connect.
#[derive(derive_more::Debug)]
pub(super) struct Attempt {
    #[debug(skip)]
    pub(super) handshake: Pin<Box<dyn Future<Output = Outcome> + Send>>,
    pub(super) start: Instant,
    pub(super) timeout: Duration,
}

type Outcome = Result<ib_cm::Link, Failure<Vec<u8>>>;

#[derive(Debug)]
pub(crate) struct Connection {
    /// What it tells the peer.
    pub(crate) params: Params<'static>,
    /// Where its connection events go.
    pub(crate) events: Arc<EventQueue>,
    /// Its own address and the peer's, once it has been established.
    pub(crate) addresses: Option<[SocketAddr; 2]>,
    pub(super) endpoint: EndpointId,
    pub(super) qp: Arc<QpControl>,
    pub(super) progress: Arc<Progress>,
    pub(super) stage: Stage,
    /// Its index in each dispatcher that it completes on.
    pub(super) work_queues: Vec<(Arc<EventQueue>, usize)>,
}

impl Connection {
    pub(crate) fn new(
        endpoint: EndpointId,
        qp: Arc<QpControl>,
        params: Params<'static>,
        events: Arc<EventQueue>,
        work_queues: Vec<(Arc<EventQueue>, usize)>,
    ) -> Self {
        let (addresses, progress, stage) = Default::default();
        Self { params, events, addresses, endpoint, qp, progress, stage, work_queues }
    }

    pub(crate) fn progress(&self) -> Arc<Progress> {
        self.progress.clone()
    }

    pub(super) fn event(&self, number: EventNumber, private_data: &[u8]) -> Event {
        let (endpoint, private_data) = (self.endpoint, private_data.to_vec());
        Event::Connection(ConnectionEvent { endpoint, number, private_data })
    }

    /// Reports the connection, and only then lets the completions through that came before it.
    fn establish(&mut self, link: ib_cm::Link) {
        let private_data =
            if let Stage::Active(_) = self.stage { link.private_data() } else { &[] };
        let event = self.event(EventNumber::CONNECTION_EVENT_ESTABLISHED, private_data);
        self.addresses = Some([link.local_addr(), link.peer_addr()]);
        self.progress.may_read.store(link.read_depth() > 0, Relaxed);
        self.stage = Stage::Connected(Box::new(link));
        self.progress.enter(EndpointState::CONNECTED);
        self.events.deliver(event);
        self.work_queues.iter().for_each(|(events, wq)| events.post(Notice::Established(*wq)));
    }

    /// Flushes the queue pair, tells or answers the peer, and passes `last_event` on. A dispatcher
    /// that has completions of this connection too delivers it after the last of them.
    pub(super) fn end(&mut self, mut last_event: Option<Event>) {
        self.progress.enter(EndpointState::DISCONNECTED);
        if let Stage::Connected(link) = &self.stage {
            link.disconnect();
        } else {
            // This fails if the device has gone, and nothing is lost.
            let _ = self.qp.modify(&QpChange::to(QpState::ERR));
            // That withdraws a request or an acceptance.
            self.stage = Stage::Idle;
        }
        for (events, wq) in &self.work_queues {
            let last_event = last_event.take_if(|_| Arc::ptr_eq(events, &self.events));
            events.post(Notice::Ended(*wq, last_event));
        }
        last_event.into_iter().for_each(|event| self.events.deliver(event));
    }

    /// Takes the handshake as far as it goes. Ready with the event that ends the connection, and that
    /// event's private data.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<(EventNumber, Vec<u8>)> {
        loop {
            let outcome = match &mut self.stage {
                Stage::Active(Attempt { handshake, .. }) => ready!(handshake.as_mut().poll(cx)),
                Stage::Passive(handshake) => ready!(Pin::new(handshake).poll(cx)),
                Stage::Connected(link) => {
                    return link.poll_ended(cx).map(|it| (ending(&it), Vec::new()));
                }
                Stage::Idle => return Poll::Pending,
            };
            match outcome.map_err(ib_verbs::Failure::into_parts) {
                Ok(link) => self.establish(link),
                Err((error, rejection)) => return Poll::Ready(self.failure(&error, &rejection)),
            }
        }
    }

    /// The event for a handshake that has failed.
    fn failure(&self, error: &Error, rejection: &[u8]) -> (EventNumber, Vec<u8>) {
        let number = match (&self.stage, error.kind()) {
            (_, ErrorKind::DeviceRemoved) => EventNumber::CONNECTION_EVENT_BROKEN,
            (Stage::Active(it), ErrorKind::TimedOut) if it.start.elapsed() >= it.timeout => {
                EventNumber::CONNECTION_EVENT_TIMED_OUT
            }
            (Stage::Active(_), ErrorKind::Unreachable | ErrorKind::TimedOut) => {
                EventNumber::CONNECTION_EVENT_UNREACHABLE
            }
            // The kernel gives the same reason for a request that was dropped, but no header.
            (Stage::Active(_), _) => match rejection.split_at_checked(REJECT_HEADER.len()) {
                Some((header, data)) if header.iter().any(|&byte| byte != 0) => {
                    return (EventNumber::CONNECTION_EVENT_PEER_REJECTED, data.to_vec());
                }
                _ => EventNumber::CONNECTION_EVENT_NON_PEER_REJECTED,
            },
            _ => EventNumber::CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR,
        };
        (number, Vec::new())
    }
}

/// The event for a connection that has ended.
pub(super) fn ending(reason: &Error) -> EventNumber {
    match reason.errno() {
        Some(nix::libc::ECONNRESET) => EventNumber::CONNECTION_EVENT_DISCONNECTED,
        _ => EventNumber::CONNECTION_EVENT_BROKEN,
    }
}
