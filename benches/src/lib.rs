//! The hot paths as workloads that the stock C providers and each of our layers can run.
//!
//! A round has three steps, and only the middle one is timed: the device fills the CQ; the program
//! builds its requests and makes its calls; the device drains the work queues.
//! docs/performance.md has the method in full.
//!
//! A program that runs libmlx5 must have `connectx_stand_in::interpose!()`.

#![allow(clippy::missing_errors_doc, clippy::missing_panics_doc, reason = "either fails the run")]

mod case;
#[cfg(feature = "timed")]
mod cores;
mod device;
mod ipath;
mod layer;
mod measure;
mod mlx5;
#[cfg(all(stock, feature = "timed"))]
pub mod pages;
mod patience;
mod placement;
mod rounds;
#[cfg(feature = "timed")]
mod running;
mod safe;
mod schedule;
#[cfg(stock)]
mod stock;
mod stream;

pub use case::{Case, Kind, Queue};
#[cfg(feature = "timed")]
pub use cores::Cores;
pub use layer::{Layer, Peer};
pub use measure::{Ratio, compare, median, time};
pub use placement::Placement;
#[cfg(feature = "timed")]
pub use running::{Running, converse};

/// Calls a method that takes the index of a [`Kind`] as a constant, as a program knows it.
macro_rules! by_kind {
    ($kind:expr, $this:ident.$method:ident $arguments:tt) => {
        match $kind {
            Kind::Receives => $this.$method::<0> $arguments,
            Kind::Sends => $this.$method::<1> $arguments,
            Kind::Mixed => $this.$method::<2> $arguments,
            Kind::Unsignalled => $this.$method::<3> $arguments,
        }
    };
}
use by_kind;

/// How many entries the CQ holds, and so how many one round moves.
const DEPTH: usize = 256;

/// Makes the next call load `queue` from memory, as one from a real program would.
#[inline(always)]
fn forget_registers<T>(queue: &mut T) {
    // SAFETY: it has no instruction, but counts as changing whatever `queue` leads to.
    unsafe { std::arch::asm!("/* {} */", in(reg) queue, options(nostack, preserves_flags)) };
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

    /// Where the two threads of the last round were, if it had two.
    fn placement(&self) -> Option<Placement> {
        None
    }
}

/// What a round achieved, which must be the same on every layer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The sum of the fields that the polls read.
    pub sum: u64,
    /// A sum of the opcodes, flags, remote buffers and inline data of the sends that reached the device.
    pub manner: u64,
    /// The ids of the requests that the posts brought to the device, in order.
    pub ids: Vec<u64>,
    /// Their scatter entries, with addresses counted from the first.
    pub sges: Vec<ib_verbs::abi::Sge>,
}
