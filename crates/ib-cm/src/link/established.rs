//! A connection, apart from its queues.

use std::net::SocketAddr;
use std::task::{Context, Poll, ready};

use ib_verbs::{Completion, Error, ErrorKind, WcStatus};

use crate::watcher::{Watched, failed, in_error};
use crate::{Manager, Readiness, Route};

/// A connection apart from its queues: who the peer is, and whether it is still there.
///
/// When it ends, for whatever reason, its queue pair is moved to ERR and the peer is told.
/// Dropping it disconnects.
///
/// ```
#[doc = include_str!("../connection/doctest_pair.txt")]
/// assert!(client.ended().is_none());
/// client.disconnect();
/// assert_eq!(client.ended().map(ib_cm::Error::kind), Some(ib_cm::ErrorKind::Disconnected));
/// # Ok::<(), ib_cm::Error>(())
/// ```
#[derive(Debug)]
pub struct Link {
    pub(crate) watched: Watched,
    pub(super) route: Route,
    pub(crate) peer_data: Vec<u8>,
    pub(super) read_depth: u8,
    pub(crate) is_iwarp: bool,
    pub(crate) readiness: Readiness,
    /// Keeps the watcher running.
    pub(super) _manager: Manager,
}

impl Link {
    /// This side's address.
    #[doc(alias = "rdma_get_local_addr")]
    pub fn local_addr(&self) -> SocketAddr {
        self.route.ips()[0]
    }

    /// The peer's address.
    #[doc(alias = "rdma_get_peer_addr")]
    pub fn peer_addr(&self) -> SocketAddr {
        self.route.ips()[1]
    }

    /// The addresses, the device and the path.
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// The peer's private data. Its length does not travel, so it is padded with zeroes: to 56
    /// bytes from a peer that connected, and to 196 from one that accepted.
    pub fn private_data(&self) -> &[u8] {
        &self.peer_data
    }

    /// How many reads and atomics this side may have under way, as the two sides have agreed. On
    /// iWARP the adapters may have settled on fewer, and then hold the others back.
    pub fn read_depth(&self) -> u8 {
        self.read_depth
    }

    /// Why the connection has ended, if it has.
    ///
    /// The kind is [`Disconnected`](ErrorKind::Disconnected) unless the device has been removed.
    /// The text has the first cause, and the errno its sort: `ECONNRESET` if either side has
    /// disconnected or exited, `ECONNABORTED` if a request has failed, and `ETIMEDOUT` if the
    /// peer's host no longer answers.
    #[inline]
    pub fn ended(&self) -> Option<&Error> {
        self.watched.state.ending()
    }

    /// [`ended`](Self::ended) for any asynchronous runtime. Only the latest waker is woken.
    pub fn poll_ended(&self, cx: &mut Context<'_>) -> Poll<Error> {
        loop {
            if let Err(reason) = ready!(self.watched.poll_event(cx)) {
                return Poll::Ready(reason);
            }
        }
    }

    /// Ends the connection now. Pending requests on both sides complete as flushed.
    #[doc(alias = "rdma_disconnect")]
    pub fn disconnect(&self) {
        self.end(Error::new(ErrorKind::Disconnected, "this side has disconnected"));
    }

    /// Ends the connection if `completion` is a failure, which has failed the queue pair.
    #[inline(always)]
    pub fn observe(&self, completion: &Completion) {
        if completion.status() != WcStatus::SUCCESS {
            self.fail(completion.status());
        }
    }

    /// Ends the connection because a request has completed with this status, which is a failure.
    #[cold]
    pub fn fail(&self, status: WcStatus) {
        if self.watched.check_process().is_err() {
            return;
        }
        match status {
            // These also follow from the peer's leaving, so a reason that is known stands.
            WcStatus::WR_FLUSH_ERR | WcStatus::RETRY_EXC_ERR if self.ended().is_some() => {}
            WcStatus::WR_FLUSH_ERR => self.end(in_error(self.is_iwarp)),
            _ => self.watched.state.end_by(failed(status)),
        }
    }

    pub(crate) fn end(&self, reason: Error) {
        if self.watched.check_process().is_ok() {
            self.watched.state.end(reason);
        }
    }
}
