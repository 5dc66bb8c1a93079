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
        /// How many receive queues they come from, in turn.
        queues: usize,
    },
    /// Posts requests.
    Post {
        /// Where to.
        queue: Queue,
        /// How many.
        requests: usize,
        /// The scatter entries in each.
        sges: u8,
    },
    /// Polls up to 16 completions and posts as many receives, while the device runs on another
    /// core. Its figures are for one message.
    Stream,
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
    pub const ALL: [Self; 13] = [
        Self::PollEmpty,
        Self::poll(1, 1),
        Self::poll(16, 1),
        Self::poll(64, 1),
        Self::poll(16, 4),
        Self::post(Queue::Receive, 1, 1),
        Self::post(Queue::Receive, 16, 1),
        Self::post(Queue::Receive, 1, 4),
        Self::post(Queue::Shared, 1, 1),
        Self::post(Queue::Shared, 16, 1),
        Self::post(Queue::Send, 1, 1),
        Self::post(Queue::Send, 16, 1),
        Self::Stream,
    ];

    const fn poll(completions: usize, queues: usize) -> Self {
        Self::Poll { completions, queues }
    }

    const fn post(queue: Queue, requests: usize, sges: u8) -> Self {
        Self::Post { queue, requests, sges }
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

    /// Where its requests go, and to how many such queues.
    pub(crate) fn queues(self) -> (Queue, usize) {
        match self {
            Self::Post { queue, .. } => (queue, 1),
            Self::Poll { queues, .. } => (Queue::Receive, queues),
            _ => (Queue::Receive, 1),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::PollEmpty => "poll-empty".into(),
            Self::Poll { completions, queues: 1 } => format!("poll-{completions}"),
            Self::Poll { completions, queues } => format!("poll-{completions}-of-{queues}"),
            Self::Post { queue: Queue::Receive, requests, sges } => {
                format!("post-{requests}x{sges}")
            }
            Self::Post { queue: Queue::Shared, requests, sges } => format!("srq-{requests}x{sges}"),
            Self::Post { queue: Queue::Send, requests, sges } => format!("send-{requests}x{sges}"),
            Self::Stream => "stream".into(),
        })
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
