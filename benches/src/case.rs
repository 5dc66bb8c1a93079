//! What is measured, and on whose code.

use std::fmt;

use anyhow::Result;

use crate::{DEPTH, Workload, ring, safe};

/// What one call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    /// Polls an empty queue.
    PollEmpty,
    /// Polls completions, and reads the id, status and length of each.
    Poll {
        /// How many.
        completions: usize,
        /// How many queue pairs they come from, at random.
        queues: usize,
        /// What they complete.
        kind: Kind,
    },
    /// Posts requests.
    Post {
        /// Where to.
        queue: Queue,
        /// How many.
        requests: usize,
        /// The scatter entries in each.
        sges: u8,
        /// How many queue pairs they go to, at random.
        queues: usize,
    },
    /// Polls up to 16 completions and posts as many receives, while the device runs on another
    /// core. Its figures are for one message.
    Stream,
}

/// What the completions of a poll are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Receives.
    Receives,
    /// Signalled sends.
    Sends,
    /// Receives and sends in turn, as a server that answers requests has.
    Mixed,
}

/// What a request is posted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// A queue pair's receive ring.
    Receive,
    /// An SRQ's ring.
    Shared,
    /// A send queue. That has no ring, so the work is to encode a command.
    Send,
}

impl Case {
    /// Every case.
    pub const ALL: [Self; 23] = [
        Self::PollEmpty,
        Self::poll(1, 1, Kind::Receives),
        Self::poll(16, 1, Kind::Receives),
        Self::poll(64, 1, Kind::Receives),
        Self::poll(1, 64, Kind::Receives),
        Self::poll(16, 4, Kind::Receives),
        Self::poll(16, 64, Kind::Receives),
        Self::poll(16, 1024, Kind::Receives),
        Self::poll(1, 1, Kind::Sends),
        Self::poll(16, 1, Kind::Sends),
        Self::poll(1, 64, Kind::Mixed),
        Self::poll(16, 64, Kind::Mixed),
        Self::post(Queue::Receive, 1, 1, 1),
        Self::post(Queue::Receive, 16, 1, 1),
        Self::post(Queue::Receive, 1, 4, 1),
        Self::post(Queue::Receive, 1, 1, 4),
        Self::post(Queue::Receive, 1, 1, 64),
        Self::post(Queue::Receive, 1, 1, 1024),
        Self::post(Queue::Shared, 1, 1, 1),
        Self::post(Queue::Shared, 16, 1, 1),
        Self::post(Queue::Send, 1, 1, 1),
        Self::post(Queue::Send, 16, 1, 1),
        Self::Stream,
    ];

    const fn poll(completions: usize, queues: usize, kind: Kind) -> Self {
        Self::Poll { completions, queues, kind }
    }

    const fn post(queue: Queue, requests: usize, sges: u8, queues: usize) -> Self {
        Self::Post { queue, requests, sges, queues }
    }

    /// How many calls one round makes, or how many messages it streams.
    pub fn calls(self) -> usize {
        match self {
            Self::Stream => 16 * DEPTH,
            _ => DEPTH / self.batch(),
        }
    }

    /// How many entries a call asks for or brings.
    pub(crate) fn batch(self) -> usize {
        match self {
            Self::PollEmpty => 1,
            Self::Poll { completions: count, .. } | Self::Post { requests: count, .. } => count,
            Self::Stream => 16,
        }
    }

    /// How many scatter entries a request has.
    pub(crate) fn sges(self) -> u8 {
        match self {
            Self::Post { sges, .. } => sges,
            _ => 1,
        }
    }

    /// How many queue pairs share the CQ.
    pub(crate) fn queues(self) -> usize {
        match self {
            Self::Poll { queues, .. } | Self::Post { queues, .. } => queues,
            _ => 1,
        }
    }

    /// The depth of each work queue, which holds its share of any round.
    pub(crate) fn depth(self) -> u32 {
        if self.queues() < 64 { DEPTH as u32 } else { 32 }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::PollEmpty => "poll-empty".into(),
            Self::Poll { completions, kind: Kind::Receives, .. } => format!("poll-{completions}"),
            Self::Poll { completions, kind: Kind::Sends, .. } => {
                format!("poll-{completions}-sends")
            }
            Self::Poll { completions, kind: Kind::Mixed, .. } => {
                format!("poll-{completions}-mixed")
            }
            Self::Post { queue, requests, sges, .. } => {
                let verb = match queue {
                    Queue::Receive => "post",
                    Queue::Shared => "srq",
                    Queue::Send => "send",
                };
                format!("{verb}-{requests}x{sges}")
            }
            Self::Stream => "stream".into(),
        };
        match self.queues() {
            1 => f.pad(&name),
            queues => f.pad(&format!("{name}-of-{queues}")),
        }
    }
}

/// Whose code makes the calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// rdma-core's ipath provider, and `ibv_cmd_post_send`.
    C,
    /// The rings of the `ipath` crate, and the raw layer's send queue.
    Ring,
    /// The safe queues of `ib-verbs`, on the ipath provider.
    Safe,
    /// The same, behind a mutex that each call takes.
    Mutex,
}

impl Layer {
    /// The layers that are compared with C.
    pub const RUST: [Self; 3] = [Self::Ring, Self::Safe, Self::Mutex];

    /// Sets up `case` on this layer. For C, that fails if the provider was not there to link.
    pub fn workload(self, case: Case) -> Result<Box<dyn Workload>> {
        match self {
            #[cfg(stock)]
            Self::C => Ok(Box::new(crate::stock::open(case)?)),
            #[cfg(not(stock))]
            Self::C => anyhow::bail!("this build lacks {}", crate::STOCK),
            Self::Ring => Ok(Box::new(ring::open(case)?)),
            Self::Safe => safe::open(case, false),
            Self::Mutex => safe::open(case, true),
        }
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::C => "c",
            Self::Ring => "ring",
            Self::Safe => "safe",
            Self::Mutex => "mutex",
        })
    }
}
