//! Hands a cache of 64 KiB pages from one process to another, over every adapter at once.
//!
//!     cargo run --release --example kv_transfer -- offer 127.0.0.1:7471 &
//!     cargo run --release --example kv_transfer -- pull 127.0.0.1:7471
//!
//! Without hardware, give both `IBKIT_DEVICES=2`. To lose an adapter midway, give the second
//! `IBKIT_FAULTS=adapter-down=soft1:5000` too.

use std::{fs::File, io::Read, net::TcpListener, time::Duration};

use anyhow::{Result, bail, ensure};
use ibkit::Devices;
use ibkit::transfer::{Domain, Peer, RemoteRegion, Transfer};

const PAGE: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(3600);

fn main() -> Result<()> {
    let mut args = Vec::from_iter(std::env::args().skip(1));
    let mut devices = Devices::system().list()?;
    if args.pop_if(|last| last == "--embedded").is_some() || devices.is_empty() {
        devices = Devices::embedded().list()?;
    }
    println!("using {devices:?}");
    let domain = Domain::open("kv", &devices)?;
    match Vec::from_iter(args.iter().map(String::as_str))[..] {
        ["offer", address] => offer(&domain, address, 1024),
        ["offer", address, mib] => offer(&domain, address, mib.parse()?),
        ["pull", address] => pull(&domain, address),
        _ => bail!("usage: kv_transfer (offer HOST:PORT [MIB] | pull HOST:PORT) [--embedded]"),
    }
}

/// Opens a memory map to the peer, which then does the work.
fn offer(domain: &Domain, address: &str, mib: usize) -> Result<()> {
    let listener = TcpListener::bind(address)?;
    let mut map = memmap2::MmapMut::map_anon(mib << 20)?;
    File::open("/dev/urandom")?.read_exact(&mut map)?;
    let cache = domain.region().readable().register_shared(map.make_read_only()?)?;
    println!("offering {mib} MiB at {}", listener.local_addr()?);
    let peer = domain.accept(&listener)?;
    peer.send(&cache.remote().to_bytes())?;
    verify(&peer, cache.chunks(PAGE))
}

/// Reads each page into whichever page of a pool comes to hand, all in one transfer.
fn pull(domain: &Domain, address: &str) -> Result<()> {
    let peer = domain.connect(address)?;
    let cache = RemoteRegion::from_bytes(&peer.recv().wait(PATIENCE)?)?;
    let pool = domain.region().allocate(cache.size().try_into()?)?.into_pool(PAGE)?;
    let mut pages = pool.try_take(pool.capacity())?;
    fastrand::shuffle(&mut pages);
    let pages = pages.into_iter().zip((0..).step_by(PAGE));
    let pages = peer.run(Transfer::read().pages(&cache, pages), PATIENCE)?;
    for lane in peer.lanes() {
        let end = lane.failure.map_or(String::new(), |cause| format!(", then failed: {cause}"));
        println!("{} carried {} bytes{end}", lane.device, lane.bytes);
    }
    verify(&peer, pages.iter().map(|page| &page[..]))
}

/// Compares a checksum of each page with the peer's.
fn verify<'a>(peer: &Peer, pages: impl Iterator<Item = &'a [u8]>) -> Result<()> {
    let sums = Vec::from_iter(pages.map(|page| crc32fast::hash(page).to_be_bytes()));
    peer.send(sums.as_flattened())?;
    ensure!(peer.recv().wait(PATIENCE)? == sums.as_flattened(), "the two caches differ");
    println!("verified {} pages", sums.len());
    Ok(())
}
