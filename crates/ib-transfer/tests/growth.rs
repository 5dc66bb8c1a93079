//! The heap that a transfer takes, by the number of its ranges. The allocator counts every thread,
//! so this test has a program to itself.

use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use ib_transfer::{Domain, Transfer};
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const MOST: usize = 1_000_000;

#[test]
fn a_range_takes_at_most_34_bytes_up_to_a_million() -> anyhow::Result<()> {
    let domain = Domain::open("", &ib_soft::Fabric::private()?.with_devices(2)?.devices())?;
    let ((near, far), other) = (UnixStream::pair()?, domain.clone());
    let far = thread::spawn(move || other.connect_over(far));
    let (peer, _far) = (domain.connect_over(near)?, far.join().unwrap()?);
    let source = domain.region().readable().register_shared(Vec::from_iter(0..MOST as u32))?;
    let mut sink = domain.region().allocate(4 * MOST)?;

    // The first transfer also grows the queues of the lanes, which then stay as they are.
    for (count, is_measured) in [(10_000, false), (10_000, true), (100_000, true), (MOST, true)] {
        let before = HEAP.current_usage();
        HEAP.reset_peak_usage();
        let ranges = (0..count).map(|n| (4 * n..4 * n + 4, 4 * (count - 1 - n) as u64));
        let pull = Transfer::read().ranges(sink, &source.remote(), ranges);
        sink = peer.run(pull, Duration::MAX)?.remove(0);
        let each = HEAP.peak_usage().saturating_sub(before) as f64 / count as f64;
        println!("{count} ranges: {each:.1} bytes each");
        assert!(
            !is_measured || (16.0..=34.0).contains(&each),
            "{count} ranges take {each} bytes each"
        );
        let words = sink.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word));
        assert!(words.take(count).eq((0..count as u32).rev()));
    }
    Ok(())
}
