//! One test at one size, and what each side needs for it.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::time::Duration;

use ibkit::verbs::Grh;
use serde::{Deserialize, Serialize};

use super::options::{Options, Test, Transport, Verb};
use super::size::{MIB, Size};

/// How long to wait for a peer that is there but does nothing.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);
const CACHE_LINE: usize = 64;
/// How many pages a transfer's region may have. With one, every round would leave the same bytes.
pub(super) const PAGES: RangeInclusive<u32> = 2..=1 << 22;

/// The leader chooses the runs and times them. The follower is its other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Leader,
    Follower,
}

impl Role {
    pub(super) fn other(self) -> Self {
        if self == Self::Leader { Self::Follower } else { Self::Leader }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Length {
    /// Messages on each queue pair, or the pages of all transfers.
    Iters(u64),
    Time(Duration),
}

/// The options that depend on the size, with their defaults filled in. Each is for one queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Queues {
    pub(super) tx_depth: u32,
    pub(super) rx_depth: u32,
    pub(super) post_list: u32,
    pub(super) cq_mod: u32,
    pub(super) inline: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Run {
    pub(super) test: Test,
    pub(super) size: Size,
    pub(super) length: Length,
    pub(super) options: Options,
    pub(super) queues: Queues,
    /// The pages in each side's region in a transfer, and otherwise 0.
    pub(super) pages: u32,
    /// Decides the payloads, so that memory left by another run cannot pass for them.
    pub(super) seed: u64,
}

/// So many pieces of memory, each of so many bytes, for one queue pair.
#[derive(Clone, Copy)]
pub(super) struct Pieces {
    pub(super) count: usize,
    pub(super) stride: usize,
}

impl Pieces {
    /// Each piece starts at a word, and a large one at a cache line.
    fn new(count: u32, len: usize) -> Self {
        let alignment = if len < CACHE_LINE { 8 } else { CACHE_LINE };
        Self { count: count as usize, stride: len.next_multiple_of(alignment) }
    }

    /// Rounded up, so that two queue pairs share no cache line.
    pub(super) fn bytes(self) -> u64 {
        (self.count as u64 * self.stride as u64).next_multiple_of(CACHE_LINE as u64)
    }
}

impl Run {
    /// The bytes in each side's region, in a transfer.
    pub(super) fn region(&self) -> u64 {
        u64::from(self.pages) * self.size.bytes() as u64
    }

    /// How many times over it times the messages of [`Length::Iters`].
    pub(super) fn flows(&self) -> u32 {
        if self.test == Test::Transfer { 1 } else { self.options.qps() }
    }

    pub(super) fn is_timed_by(&self, role: Role) -> bool {
        role == Role::Leader || self.options.bidirectional
    }

    /// Whether the other side's requests come to this one.
    pub(super) fn targets(&self, role: Role) -> bool {
        role == Role::Follower || self.options.bidirectional || self.test.is_ping_pong()
    }

    /// Whether a message may be lost, and the run go on.
    #[inline(always)]
    pub(super) fn is_lossy(&self) -> bool {
        self.options.connection != Transport::Rc && self.test.is_stream()
    }

    /// After so long without a sign of a message, it is taken to be lost.
    pub(super) fn loss_timeout(&self) -> Duration {
        Duration::from_millis(200) + Duration::from_nanos(10 * self.size.bytes() as u64)
    }

    /// Whether the side in this role says when it is warm, and the other's timing waits for that.
    pub(super) fn tells_when_warm(&self, role: Role) -> bool {
        self.options.bidirectional || (self.test, role) == (Test::SendBw, Role::Follower)
    }

    /// What comes before the payload in a receive's buffer.
    #[inline(always)]
    pub(super) fn header(&self) -> usize {
        if self.options.connection == Transport::Ud { Grh::LEN } else { 0 }
    }

    /// How many receives one credit message stands for.
    pub(super) fn credit_step(&self) -> u32 {
        (self.queues.rx_depth / 4).max(1)
    }

    /// How many credit messages may be under way on a queue pair.
    pub(super) fn credit_messages(&self) -> u32 {
        if self.test == Test::SendBw { self.queues.rx_depth / self.credit_step() } else { 0 }
    }

    /// The buffers of a side's requests. Those of inline requests have no bytes.
    pub(super) fn sources(&self, role: Role) -> Pieces {
        let posts = self.is_timed_by(role) || self.test.is_ping_pong();
        let len = if self.queues.inline { 0 } else { self.size.bytes() };
        Pieces::new(if posts { self.queues.tx_depth } else { 0 }, len)
    }

    /// The buffers of a side's receives, for messages and for credits, which are empty messages.
    pub(super) fn receives(&self, role: Role) -> Pieces {
        let credits = if self.is_timed_by(role) { self.credit_messages() } else { 0 };
        if self.test.verb() == Verb::Send && self.targets(role) {
            let count = self.queues.rx_depth.saturating_add(credits);
            Pieces::new(count, self.header() + self.size.bytes())
        } else {
            Pieces::new(credits, self.header())
        }
    }

    /// The places that requests write or read in turn. Their number is a power of two.
    pub(super) fn places(&self) -> Pieces {
        let (depth, size) = (self.queues.tx_depth as usize, self.size.bytes());
        let count = match self.test.verb() {
            Verb::Send => return Pieces::new(0, 0),
            Verb::Atomic => 1,
            _ if self.test == Test::WriteLat => depth.max(2),
            _ => depth.min(MIB / size / self.options.qps() as usize).max(1),
        };
        Pieces::new(1 << count.ilog2(), size)
    }

    /// The depths of a queue pair's send and receive queues.
    pub(super) fn depths(&self, role: Role) -> [u32; 2] {
        let credits = if self.targets(role) { self.credit_messages() } else { 0 };
        let sends = (self.sources(role).count as u32).saturating_add(credits);
        [sends.max(1), (self.receives(role).count as u32).max(1)]
    }

    /// The bytes that a side exposes for one queue pair.
    pub(super) fn exposed(&self, role: Role) -> u64 {
        if self.targets(role) { self.places().bytes() } else { 0 }
    }

    /// The bytes that a side registers for one queue pair, with those that it exposes.
    pub(super) fn registered(&self, role: Role) -> u64 {
        self.sources(role).bytes() + self.receives(role).bytes() + self.exposed(role)
    }

    /// An upper estimate of a side's memory, with its queues and threads. Exposed bytes count
    /// twice, as they do against the limit on locked memory.
    pub(super) fn memory(&self, role: Role) -> u64 {
        const REQUEST: u64 = 512;
        const QUEUE_PAIR: u64 = 16 << 10;
        const THREAD: u64 = 512 << 10;
        /// A page's places in the shuffle and in a transfer's list.
        const PAGE: u64 = 64;
        if self.test == Test::Transfer {
            // The check has two pages of its own.
            let beside = u64::from(self.pages) * PAGE + 2 * self.size.bytes() as u64;
            return self.region() + beside + THREAD;
        }
        let inline = if self.queues.inline { 3 * self.size.bytes() as u64 } else { 0 };
        let [sends, receives] = self.depths(role).map(u64::from);
        let queues = QUEUE_PAIR + sends * (REQUEST + inline) + receives * REQUEST;
        let each = self.registered(role) + self.exposed(role) + queues;
        let threads = u64::from(self.options.threads) * THREAD;
        each.saturating_mul(self.options.qps().into()).saturating_add(threads)
    }
}

impl Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.test, self.size)
    }
}
