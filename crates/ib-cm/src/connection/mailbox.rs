//! An id whose events the watcher reads.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use ib_verbs::{Error, ErrorKind, ObjectId, QpChange, QpControl, QpState, Result};

use super::watcher::{Bell, Watcher};
use crate::codec::Command;
use crate::wait::lock;
use crate::{Event, EventChannel, EventKind, Id, Manager, PortSpace};

/// What the watcher and an id's user share.
#[derive(Debug)]
pub(super) struct Mailbox {
    state: Mutex<State>,
    /// Why the id is of no more use. It is set under the lock, once the queue pair is in ERR.
    ending: OnceLock<Error>,
    /// How many events may wait.
    capacity: usize,
}

#[derive(Debug, Default)]
struct State {
    events: VecDeque<Event>,
    waker: Option<Waker>,
    rejection: Vec<u8>,
    /// There from the queue pair's creation until the id is about to be destroyed, after which
    /// the kernel may give its handle to another.
    queues: Option<Queues>,
}

#[derive(Debug)]
struct Queues {
    qp: Arc<QpControl>,
    bells: [(ObjectId, Arc<Bell>); 2],
    disconnect: Command,
}

impl Mailbox {
    pub(super) fn deliver(&self, event: Event, channel: &EventChannel) {
        match (event.kind(), event.error()) {
            (EventKind::TIMEWAIT_EXIT | EventKind::ADDR_CHANGE, _) => {}
            (EventKind::DISCONNECTED, _) => {
                self.end(Error::new(ErrorKind::Disconnected, "the peer has disconnected"), channel);
            }
            (_, Some(error)) => {
                if error.kind() == ErrorKind::Rejected {
                    lock(&self.state).rejection = event.private_data().to_vec();
                }
                self.end(error, channel);
            }
            (_, None) => {
                let mut state = lock(&self.state);
                // A request that finds no room is dropped, which rejects it.
                if state.events.len() < self.capacity {
                    state.events.push_back(event);
                }
                let waker = state.waker.take();
                drop(state);
                waker.into_iter().for_each(Waker::wake);
            }
        }
    }

    /// Flushes the queue pair, tells or answers the peer, and wakes whoever waits.
    pub(super) fn end(&self, reason: Error, channel: &EventChannel) {
        let mut state = lock(&self.state);
        if self.ending.get().is_some() {
            return;
        }
        // These fail if the device is gone or there never was a connection, and nothing is lost.
        let bells = state.queues.as_ref().map(|Queues { qp, bells, disconnect }| {
            let _ = qp.modify(&QpChange::to(QpState::ERR));
            let _ = channel.tell(*disconnect);
            bells.clone()
        });
        let _ = self.ending.set(reason);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        bells.into_iter().flatten().for_each(|(_, bell)| bell.ring());
    }
}

/// An id on the watcher's channel.
#[derive(Debug)]
pub(super) struct Watched {
    pub(super) id: Id,
    mailbox: Arc<Mailbox>,
    pub(super) watcher: Arc<Watcher>,
    pub(super) manager: Manager,
}

impl Watched {
    pub(super) fn create(manager: &Manager, capacity: usize) -> Result<Self> {
        let watcher = manager.watcher()?;
        let id = watcher.board().events.create_id(PortSpace::TCP)?;
        Ok(Self::new(id, capacity, watcher, manager.clone()))
    }

    /// Watches the id of a request that came to this listener.
    pub(super) fn adopt(&self, id: Id) -> Self {
        Self::new(id, usize::MAX, self.watcher.clone(), self.manager.clone())
    }

    fn new(id: Id, capacity: usize, watcher: Arc<Watcher>, manager: Manager) -> Self {
        let mailbox =
            Arc::new(Mailbox { state: Mutex::default(), ending: OnceLock::new(), capacity });
        lock(&watcher.board().mailboxes).insert(id.key(), mailbox.clone());
        Self { id, mailbox, watcher, manager }
    }

    /// Has the watcher flush `queues` at the end, and returns the bells of the send and the
    /// receive queue.
    pub(super) fn attach(&self, queues: &ib_verbs::Connection) -> [Arc<Bell>; 2] {
        let bells = [queues.send.cq().id(), queues.recv.cq().id()].map(|cq| (cq, Arc::default()));
        lock(&self.watcher.board().bells).extend(bells.clone());
        let (qp, disconnect) = (queues.shared_control(), self.id.disconnection());
        lock(&self.mailbox.state).queues = Some(Queues { qp, bells: bells.clone(), disconnect });
        bells.map(|(_, bell)| bell)
    }

    /// Fails in a forked child, which has no watcher and must not touch the locks.
    pub(super) fn check_process(&self) -> Result<()> {
        self.manager.host().process.check()
    }

    /// The next event that is no failure, and after the last of those the reason for the end.
    pub(super) fn poll_event(&self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        self.check_process()?;
        let mut state = lock(&self.mailbox.state);
        if let Some(event) = state.events.pop_front() {
            return Poll::Ready(Ok(event));
        }
        if let Some(reason) = self.ending() {
            return Poll::Ready(Err(reason.clone()));
        }
        state.waker = Some(cx.waker().clone());
        Poll::Pending
    }

    #[inline]
    pub(super) fn ending(&self) -> Option<&Error> {
        self.mailbox.ending.get()
    }

    pub(super) fn end(&self, reason: Error) {
        if self.check_process().is_ok() {
            self.mailbox.end(reason, self.id.channel());
        }
    }

    /// The private data of the peer's rejection, or nothing.
    pub(super) fn rejection(&self) -> Vec<u8> {
        let take = |()| std::mem::take(&mut lock(&self.mailbox.state).rejection);
        self.check_process().map(take).unwrap_or_default()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if self.check_process().is_err() {
            return;
        }
        let board = self.watcher.board();
        lock(&board.mailboxes).remove(&self.id.key());
        // The watcher may hold the mailbox a moment longer, but must not keep these alive.
        let State { queues, .. } = std::mem::take(&mut *lock(&self.mailbox.state));
        for (cq, _) in queues.iter().flat_map(|queues| &queues.bells) {
            let bell = lock(&board.bells).remove(cq);
            drop(bell);
        }
    }
}
