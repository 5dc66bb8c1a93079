//! How far apart two cores are. A virtual machine's host can change that at any moment, and with it
//! every time on the embedded device.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::perf::cores::{Alone, join, pin, spawn};

const BATCHES: u32 = 16;
const TRIPS: u32 = 64;
const LONGEST: Duration = Duration::from_millis(500);

/// The nanoseconds in which a store on one core is seen on the other, unless the two were too busy
/// to tell.
pub(super) fn line_ns(cores: [usize; 2]) -> Result<Option<f64>> {
    let (line, start) = (&Alone(AtomicU32::new(0)), Instant::now());
    // Each thread waits for its own values, odd or even, and stores the next.
    let play = |side: usize| {
        pin(Some(cores[side]))?;
        let mut times = Vec::new();
        for batch in 0..BATCHES {
            let since = Instant::now();
            for value in (batch * TRIPS..(batch + 1) * TRIPS).map(|trip| 2 * trip + side as u32) {
                while !(0..10_000).any(|_| line.0.load(Relaxed) == value) {
                    if start.elapsed() > LONGEST {
                        return Ok(None);
                    }
                }
                line.0.store(value + 1, Relaxed);
            }
            times.push(since.elapsed());
        }
        times.sort_unstable();
        Ok(Some(times[times.len() / 2].as_nanos() as f64 / f64::from(2 * TRIPS)))
    };
    thread::scope(|scope| {
        let [first, second] = [0, 1].map(|side| spawn(scope, move || play(side)));
        join(second?).and(join(first?))
    })
}
