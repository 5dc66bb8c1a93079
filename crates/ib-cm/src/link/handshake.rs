//! The exchange of a request and its answer.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use ib_sys::block_on;
use ib_verbs::{Error, ErrorKind, Failure, QpControl, Result};

use super::end::{End, about};
use super::established::Link;
use crate::id::Depths;
use crate::watcher::Timer;
use crate::wire::limits;
use crate::{EventKind, Readiness};

/// A request or an acceptance that is on its way. Dropping it withdraws that.
///
/// As a future it gives the connection. The failure holds the private data of the peer's
/// rejection, and is otherwise empty.
///
/// # Cancel safety
///
/// Awaited as `&mut`, it can be given up and awaited again, and loses nothing.
#[derive(Debug)]
#[must_use]
pub struct Handshake {
    /// There until it has finished.
    pub(super) end: Option<End>,
    pub(super) qp: Arc<QpControl>,
    pub(super) depths: Depths,
    /// The request's, on the passive side.
    pub(super) peer_data: Option<Vec<u8>>,
    pub(super) timer: Timer,
}

impl Handshake {
    /// Waits for it on this thread.
    ///
    /// # Errors
    ///
    /// `NoListener` or `Rejected` if the peer refuses, and `TimedOut` if it does not answer within
    /// the [timeout](crate::Options::timeout). `Unreachable` or `Disconnected` if the exchange
    /// fails on its way, or the peer leaves during it.
    pub fn wait(self) -> Result<Link, Failure<Vec<u8>>> {
        block_on(self)
    }

    /// As [`Id::notify_established`](crate::Id::notify_established), for a caller who reads the
    /// queue pair's asynchronous events.
    ///
    /// # Errors
    ///
    /// As there. Once the handshake has finished it does nothing.
    #[doc(alias = "rdma_notify")]
    pub fn notify_established(&self) -> Result<()> {
        self.end.as_ref().map_or(Ok(()), |end| end.watched.id().notify_established())
    }

    /// Ready with the peer's private data once the connection stands.
    fn poll_answer(&mut self, end: &End, cx: &mut Context<'_>) -> Poll<Result<Vec<u8>>> {
        let (id, state) = (end.watched.id(), &end.watched.state);
        let event = loop {
            match end.watched.poll_event(cx)? {
                Poll::Ready(it) if it.kind() == EventKind::ADDR_CHANGE => {}
                Poll::Ready(event) => break event,
                Poll::Pending => {
                    ready!(Pin::new(&mut self.timer).poll(cx));
                    let text = "the peer did not answer within {} ms";
                    return Poll::Ready(Err(Error::timed_out(text, end.options.timeout)));
                }
            }
        };
        if let Some(data) = self.peer_data.take() {
            return Poll::Ready(Ok(data));
        }
        self.depths = self.depths.min(event.depths(end.is_iwarp()));
        // On iWARP the kernel has moved the queue pair to RTS, and reports ESTABLISHED at once.
        if event.kind() == EventKind::CONNECT_RESPONSE {
            let ready = id.ready_for(&self.qp, self.depths, end.options.rnr_timer);
            // A step also fails if the peer has gone in the meantime, which is then the cause.
            let cause = |error| state.ending().cloned().unwrap_or(error);
            ready.and_then(|()| id.establish()).map_err(cause)?;
        }
        Poll::Ready(Ok(padded(event.private_data(), limits::ACCEPT)))
    }
}

impl Future for Handshake {
    type Output = Result<Link, Failure<Vec<u8>>>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let operation = if this.peer_data.is_some() { "accept" } else { "connect to" };
        let Some(end) = this.end.take() else {
            let error = Error::new(ErrorKind::InvalidState, "the handshake has finished");
            return Poll::Ready(Err(error.returning(Vec::new())));
        };
        Poll::Ready(match this.poll_answer(&end, cx) {
            Poll::Pending => {
                this.end = Some(end);
                return Poll::Pending;
            }
            Poll::Ready(Ok(peer_data)) => {
                let (qp, [local, peer]) = (this.qp.number(), end.route.ips());
                ib_sys::trace!(INFO, qp = %qp, local = %local, peer = %peer, "established");
                Ok(establish(end, peer_data, this.depths))
            }
            Poll::Ready(Err(error)) => {
                let data = match error.kind() {
                    ErrorKind::Rejected => padded(&end.watched.take_rejection(), limits::REJECT),
                    _ => Vec::new(),
                };
                Err(about(error, end.peer_addr(), operation).returning(data))
            }
        })
    }
}

fn establish(end: End, peer_data: Vec<u8>, depths: Depths) -> Link {
    end.manager.0.hosts.watch(&end.watched, &end.route, &end.adapter, end.options.keepalive);
    let (is_iwarp, End { watched, route, manager, .. }) = (end.is_iwarp(), end);
    let (read_depth, readiness) = (depths.initiator, Readiness::default());
    Link { watched, route, peer_data, read_depth, is_iwarp, readiness, _manager: manager }
}

/// Private data as InfiniBand delivers it. On iWARP its length travels.
pub(crate) fn padded(data: &[u8], len: usize) -> Vec<u8> {
    let mut data = data.to_vec();
    data.resize(len.max(data.len()), 0);
    data
}
