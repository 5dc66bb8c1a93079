//! The adapter's clock, which counts the nanoseconds of `CLOCK_MONOTONIC`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ib_fabric::Block;
use ib_sys::Mapping;
use ib_verbs::Result;
use mlx5::abi::ClockInfo;
use nix::time::ClockId;

use crate::rings::Node;

pub(crate) const KHZ: u64 = 1_000_000;

fn nanoseconds(clock: ClockId) -> u64 {
    clock.now().map_or(0, |now| Duration::from(now).as_nanos() as u64)
}

/// The two pages that a program maps.
#[derive(Debug)]
pub(crate) struct Clock {
    /// Starts with the counter, as of the last [`tick`](Self::tick).
    pub(crate) counter: Mapping,
    /// Turns a count into the time of day.
    pub(crate) info: Mapping,
}

impl Clock {
    pub(crate) fn new(node: &Arc<Node>) -> Result<Arc<Self>> {
        let page = || Block::new(node, 1).map(|block| block.mapping());
        let clock = Self { counter: page()?, info: page()? };
        let (nsec, cycles) = (nanoseconds(ClockId::CLOCK_REALTIME), clock.tick());
        let (mask, overflow_period) = (u64::MAX, u32::MAX.into());
        let info = ClockInfo { nsec, cycles, mult: 1, mask, overflow_period, ..Default::default() };
        // SAFETY: it is a whole page, which nothing else has yet.
        unsafe { clock.info.start().cast().write(info) };
        Ok(Arc::new(clock))
    }

    /// The count now, which the counter then shows.
    pub(super) fn tick(&self) -> u64 {
        let now = nanoseconds(ClockId::CLOCK_MONOTONIC);
        // SAFETY: it is a whole page, which `self` keeps and programs only read.
        let counter = unsafe { self.counter.start().cast::<AtomicU64>().as_ref() };
        let later = |shown| (u64::from_be(shown) < now).then(|| now.to_be());
        let _ = counter.fetch_update(Relaxed, Relaxed, later);
        now
    }
}
