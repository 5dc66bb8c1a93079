//! One queue pair's connection, and its end.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::{Duration, Instant};

use ib_cm::Id;
use ib_verbs::{ObjectId, QpChange, QpControl, QpState};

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

/// An attempt to connect.
#[derive(Debug, Default)]
pub(super) struct Call {
    pub(super) private_data: Vec<u8>,
    pub(super) timeout: Duration,
    pub(super) deadline: Option<Instant>,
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
    pub(super) id: Option<Id>,
    pub(super) call: Call,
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
        let (addresses, progress, id, call) = Default::default();
        Self { depths, inbox, addresses, endpoint, qp, has_srq, progress, id, call, seats }
    }

    pub(crate) fn progress(&self) -> Arc<Progress> {
        self.progress.clone()
    }

    fn event(&self, number: EventNumber, private_data: &[u8]) -> Event {
        let (endpoint, private_data) = (self.endpoint, private_data.to_vec());
        Event::Connection(ConnectionEvent { endpoint, number, private_data })
    }

    /// Reports the connection, and only then lets the completions through that came before it.
    pub(super) fn establish(&mut self, private_data: &[u8]) {
        let route = self.id.as_ref().and_then(|id| id.route().ok());
        self.addresses = route.and_then(|it| Some([it.source?.to_ip()?, it.destination?.to_ip()?]));
        self.progress.may_read.store(self.depths.issued > 0, Relaxed);
        self.progress.enter(EndpointState::CONNECTED);
        self.inbox.deliver(self.event(EventNumber::CONNECTION_EVENT_ESTABLISHED, private_data));
        self.seats.iter().for_each(|(inbox, seat)| inbox.post(Notice::Established(*seat)));
    }

    /// Flushes the queue pair, tells or answers the peer, and passes `farewell` on. A dispatcher
    /// that has completions of this link too delivers it after the last of them.
    fn end(&mut self, mut farewell: Option<Event>) {
        let was_connected = self.progress.state() == EndpointState::CONNECTED;
        self.progress.enter(EndpointState::DISCONNECTED);
        // These fail if the device or the peer has gone, and nothing is lost.
        let _ = self.qp.modify(&QpChange::to(QpState::ERR));
        // A drop withdraws a request or an acceptance. A disconnection needs its id for retries.
        self.id = self.id.take().filter(|id| was_connected && id.disconnect().is_ok());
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
        self.forget_call(key);
        let Some(link) = self.links.get_mut(&key) else { return };
        if link.progress.state() != EndpointState::DISCONNECTED {
            link.id.as_ref().and_then(|id| self.owners.remove(&id.key()));
            link.end(Some(link.event(number, private_data)));
        }
    }

    /// Ends a link without an event, and lets its dispatchers free the queue pair.
    pub(crate) fn remove(&mut self, key: ObjectId) {
        self.forget_call(key);
        let Some(mut link) = self.links.remove(&key) else { return };
        if link.progress.state() != EndpointState::DISCONNECTED {
            link.id.as_ref().and_then(|id| self.owners.remove(&id.key()));
            link.end(None);
        }
        // The last to let go of the queue pair must be a dispatcher, which then looks for flushes.
        let seats = std::mem::take(&mut link.seats);
        drop(link);
        seats.into_iter().for_each(|(inbox, seat)| inbox.post(Notice::Dropped(seat)));
    }

    pub(super) fn forget_call(&mut self, key: ObjectId) {
        let call = self.links.get_mut(&key).map(|link| std::mem::take(&mut link.call));
        if let Some(deadline) = call.and_then(|call| call.deadline) {
            self.deadlines.remove(&(deadline, key));
        }
    }
}
