//! What a connection has done, and what it waits for.

use std::fmt;

use super::sender::{Drain, Queue};
use super::{Connection, Receiver, Sender};

/// The counters of a connection's two halves. Reading them asks nothing of the device.
///
/// | A slow connection has | Because |
/// |---|---|
/// | `recv.unpolled` near `recv.outstanding` | this side does not take its messages |
/// | `recv.outstanding` at 0 | this side posts no receives, so the peer's sends wait |
/// | `send.outstanding` that stays, with none `unpolled` | the peer has no receive posted, or the network is slow |
/// | `send.held` | the peer has no receive posted, on iWARP |
/// | `send.unpolled`, and `send.refused` that grows | this side does not poll its sends |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Sends, writes, reads and atomics.
    pub send: ib_verbs::Counters,
    /// Receives.
    pub recv: ib_verbs::Counters,
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "send: {}; recv: {}", self.send, self.recv)
    }
}

impl Connection {
    /// What both halves have done, and what they hold.
    pub fn counters(&self) -> Counters {
        Counters { send: self.send.counters(), recv: self.recv.counters() }
    }
}

impl Receiver {
    /// What it has done, and what it holds.
    pub fn counters(&self) -> ib_verbs::Counters {
        self.queue.counters()
    }
}

impl Sender {
    /// What it has done, and what it holds. The connection's own requests are left out.
    pub fn counters(&self) -> ib_verbs::Counters {
        let queue = match &self.queue {
            Queue::Direct(queue) => queue,
            Queue::Credited(credits) => return credits.counters(),
        };
        let mut counters = queue.counters();
        match self.drain {
            Drain::NotPosted => return counters,
            Drain::Posted => counters.outstanding -= 1,
            // It was posted to a queue pair in ERR.
            Drain::Done => {
                counters.completed -= 1;
                counters.flushed = counters.flushed.saturating_sub(1);
            }
        }
        counters.posted -= 1;
        counters.unpolled = counters.unpolled.map(|it| it.min(counters.outstanding));
        counters
    }
}
