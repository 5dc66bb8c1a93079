//! Taking connections.

use std::net::SocketAddr;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use ib_verbs::{ErrorKind, Result};

use super::mailbox::Watched;
use super::{Connection, Handshake, Incoming, Options};
use crate::Manager;
use crate::id::check_data;
use crate::wait::{block, timed_out};
use crate::wire::limits;

/// An address that takes reliable connections, from [`Manager::listen`].
///
/// Dropping it frees the port and rejects the requests that wait. Its connections live on.
#[derive(Debug)]
pub struct Listener {
    /// Accepted, and waiting for their peers to confirm.
    handshakes: Vec<Handshake>,
    watched: Watched,
    address: SocketAddr,
    options: Options,
}

impl Listener {
    pub(crate) fn new(manager: &Manager, address: SocketAddr, options: &Options) -> Result<Self> {
        check_data(&options.private_data, limits::ACCEPT).map_err(|it| it.during("listen"))?;
        let watched = Watched::create(manager, options.backlog.max(1) as usize)?;
        options.configure(&watched.id)?;
        watched.id.bind(address)?;
        let route = watched.id.route()?;
        if route.device.is_some() {
            watched.id.adapter(&route).map_err(|error| error.during("listen"))?;
        }
        // The watcher reads requests as they come, so the backlog that counts is the mailbox.
        watched.id.listen(0)?;
        let address = super::ip(route.source);
        Ok(Self { handshakes: Vec::new(), watched, address, options: options.clone() })
    }

    /// The address, with the port that was picked for port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Waits for the next connection, for as long as it takes.
    ///
    /// A peer that gives up or stalls halfway is passed over, and holds up no other.
    #[doc(alias = "rdma_accept")]
    pub fn accept(&mut self) -> Result<Connection> {
        self.accept_within(Duration::MAX)
    }

    /// As [`accept`](Self::accept), or fails with [`TimedOut`](ErrorKind::TimedOut).
    pub fn accept_within(&mut self, timeout: Duration) -> Result<Connection> {
        let accepted = block(timeout, |cx| self.poll_accept(cx));
        accepted.unwrap_or_else(|| Err(timed_out("nobody connected within {} ms", timeout)))
    }

    /// Waits up to `timeout` for the next request, to look at it before accepting or rejecting.
    #[doc(alias = "rdma_get_request")]
    pub fn incoming(&mut self, timeout: Duration) -> Result<Incoming> {
        let request = block(timeout, |cx| self.poll_incoming(cx));
        request.unwrap_or_else(|| Err(timed_out("no request came within {} ms", timeout)))
    }

    /// [`accept`](Self::accept) for any asynchronous runtime. Only the latest waker is woken.
    pub fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Result<Connection>> {
        let mut index = 0;
        loop {
            while let Some(handshake) = self.handshakes.get_mut(index) {
                match handshake.poll(cx) {
                    Poll::Pending => index += 1,
                    Poll::Ready(outcome) => {
                        let handshake = self.handshakes.remove(index);
                        if let Ok(connection) = handshake.finish(Some(outcome), "accept") {
                            return Poll::Ready(Ok(connection));
                        }
                    }
                }
            }
            if self.handshakes.len() >= self.options.backlog.max(1) as usize {
                return Poll::Pending;
            }
            match ready!(self.poll_incoming(cx))?.start(&self.options.private_data) {
                Ok(handshake) => self.handshakes.push(handshake),
                Err(error) if error.kind() == ErrorKind::Disconnected => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
    }

    /// [`incoming`](Self::incoming) for any asynchronous runtime. Only the latest waker is woken.
    pub fn poll_incoming(&mut self, cx: &mut Context<'_>) -> Poll<Result<Incoming>> {
        loop {
            let request = ready!(self.watched.poll_event(cx))?;
            match Incoming::new(&self.watched, request, &self.options) {
                // A wildcard also hears devices that the manager was not given.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                incoming => return Poll::Ready(incoming),
            }
        }
    }
}
