//! What the machine itself takes, in nanoseconds a message.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ib_verbs::abi::{Sge, Wc};

use benches::Cores;

const BATCHES: u64 = 21;
const TRIPS: u64 = 200;
const DEPTH: u32 = 64;

/// Keeps its contents away from any other cache line in use.
#[derive(Default)]
#[repr(align(4096))]
struct Page<T>(T);

/// Spins until `ready`. It gives up if the other side has failed.
fn spin_until(mut ready: impl FnMut() -> Result<bool>) -> Result<()> {
    let (mut spins, mut start) = (0u32, None);
    while !ready()? {
        spin_loop();
        spins += 1;
        if spins % (1 << 16) == 0 {
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            ensure!(waited < Duration::from_secs(10), "the other core does not answer");
        }
    }
    Ok(())
}

/// One end of a ping-pong. Messages are numbered from 1.
trait Player: Send {
    fn send(&mut self, number: u64) -> Result<()>;
    fn has_received(&mut self, number: u64) -> Result<bool>;
    /// Does what can wait until the next message has been sent.
    fn tidy(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Half a round trip, in the median batch.
fn rally<P: Player>(cores: Cores, [mut first, mut second]: [P; 2]) -> Result<f64> {
    let lead = move || {
        let mut times = Vec::new();
        for batch in 0..BATCHES {
            let start = Instant::now();
            for number in batch * TRIPS + 1..=(batch + 1) * TRIPS {
                first.send(number)?;
                first.tidy()?;
                spin_until(|| first.has_received(number))?;
            }
            times.push(start.elapsed().as_nanos() as f64 / (2 * TRIPS) as f64);
        }
        Ok(benches::median(times).expect("there are batches"))
    };
    cores.on_both(lead, move || {
        (1..=BATCHES * TRIPS).try_for_each(|number| {
            spin_until(|| second.has_received(number))?;
            second.send(number)?;
            second.tidy()
        })
    })
}

struct Words<'a> {
    mine: &'a AtomicU64,
    theirs: &'a AtomicU64,
}

impl Player for Words<'_> {
    fn send(&mut self, number: u64) -> Result<()> {
        self.theirs.store(number, Release);
        Ok(())
    }

    fn has_received(&mut self, number: u64) -> Result<bool> {
        Ok(self.mine.load(Acquire) == number)
    }
}

/// A store on one core, until the other has seen it.
pub(crate) fn line(cores: Cores) -> Result<f64> {
    let [Page(a), Page(b)] = &<[Page<AtomicU64>; 2]>::default();
    rally(cores, [Words { mine: a, theirs: b }, Words { mine: b, theirs: a }])
}

/// A program's ends of its own rings, and the device's ends of its peer's.
struct Ends<'a> {
    words: Words<'a>,
    completions: ipath::cq::Reader,
    receives: ipath::rq::Writer,
    their_completions: ipath::cq::Writer,
    their_receives: ipath::rq::Reader,
    /// The message whose receive has yet to be posted again.
    spent: Option<u64>,
}

impl Player for Ends<'_> {
    fn send(&mut self, number: u64) -> Result<()> {
        let mut wc = Wc::default();
        let taken = self.their_receives.take(1, |receive| wc.wr_id = receive.id)?;
        ensure!(taken == 1, "no receive was posted");
        self.words.theirs.store(number, Relaxed);
        Ok(self.their_completions.push(&[wc]).map(drop)?)
    }

    fn has_received(&mut self, number: u64) -> Result<bool> {
        let arrived = self.completions.poll(1, |wc| _ = black_box(wc.wr_id))? == 1;
        self.spent = arrived.then_some(number);
        Ok(arrived)
    }

    fn tidy(&mut self) -> Result<()> {
        if let Some(number) = self.spent.take() {
            ensure!(self.words.mine.load(Relaxed) >= number, "a message was lost");
            self.receives.post(number, &[Sge::default()])?;
        }
        Ok(())
    }
}

/// What the ring ABI asks of a send and no more: take a receive, store a word, add a completion.
pub(crate) fn rings(cores: Cores) -> Result<f64> {
    let [Page(a), Page(b)] = &<[Page<AtomicU64>; 2]>::default();
    let (cq_a, cq_b) = (ipath::cq::pair(DEPTH)?, ipath::cq::pair(DEPTH)?);
    let (rq_a, rq_b) = (ipath::rq::pair(DEPTH, 1)?, ipath::rq::pair(DEPTH, 1)?);
    let mut ends = [(a, b, cq_a.1, rq_a.0, cq_b.0, rq_b.1), (b, a, cq_b.1, rq_b.0, cq_a.0, rq_a.1)]
        .map(|(mine, theirs, completions, receives, their_completions, their_receives)| Ends {
            words: Words { mine, theirs },
            completions,
            receives,
            their_completions,
            their_receives,
            spent: None,
        });
    for end in &mut ends {
        (0..DEPTH).try_for_each(|_| end.receives.post(0, &[Sge::default()]))?;
    }
    rally(cores, ends)
}

/// One buffer to another, `count` times over, so that both stay in the cache.
pub(crate) fn memcpy(size: usize, count: usize) -> f64 {
    let (from, mut to) = (vec![1u8; size], vec![2u8; size]);
    let start = Instant::now();
    for _ in 0..count {
        black_box(&mut to).copy_from_slice(black_box(&from));
    }
    start.elapsed().as_nanos() as f64 / count as f64
}
