//! Reliable connections, ready for use.

mod half;
mod handshake;
mod listener;
mod mailbox;
mod options;
mod watcher;

use std::net::{Ipv6Addr, SocketAddr};
use std::ops::Deref;
use std::sync::Arc;

use ib_verbs::{Error, ErrorKind, ProtectionDomain, QpControl};

pub use self::half::{Receiver, Sender};
pub(crate) use self::handshake::Handshake;
#[cfg(feature = "tokio")]
pub(crate) use self::handshake::Resolving;
pub use self::handshake::{Incoming, Outgoing};
pub use self::listener::Listener;
use self::mailbox::Watched;
pub use self::options::Options;
use self::watcher::Bell;
pub(crate) use self::watcher::Watcher;
use crate::{Address, Route};

/// A reliable connection to a peer. It dereferences to its [`Link`].
///
/// When either side disconnects, drops its connection or dies, the other's pending requests
/// complete as flushed, with their buffers, and new ones are refused as
/// [`Disconnected`](ErrorKind::Disconnected). Messages that had arrived are still received first.
///
/// A send is delivered once it has completed, so wait for that before dropping the connection.
#[derive(Debug)]
#[non_exhaustive]
pub struct Connection {
    /// Sends, writes, reads and atomics.
    pub send: Sender,
    /// Receives.
    pub recv: Receiver,
}

impl Connection {
    fn new(queues: ib_verbs::Connection, [sent, received]: [Arc<Bell>; 2], link: Link) -> Self {
        let ((send, recv), link) = (queues.split(), Arc::new(link));
        Self {
            send: Sender::new(send, sent, link.clone()),
            recv: Receiver::new(recv, received, link),
        }
    }

    /// The protection domain whose buffers it takes.
    pub fn pd(&self) -> &ProtectionDomain {
        self.control().pd()
    }

    /// Its queue pair.
    pub fn control(&self) -> &QpControl {
        self.send.control()
    }

    /// Parts the two halves, for two threads. The connection lasts while either does.
    pub fn split(self) -> (Sender, Receiver) {
        (self.send, self.recv)
    }
}

impl Deref for Connection {
    type Target = Link;

    fn deref(&self) -> &Link {
        self.send.link()
    }
}

/// What the halves of a connection share: who the peer is, and whether it is still there.
#[derive(Debug)]
pub struct Link {
    watched: Watched,
    route: Route,
    peer_data: Vec<u8>,
}

impl Link {
    fn new(watched: Watched, route: Route, peer_data: Vec<u8>) -> Self {
        Self { watched, route, peer_data }
    }

    /// This side's address.
    pub fn local_addr(&self) -> SocketAddr {
        ip(self.route.source)
    }

    /// The peer's address.
    pub fn peer_addr(&self) -> SocketAddr {
        ip(self.route.destination)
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

    /// Why the connection has ended, if it has.
    #[inline]
    pub fn ended(&self) -> Option<&Error> {
        self.watched.ending()
    }

    /// Ends the connection now. Pending requests on both sides complete as flushed.
    #[doc(alias = "rdma_disconnect")]
    pub fn disconnect(&self) {
        self.watched.end(Error::new(ErrorKind::Disconnected, "this side has disconnected"));
    }
}

/// An id that was bound or resolved by IP address has no other kind.
fn ip(address: Option<Address>) -> SocketAddr {
    address.and_then(Address::to_ip).unwrap_or((Ipv6Addr::UNSPECIFIED, 0).into())
}
