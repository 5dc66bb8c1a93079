//! Runs a device on one thread and a program on another, joined by a receive ring and a completion
//! ring, and prints how many receives go round in a second.
//!
//! ```console
//! $ cargo run --release -p ipath --example ring_threads -- 100000000
//! ```
//!
//! The argument is the number of receives, 100,000 by default.

use std::error::Error;
use std::thread;
use std::time::Instant;

use ipath::{RingError, Sge, Wc, cq, rq};

const DEPTH: u32 = 1024;

/// Completes each receive as if a message had filled it.
fn device(mut rq: rq::Reader, mut cq: cq::Writer, total: u64) -> Result<(), RingError> {
    let mut done = 0;
    while done < total {
        // The program has no more outstanding than either ring holds.
        let mut batch = 0;
        while let Some(receive) = rq.front()? {
            let byte_len = receive.sges.iter().map(|sge| sge.length).sum();
            cq.stage(&Wc { wr_id: receive.id, byte_len, ..Wc::default() })?;
            rq.advance();
            batch += 1;
        }
        // A slot must be free before the program hears that it may post again.
        rq.publish();
        cq.publish();
        done += batch;
        if batch == 0 {
            thread::yield_now();
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let total: u64 = std::env::args().nth(1).map_or(Ok(100_000), |it| it.parse())?;
    let ((mut receives, rq), (cq, mut completions)) = (rq::pair(DEPTH, 1)?, cq::pair(DEPTH)?);
    let (start, device) = (Instant::now(), thread::spawn(move || device(rq, cq, total)));

    let (mut posted, mut completed) = (0, 0);
    while completed < total {
        while posted < total.min(completed + u64::from(DEPTH)) {
            receives.post(posted, &[Sge { addr: 0x1000, length: 64, lkey: 1 }])?;
            posted += 1;
        }
        let polled = completions.poll(usize::MAX, |wc| {
            assert_eq!((wc.wr_id, wc.byte_len), (completed, 64));
            completed += 1;
        })?;
        if polled == 0 {
            thread::yield_now();
        }
    }
    device.join().expect("the device does not panic")?;
    let rate = total as f64 / start.elapsed().as_secs_f64() / 1e6;
    println!("{total} receives completed in order, {rate:.1} million a second");
    Ok(())
}
