//! Writes 256 scattered pages over two adapters, of which one fails on the way, and prints what
//! each queue pair has carried. Both ends run here, on the embedded device.
//!
//!     cargo run -p ib-transfer --example lost_adapter

use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use ib_soft::{Fabric, Faults};
use ib_transfer::{Domain, Result, Transfer};

const PAGES: usize = 256;
const PAGE: usize = 16 << 10;

fn main() -> Result<()> {
    let fabric = Fabric::private()?.with_devices(2)?;
    let open = || Domain::open("cache", &fabric.devices());
    let (here, there, (near, far)) = (open()?, open()?, UnixStream::pair()?);
    let cache = there.region().writable().allocate(PAGES * PAGE)?;
    let accepting = thread::spawn(move || there.connect_over(far));
    let peer = here.connect_over(near)?;
    let _far_end = accepting.join().expect("connecting does not panic")?;

    let mut pages = here.region().allocate(PAGES * PAGE)?.into_pool(PAGE)?.try_take(PAGES)?;
    pages.iter_mut().zip(0..=u8::MAX).for_each(|(page, number)| page.fill(number));
    let offsets = (0..PAGES).rev().map(|slot| (slot * PAGE) as u64);
    let transfer = Transfer::write().pages(&cache.remote(), pages.into_iter().zip(offsets.clone()));

    fabric.set_faults(&Faults::new().fail_adapter(1, 40))?;
    let pages = peer.run(transfer, Duration::from_secs(30))?;
    fabric.fault_report()?.require_all()?;

    let mut landed = vec![0; PAGE];
    for (page, offset) in pages.iter().zip(offsets) {
        cache.read_at(offset as usize, &mut landed)?;
        assert!(landed == page[..], "the page at {offset} differs");
    }
    println!("all {PAGES} pages have landed");
    peer.lanes().iter().for_each(|lane| println!("{lane:?}"));
    Ok(())
}
