//! Times `ib-transfer`'s own work: the issuing of a page beside C, and lists of growing length.

use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use ibkit::soft::Fabric;
use ibkit::transfer::{Domain, Transfer};

connectx_stand_in::interpose!();

fn main() -> Result<()> {
    issuing::print()?;
    print_growth()
}

#[cfg(not(stock))]
mod issuing {
    pub(super) fn print() -> anyhow::Result<()> {
        anyhow::bail!("this build lacks {}", benches::STOCK)
    }
}

#[cfg(stock)]
mod issuing {
    use anyhow::ensure;
    use benches::pages::{Issuer, PAGES};

    use super::{Duration, Instant, Result};

    const ROUNDS: u32 = 16;

    pub(super) fn print() -> Result<()> {
        let c =
            |single_threaded| [false, true].map(|extended| Issuer::C { extended, single_threaded });
        let issuers = [
            &c(false)[..],
            &c(true),
            &[Issuer::Start, Issuer::Ranges, Issuer::Pages, Issuer::RdmaCore],
        ]
        .concat();
        println!(
            "| Nanoseconds a page | C | `start` | with `ranges` | with `pages` | `start` through libibverbs |"
        );
        println!("|---|---|---|---|---|---|");
        for (name, is_read) in [("write", false), ("read", true)] {
            let times = best_times(&issuers, is_read)?;
            let [c, single_threaded] = [0, 2].map(|at| times[at].min(times[at + 1]));
            let ours = times[4..].iter().map(|it| format!(" {it:.1} (**{:.2}**) |", c / it));
            println!("| {name} | {c:.1} / {single_threaded:.1} |{}", String::from_iter(ours));
        }
        Ok(())
    }

    /// Each one's fastest sample, in nanoseconds a page. They take samples in turn.
    fn best_times(issuers: &[Issuer], is_read: bool) -> Result<Vec<f64>> {
        let mut workloads: Vec<_> =
            issuers.iter().map(|it| it.workload(is_read)).collect::<Result<_>>()?;
        let (mut best, start, mut expected) =
            (vec![Duration::MAX; issuers.len()], Instant::now(), None);
        while start.elapsed() < Duration::from_secs(3) {
            for ((workload, best), issuer) in workloads.iter_mut().zip(&mut best).zip(issuers) {
                // This round also warms the caches.
                let outcome = benches::time(&mut **workload).1;
                ensure!(
                    *expected.get_or_insert_with(|| outcome.clone()) == outcome,
                    "{issuer:?} differs from C"
                );
                *best = (0..ROUNDS)
                    .map(|_| benches::time(&mut **workload).0)
                    .sum::<Duration>()
                    .min(*best);
            }
        }
        Ok(best.iter().map(|it| it.as_nanos() as f64 / f64::from(ROUNDS) / PAGES as f64).collect())
    }
}

/// Whole transfers on the embedded device, of ranges so short that their bytes cost little.
fn print_growth() -> Result<()> {
    const RANGE: usize = 8;
    const MOST: usize = 1_000_000;
    let domain = Domain::open("", &Fabric::private()?.with_devices(2)?.devices())?;
    let ((near, far), other) = (UnixStream::pair()?, domain.clone());
    let far = thread::spawn(move || other.connect_over(far));
    let (peer, _far) = (domain.connect_over(near)?, far.join());
    let source = domain.region().readable().allocate(RANGE * MOST)?;
    let mut sink = domain.region().allocate(RANGE * MOST)?;

    println!("\n| Ranges | Nanoseconds a transfer | A range |\n|--:|--:|--:|");
    for count in (0..=MOST.ilog10()).map(|power| 10usize.pow(power)) {
        let mut best = Duration::MAX;
        for _ in 0..(MOST / count).clamp(10, 10_000) {
            let ranges =
                (0..count).map(|n| (n * RANGE..(n + 1) * RANGE, ((count - 1 - n) * RANGE) as u64));
            let start = Instant::now();
            let pull = Transfer::read().ranges(sink, &source.remote(), ranges);
            sink = peer.run(pull, Duration::MAX)?.remove(0);
            best = best.min(start.elapsed());
        }
        println!(
            "| {count} | {} | {:.1} |",
            best.as_nanos(),
            best.as_nanos() as f64 / count as f64
        );
    }
    Ok(())
}
