//! Transfers and messages within one guest.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use ibkit::transfer::{Domain, Region, RemoteRegion, Transfer};
use ibkit::{Devices, ErrorKind};

use crate::rig::*;

const LEN: usize = 2 << 20;

pub(crate) const CASES: &[Case] = &[
    ("both ends read at once, beyond the read depth", reads_both_ways),
    ("a write has landed when its notice comes", writes),
    ("reads fill a pool over each of eight queue pairs", reads),
    ("messages go both ways beyond the window", messages),
    ("a file that is mapped read-only is read and written from", read_only_file),
    ("a refused access changes nothing and frees the pages", refusals),
    ("a killed peer leaves every page in the pool", killed_peer),
    ("the last message before a drop arrives", last_message),
    ("huge pages are taken, and given back", huge_pages),
    ("a driver without dma-bufs says so", no_dmabufs),
];

/// On siw, a read that waits for its turn holds up the responses to the peer's.
fn reads_both_ways() -> Result<()> {
    let (rig, bytes) = (Rig::of(1, &options().queue_pairs(1))?, noise(300));
    let pull = |sink: &Domain, source: &Region| {
        let ranges = (0..300).map(|n| (2 * n..2 * n + 1, n as u64));
        anyhow::Ok(Transfer::read().ranges(sink.region().allocate(600)?, &source.remote(), ranges))
    };
    let [here, there] =
        [&rig.here, &rig.there].map(|it| it.region().readable().register(bytes.clone()));
    let (here, there) = (here?, there?);
    let (out, back) = (pull(&rig.here, &there)?, pull(&rig.there, &here)?);
    // TCP holds the requests meanwhile, so they cross as they would on a long wire.
    set("/sys/class/net/lo/flags", "0")?;
    let both = [rig.out.start(out), rig.back.start(back)];
    set("/sys/class/net/lo/flags", "1")?;
    for pending in both {
        assert!(pending.wait(WAIT)?[0].iter().step_by(2).eq(&bytes));
    }
    Ok(())
}

fn writes() -> Result<()> {
    let rig = Rig::new()?;
    let source = rig.here.region().register_shared(noise(LEN))?;
    let whole = vec![(0..LEN, 0)];
    for (ranges, expected) in [(scattered(LEN).collect(), reversed(&source)), (whole, noise(LEN))] {
        let sink = rig.there.region().writable().register(vec![0u8; LEN])?;
        let push = Transfer::write().ranges(source.clone(), &sink.remote(), ranges);
        let push = rig.out.start(push.notify(7));
        rig.back.landed(7).wait(WAIT)?;
        assert!(sink.into_owner::<Vec<u8>>()? == expected);
        push.wait(WAIT)?;
    }
    assert!(!carried(&rig.out).contains(&0), "{:?}", rig.out);
    Ok(())
}

fn reads() -> Result<()> {
    let rig = Rig::of(2, &options().queue_pairs(4))?;
    let source = rig.there.region().readable().register(noise(LEN))?;
    let pool = rig.here.region().allocate(LEN)?.into_pool(PAGE)?;
    let pages = pool.try_take(LEN / PAGE)?.into_iter().zip(scattered(LEN).map(|it| it.1));
    let pages = rig.out.run(Transfer::read().pages(&source.remote(), pages).notify(1), WAIT)?;
    rig.back.landed(1).wait(WAIT)?;
    assert!(pages.iter().map(|page| &page[..]).eq(source.rchunks(PAGE)));
    let lanes = rig.out.lanes();
    assert!(lanes.len() == 8 && lanes.iter().all(|it| it.bytes > 0 && it.failure.is_none()));
    Ok(())
}

/// The window is 16 packets of 1 KiB, and nobody receives until all has been queued.
fn messages() -> Result<()> {
    let (rig, bytes) = (Rig::new()?, noise(50_000));
    let messages = || (0..40).chain([991, 992, 993, 50_000]).map(|len| &bytes[..len]);
    for message in messages() {
        rig.out.send(message).and(rig.back.send(message))?;
    }
    for peer in [&rig.out, &rig.back] {
        for message in messages() {
            assert!(peer.recv().wait(WAIT)? == message);
        }
        assert_eq!(peer.recv().wait(Duration::ZERO).unwrap_err().kind(), ErrorKind::TimedOut);
        assert!(peer.lanes().iter().all(|lane| lane.failure.is_none()), "{peer:?}");
    }
    Ok(())
}

fn read_only_file() -> Result<()> {
    let (rig, bytes) = (Rig::new()?, noise(100_001));
    fs::write("/tmp/weights", &bytes)?;
    // SAFETY: nothing changes the file until this has returned.
    let map = unsafe { memmap2::Mmap::map(&File::open("/tmp/weights")?) }?;
    let file = rig.here.region().readable().register_shared(map)?;
    let pull = [(rig.there.region().allocate(bytes.len())?, 0)];
    assert!(rig.back.run(Transfer::read().pages(&file.remote(), pull), WAIT)?[0][..] == bytes);
    let sink = rig.there.region().writable().register(vec![0u8; bytes.len()])?;
    rig.out.run(Transfer::write().pages(&sink.remote(), [(file, 0)]), WAIT)?;
    assert!(sink.into_owner::<Vec<u8>>()? == bytes);
    Ok(())
}

/// A read of a region that has been dropped, and a write to one that is only readable.
fn refusals() -> Result<()> {
    // Side by side, since each waits out the retries.
    let read = thread::spawn(|| refusal(true));
    refusal(false).and(read.join().unwrap())
}

fn refusal(is_read: bool) -> Result<()> {
    // `siw_proc_terminate` only logs the peer's reason, and the requests are flushed.
    let is_siw = Devices::system().first()?.is_iwarp();
    let cause = if is_siw { ErrorKind::Disconnected } else { ErrorKind::PermissionDenied };
    let rig = Rig::new()?;
    let target = rig.there.region().readable().register(noise(PAGE))?;
    let mut descriptor = target.remote().to_bytes();
    // The rights, which are only advice.
    descriptor[5] = 2;
    let target = (!is_read).then_some(target);
    let pool = rig.here.region().allocate(8 * PAGE)?.into_pool(PAGE)?;
    let pages = pool.try_take(8)?.into_iter().map(|page| (page, 0));
    let transfer = if is_read { Transfer::read() } else { Transfer::write() };
    let transfer = transfer.pages(&RemoteRegion::from_bytes(&descriptor)?, pages);
    let (error, rest) = rig.out.run(transfer.notify(1), WAIT).unwrap_err().into_parts();
    assert_eq!(error.kind(), cause, "{error}");
    assert_eq!(rest.arrived(), [false; 8]);
    drop(rest);
    assert!(pool.take(8).wait(WAIT)?.iter().all(|page| page[..] == [0; PAGE]));
    assert!(target.is_none_or(|it| it[..] == noise(PAGE)));
    assert_eq!(rig.back.landed(1).wait(WAIT).unwrap_err().kind(), ErrorKind::Disconnected);
    Ok(())
}

fn killed_peer() -> Result<()> {
    let (domain, listener) = (open(2, &options())?, TcpListener::bind("127.0.0.1:0")?);
    let mut command = Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1)).env(PART, format!("victim {}", listener.local_addr()?));
    let victim = Reaped(command.stdout(Stdio::null()).spawn()?);
    let peer = domain.accept(&listener)?;
    let remote = RemoteRegion::from_bytes(&peer.recv().wait(WAIT)?)?;

    // Each is of 4 GiB, so it is still under way.
    let pool = domain.region().allocate(2 * LEN)?.into_pool(LEN)?;
    let start = |transfer: Transfer<_>| {
        let ranges = (0..2048).map(|_| (0..LEN, 0));
        anyhow::Ok(peer.start(transfer.ranges(pool.try_take(1)?.remove(0), &remote, ranges)))
    };
    let transfers = [start(Transfer::read())?, start(Transfer::write())?];
    eventually("some bytes have moved", || carried(&peer) != [0, 0]);
    drop(victim);
    for transfer in transfers {
        let error = transfer.wait(WAIT).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Disconnected, "{error}");
    }
    pool.take(2).wait(WAIT)?;
    assert_eq!(peer.recv().wait(WAIT).unwrap_err().kind(), ErrorKind::Disconnected);
    Ok(())
}

pub(crate) fn wait_to_be_killed(address: &str) -> Result<()> {
    let domain = open(2, &options())?;
    let (region, peer) = (domain.region().writable().allocate(LEN)?, domain.connect(address)?);
    peer.send(&region.remote().to_bytes())?;
    thread::sleep(WAIT);
    Ok(())
}

fn last_message() -> Result<()> {
    let (here, there) = (open(2, &options())?, open(2, &options())?);
    for len in [0, 1, 1000, 20_000] {
        let ([out, back], message) = (connect(&here, &there)?, noise(len));
        out.send(&message)?;
        drop(out);
        assert!(back.recv().wait(WAIT)? == message);
        assert_eq!(back.recv().wait(WAIT).unwrap_err().kind(), ErrorKind::Disconnected);
    }
    Ok(())
}

fn huge_pages() -> Result<()> {
    const POOL: &str = "/sys/kernel/mm/hugepages/hugepages-2048kB";
    let reserve = |count| set(&format!("{POOL}/nr_hugepages"), count);
    let free = || fs::read_to_string(format!("{POOL}/free_hugepages")).unwrap();
    let rig = Rig::new()?;
    let lack = rig.here.region().allocate_huge(LEN).err().context("none has been reserved")?;
    assert!(lack.to_string().contains("nr_hugepages"), "{lack}");

    reserve("4")?;
    let mut source = rig.there.region().readable().allocate_huge(LEN + PAGE)?;
    source.copy_from_slice(&noise(LEN + PAGE));
    let sink = rig.here.region().allocate_huge(LEN + PAGE)?;
    assert_eq!(free(), "0\n");
    // This crosses from one huge page to the next at both ends.
    let (here, there) = (LEN - 5000..LEN + 4000, LEN - 6000..LEN + 3000);
    let range = [(here.clone(), there.start as u64)];
    let sink = rig.out.run(Transfer::read().ranges(sink, &source.remote(), range), WAIT)?;
    assert!(sink[0][here] == source[there]);
    drop((source, sink));
    eventually("the huge pages are free", || free() == "4\n");
    reserve("0")
}

/// The test program `kernel` has a transfer through a stand-in for a driver that has them.
fn no_dmabufs() -> Result<()> {
    let (domain, file) = (open(2, &options())?, File::open("/dev/zero")?);
    // SAFETY: the file is not mapped.
    let error = unsafe { domain.region().register_dmabuf(file.as_fd(), 0, PAGE) }.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.to_string().starts_with("rail0: "), "{error}");
    Ok(())
}
