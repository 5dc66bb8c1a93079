//! Reliable connections, ready for use.

mod counters;
mod credits;
pub(crate) mod half;
mod incoming;
mod listener;
mod nonblocking;
mod outgoing;
mod queues;
mod receiver;
mod sender;

use std::ops::Deref;

use ib_verbs::{ProtectionDomain, QpControl};

pub use self::counters::Counters;
pub use self::incoming::Incoming;
pub use self::listener::Listener;
pub use self::outgoing::Outgoing;
pub use self::receiver::Receiver;
pub use self::sender::Sender;
use crate::Link;

/// A reliable connection to a peer. It dereferences to its [`Link`].
///
/// It ends when either side disconnects, drops its connection or dies, when a request of either
/// side fails, and when the peer's host vanishes. Pending requests then complete as flushed, with
/// their buffers, and new ones are refused as [`Disconnected`](ib_verbs::ErrorKind::Disconnected).
/// Messages that had arrived are still received first.
///
/// A send is delivered once it has completed, so wait for that before dropping the connection.
///
/// ```
#[doc = include_str!("doctest_pair.txt")]
/// // `client` and `server` are the two ends of one connection.
/// server.recv.post(server.pd().buffer(64)?)?;
/// client.send.post(client.pd().register(b"bye".to_vec())?)?;
/// client.send.wait(WAIT)?.finish()?;
/// drop(client);
///
/// assert_eq!(&server.recv.wait(WAIT)?.finish()?[..], b"bye");
/// assert_eq!(server.recv.wait(WAIT).unwrap_err().kind(), ib_cm::ErrorKind::Disconnected);
/// # Ok::<(), ib_cm::Error>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Connection {
    /// Sends, writes, reads and atomics.
    pub send: Sender,
    /// Receives.
    pub recv: Receiver,
}

impl Connection {
    /// The protection domain whose buffers it takes. By default no other connection has it.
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
