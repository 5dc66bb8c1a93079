//! What is measured.

use std::fmt;

use ib_verbs::abi::Wc;

use crate::DEPTH;

/// The size of the memory that one scatter entry names.
pub(crate) const SEGMENT: usize = 64;
/// Among [unsignalled](Kind::Unsignalled) sends, each last of so many is signalled.
pub(crate) const SIGNAL_EVERY: usize = 16;

/// What one call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    /// Polls an empty queue.
    PollEmpty,
    /// Polls completions, and reads the id and the status of each, and the length of a receive.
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
#[repr(C)]
pub enum Kind {
    /// Receives.
    Receives,
    /// Signalled sends.
    Sends,
    /// Receives and sends in turn, as a server that answers requests has.
    Mixed,
    /// Sends of which every 16th is signalled.
    Unsignalled,
}

impl Kind {
    pub(crate) const ALL: [Self; 4] = [Self::Receives, Self::Sends, Self::Mixed, Self::Unsignalled];

    /// Whether the request with this id is a receive. Only those have a length on every adapter.
    #[inline(always)]
    pub(crate) fn has_length(self, id: u64) -> bool {
        self == Self::Receives || (self == Self::Mixed && id.is_multiple_of(2))
    }

    /// How many CQEs so many `requests` have.
    #[inline(always)]
    pub(crate) fn cqes(self, requests: usize) -> usize {
        if self == Self::Unsignalled { requests / SIGNAL_EVERY } else { requests }
    }

    /// The sum of the ids of the requests that the CQE with this id ends.
    #[inline(always)]
    fn ended_by(self, id: u64) -> u64 {
        let count = if self == Self::Unsignalled { SIGNAL_EVERY as u64 } else { 1 };
        (0..count).map(|n| id - n).sum()
    }

    /// The sum of the fields that a program reads.
    #[inline(always)]
    pub(crate) fn read(self, wc: &Wc) -> u64 {
        let len = if self.has_length(wc.wr_id) { wc.byte_len } else { 0 };
        self.ended_by(wc.wr_id) + u64::from(wc.status.0) + u64::from(len)
    }
}

/// What a request is posted to, and as what.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Queue {
    /// A queue pair's receive queue.
    Receive,
    /// An SRQ.
    Shared,
    /// A send queue. ipath's has no ring, so the work there is to encode a command.
    Send,
    /// The same, with the bytes in the WQE.
    Inline,
    /// A send queue, as RDMA writes.
    Write,
    /// A send queue, as RDMA reads.
    Read,
}

impl Queue {
    pub(crate) fn takes_sends(self) -> bool {
        !matches!(self, Self::Receive | Self::Shared)
    }
}

impl Case {
    /// Every case. Not every [peer](crate::Peer::cases) has each.
    pub const ALL: [Self; 32] = [
        Self::post(Queue::Send, 1, 1, 1),
        Self::post(Queue::Send, 16, 1, 1),
        Self::post(Queue::Send, 1, 4, 1),
        Self::post(Queue::Send, 1, 1, 64),
        Self::post(Queue::Inline, 1, 1, 1),
        Self::post(Queue::Inline, 16, 1, 1),
        Self::post(Queue::Write, 1, 1, 1),
        Self::post(Queue::Write, 16, 1, 1),
        Self::post(Queue::Read, 1, 1, 1),
        Self::post(Queue::Read, 16, 1, 1),
        Self::post(Queue::Receive, 1, 1, 1),
        Self::post(Queue::Receive, 16, 1, 1),
        Self::post(Queue::Receive, 1, 4, 1),
        Self::post(Queue::Receive, 1, 1, 4),
        Self::post(Queue::Receive, 1, 1, 64),
        Self::post(Queue::Receive, 1, 1, 1024),
        Self::post(Queue::Shared, 1, 1, 1),
        Self::post(Queue::Shared, 16, 1, 1),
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
        Self::poll(SIGNAL_EVERY, 1, Kind::Unsignalled),
        Self::poll(1, 64, Kind::Mixed),
        Self::poll(16, 64, Kind::Mixed),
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

    /// Whether the receives go to an SRQ.
    pub(crate) fn is_shared(self) -> bool {
        matches!(self, Self::Post { queue: Queue::Shared, .. })
    }

    /// The room that a queue pair needs for inline data.
    pub(crate) fn max_inline(self) -> u32 {
        if matches!(self, Self::Post { queue: Queue::Inline, .. }) { SEGMENT as u32 } else { 0 }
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
            Self::Poll { completions, kind, .. } => {
                let kind = ["", "-sends", "-mixed", "-unsignalled"][*kind as usize];
                format!("poll-{completions}{kind}")
            }
            Self::Post { queue, requests, sges, .. } => {
                let verb = ["post", "srq", "send", "inline", "write", "read"][*queue as usize];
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
