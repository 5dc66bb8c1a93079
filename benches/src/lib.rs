//! The hot paths as workloads that the stock C provider and each of our layers can run.
//!
//! A round has three steps, and only the middle one is timed: the device fills the ring or the
//! program builds its requests; the program makes its calls; the device drains the ring.
//! docs/performance.md has the method in full.

mod device;
mod measure;
mod ring;
mod safe;
mod stand_in;
#[cfg(stock)]
mod stock;

use std::fmt;

use anyhow::Result;
pub use measure::{Ratio, compare, time};

/// How many entries each ring holds, and so how many one round moves.
const DEPTH: usize = 256;

/// Makes the next call load its queue from memory, as one from a real program would, provided
/// that the queue has been through `black_box`.
#[inline(always)]
fn forget_registers<T>(queue: &mut T) {
    // SAFETY: it has no instruction. Without options, it counts as touching all memory.
    unsafe { std::arch::asm!("/* {} */", in(reg) queue, options(nostack, preserves_flags)) };
}

/// What one call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    /// Polls an empty queue.
    PollEmpty,
    /// Polls this many completions, and reads the id, status and length of each.
    Poll(usize),
    /// Posts receives.
    Post {
        /// How many.
        requests: usize,
        /// The scatter entries in each.
        sges: u8,
    },
}

impl Case {
    /// Every case.
    pub const ALL: [Self; 7] = [
        Self::PollEmpty,
        Self::Poll(1),
        Self::Poll(16),
        Self::Poll(64),
        Self::post(1, 1),
        Self::post(16, 1),
        Self::post(1, 4),
    ];

    const fn post(requests: usize, sges: u8) -> Self {
        Self::Post { requests, sges }
    }

    /// How many calls one round makes.
    pub fn calls(self) -> usize {
        DEPTH / self.batch()
    }

    /// How many entries a call asks for or brings.
    fn batch(self) -> usize {
        match self {
            Self::PollEmpty => 1,
            Self::Poll(count) | Self::Post { requests: count, .. } => count,
        }
    }

    /// How many scatter entries a slot of the receive ring holds.
    fn sges(self) -> u8 {
        match self {
            Self::Post { sges, .. } => sges,
            _ => 1,
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::PollEmpty => "poll-empty".into(),
            Self::Poll(count) => format!("poll-{count}"),
            Self::Post { requests, sges } => format!("post-{requests}x{sges}"),
        })
    }
}

/// Whose code makes the calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// rdma-core's ipath provider, through `ibv_poll_cq` and `ibv_post_recv`.
    C,
    /// The rings of the `ipath` crate.
    Ring,
    /// The safe queues of `ib-verbs`, on the ipath provider.
    Safe,
}

impl Layer {
    /// The layers that are compared with C.
    pub const RUST: [Self; 2] = [Self::Ring, Self::Safe];

    /// Sets up `case` on this layer. For C, that fails if the provider was not there to link.
    pub fn workload(self, case: Case) -> Result<Box<dyn Workload>> {
        Ok(match self {
            #[cfg(stock)]
            Self::C => Box::new(stock::open(case)?),
            #[cfg(not(stock))]
            Self::C => anyhow::bail!("this build lacks {STOCK}"),
            Self::Ring => Box::new(ring::open(case)?),
            Self::Safe => Box::new(safe::Safe::open(case)?),
        })
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::C => "c",
            Self::Ring => "ring",
            Self::Safe => "safe",
        })
    }
}

/// What [`Layer::C`] needs at build time.
pub const STOCK: &str =
    "the stock C provider: install libibverbs-dev, libnl-3-dev and libnl-route-3-dev";

/// One case on one layer. Its methods are called in turn, and panic if a ring refuses them.
pub trait Workload {
    /// Gets a round ready.
    fn prepare(&mut self);

    /// Makes the round's calls. This alone is timed.
    fn run(&mut self);

    /// Empties the rings, and says what the calls achieved.
    fn finish(&mut self) -> Outcome;
}

/// What a round achieved, which must be the same on every layer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The sum of the fields that the polls read.
    pub sum: u64,
    /// The ids of the receives that the posts brought to the device, in order.
    pub ids: Vec<u64>,
    /// Their scatter entries, with addresses counted from the first.
    pub sges: Vec<ib_verbs::abi::Sge>,
}
