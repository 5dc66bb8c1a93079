//! What the watcher and the user of an id share: its events, and how its connection has ended.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use atomic_waker::AtomicWaker;
use ib_sys::lock;
use ib_types::Psn;
use ib_verbs::{Error, ErrorKind, QpChange, QpControl, QpState, Result};

use super::tasks::Tasks;
use crate::{Event, EventKind, Id};

#[derive(Debug)]
pub(crate) struct IdState {
    inner: Mutex<Inner>,
    /// Why the id is of no more use. It is set under the lock, once the queue pair is in ERR.
    ending: OnceLock<Error>,
    /// What failed the queue pair before that, if a completion tells of it only afterwards.
    cause: OnceLock<Error>,
    /// Of whoever waits for an event.
    waker: AtomicWaker,
    tasks: Arc<Tasks>,
}

#[derive(Debug, Default)]
struct Inner {
    events: VecDeque<Event>,
    rejection: Vec<u8>,
    /// There from the queue pair's joining until the id is about to be destroyed.
    connection: Option<Connection>,
}

#[derive(Debug)]
struct Connection {
    id: Arc<Id>,
    qp: Arc<QpControl>,
    is_established: bool,
    /// Who else hears of the end.
    wakers: Vec<Waker>,
}

impl Connection {
    fn is_iwarp(&self) -> bool {
        self.qp.pd().context().device().is_iwarp()
    }

    fn has_failed(&self) -> bool {
        // An iWARP queue pair is in ERR after any end, and raises an event when it fails.
        !self.is_iwarp() && self.qp.query().is_ok_and(|it| it.state == QpState::ERR)
    }

    /// Flushes the queue pair, and tells or answers the peer. A step fails if the device is gone
    /// or there never was a connection, and nothing is lost.
    fn close(&self) {
        let _ = self.qp.modify(&QpChange::to(QpState::ERR));
        // During an iWARP handshake this would wait for its end (`iw_cm_disconnect`).
        if self.is_established || !self.is_iwarp() {
            let _ = self.id.disconnect();
        }
    }
}

/// The reason for the end of a connection that nobody chose to end.
pub(crate) fn failed(cause: impl std::fmt::Display) -> Error {
    let text = format!("the connection has failed: {cause}");
    Error::new(ErrorKind::Disconnected, text).with_errno(libc::ECONNABORTED)
}

/// The reason when nothing is known but that the queue pair is in ERR.
pub(crate) fn in_error(is_iwarp: bool) -> Error {
    if is_iwarp {
        let text = "the peer has disconnected, or a request of either end has failed";
        return Error::new(ErrorKind::Disconnected, text);
    }
    failed(
        "this end's queue pair is in error, as after a request of either end with a wrong key, \
         range, right or length",
    )
}

impl IdState {
    pub(super) fn new(tasks: &Arc<Tasks>) -> Self {
        let (inner, ending, cause, waker) = Default::default();
        Self { inner, ending, cause, waker, tasks: tasks.clone() }
    }

    pub(super) fn deliver(&self, event: Event) {
        let mut inner = lock(&self.inner);
        let reason = match (event.kind(), event.error()) {
            (EventKind::TIMEWAIT_EXIT, _) => return,
            // A connection keeps its path, or else fails by itself.
            (EventKind::ADDR_CHANGE, _) if inner.connection.is_some() => return,
            (EventKind::DISCONNECTED, _) if self.ending.get().is_some() => return,
            (EventKind::DISCONNECTED, _) => match &inner.connection {
                Some(it) if it.is_iwarp() || it.has_failed() => in_error(it.is_iwarp()),
                _ => Error::new(ErrorKind::Disconnected, "the peer has disconnected"),
            },
            (_, Some(error)) => {
                if error.kind() == ErrorKind::Rejected {
                    inner.rejection = event.private_data().to_vec();
                }
                error
            }
            (kind, None) => {
                if let Some(connection) = &mut inner.connection {
                    connection.is_established |= kind == EventKind::ESTABLISHED;
                }
                inner.events.push_back(event);
                drop(inner);
                return self.waker.wake();
            }
        };
        drop(inner);
        self.end(reason);
    }

    /// Has the end flush `qp` and disconnect `id`.
    pub(super) fn attach(&self, id: Arc<Id>, qp: Arc<QpControl>) {
        let connection = Connection { id, qp, is_established: false, wakers: Vec::new() };
        lock(&self.inner).connection = Some(connection);
    }

    /// Has the end wake `waker` too.
    pub(crate) fn wake_at_end(&self, waker: Waker) {
        if let Some(connection) = &mut lock(&self.inner).connection {
            connection.wakers.push(waker);
        }
    }

    /// Lets go of the id, the queue pair and the wakers. Says whether an iWARP handshake is open.
    pub(super) fn detach(&self) -> bool {
        self.waker.take();
        let Inner { connection, .. } = { std::mem::take(&mut *lock(&self.inner)) };
        if let (Some(it), None) = (&connection, self.ending.get()) {
            ib_sys::trace!(INFO, qp = %it.qp.number(), reason = %"this side dropped it", "ended");
        }
        connection.is_some_and(|it| it.is_iwarp() && !it.is_established)
    }

    /// The next event that is no failure, and after the last of those the reason for the end.
    pub(super) fn poll_event(&self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        self.waker.register(cx.waker());
        let next = lock(&self.inner).events.pop_front().map(Ok).or(self.ending().cloned().map(Err));
        // A waker that stayed might keep its task, and with that the connection, alive.
        next.inspect(|_| drop(self.waker.take())).map_or(Poll::Pending, Poll::Ready)
    }

    #[inline]
    pub(crate) fn ending(&self) -> Option<&Error> {
        let ending = self.ending.get()?;
        Some(self.cause.get().unwrap_or(ending))
    }

    /// The private data of the peer's rejection, or nothing.
    pub(super) fn take_rejection(&self) -> Vec<u8> {
        std::mem::take(&mut lock(&self.inner).rejection)
    }

    /// Flushes the queue pair, tells or answers the peer, and wakes whoever waits.
    pub(crate) fn end(&self, reason: Error) {
        let mut inner = lock(&self.inner);
        if self.ending.get().is_some() {
            return;
        }
        let mut wakers = Vec::new();
        if let Some(connection) = &mut inner.connection {
            ib_sys::trace!(INFO, qp = %connection.qp.number(), reason = %reason, "ended");
            connection.close();
            wakers.append(&mut connection.wakers);
        }
        let _ = self.ending.set(reason);
        drop(inner);
        wakers.extend(self.waker.take());
        // The caller may be polling under a lock that one of them takes.
        self.tasks.spawn(async move { wakers.into_iter().for_each(Waker::wake) });
    }

    /// Ends it for a request that has failed. No request does that in ERR, so this came before any
    /// reason that is known already.
    pub(crate) fn end_by(&self, cause: Error) {
        let _ = self.cause.set(cause.clone());
        self.end(cause);
    }

    /// The queue pair's packet sequence numbers, which most devices keep up to date.
    pub(crate) fn psns(&self) -> Option<[Psn; 2]> {
        let status = lock(&self.inner).connection.as_ref()?.qp.query().ok()?;
        Some([status.recv_psn, status.send_psn])
    }

    /// Ends it if the device has failed the queue pair.
    pub(super) fn end_if_failed(&self) {
        let inner = lock(&self.inner);
        let has_failed = self.ending.get().is_none()
            && inner.connection.as_ref().is_some_and(Connection::has_failed);
        drop(inner);
        if has_failed {
            self.end(failed("a request has failed, and its completion says why"));
        }
    }
}
