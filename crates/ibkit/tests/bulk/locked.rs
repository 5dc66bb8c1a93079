//! How much memory is locked, by the kernel's own count.

use std::fs;

use anyhow::Result;
use ibkit::transfer::{Pool, Transfer};

use crate::rig::*;

const LEN: usize = 1 << 20;
/// What a domain locks on each adapter, and a connection for each queue pair, at either end.
const DOMAIN: usize = 4 << 10;
const QUEUE_PAIR: usize = 56 << 10;

pub(crate) const CASES: &[Case] = &[
    ("a region is locked once on one adapter", || once_for_each(1)),
    ("a region is locked once on each of two adapters", || once_for_each(2)),
];

fn locked() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kib = |field| {
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap()
    };
    (kib("VmPin:") + kib("VmLck:")) << 10
}

/// siw lets a region go only after a grace period.
#[track_caller]
fn falls_to(expected: usize) {
    eventually(&format!("{expected} bytes are locked, and not {}", locked()), || {
        locked() == expected
    });
}

fn once_for_each(adapters: usize) -> Result<()> {
    falls_to(0);
    let (here, there) = (open(adapters, &options())?, open(adapters, &options())?);
    let mut expected = 2 * adapters * DOMAIN;
    let mut has_grown_by = |bytes| {
        expected += bytes;
        assert_eq!(locked(), expected);
    };
    has_grown_by(0);

    let readable = there.region().readable().allocate(LEN)?;
    has_grown_by(adapters * LEN);
    let writable = there.region().writable().register(memmap2::MmapMut::map_anon(2 * LEN)?)?;
    has_grown_by(adapters * 2 * LEN);
    let map = memmap2::MmapMut::map_anon(LEN)?.make_read_only()?;
    let shared = here.region().readable().register_shared(map)?;
    has_grown_by(adapters * LEN);
    let local = here.region().allocate(LEN)?;
    has_grown_by(adapters * LEN);
    let (pool, writable): (Pool, _) = (local.into_pool(PAGE)?, writable.into_pool(PAGE)?);
    has_grown_by(0);

    let mut peers = Vec::new();
    for _ in 0..3 {
        let [out, back] = connect(&here, &there)?;
        assert_eq!(out.lanes().len(), 2 * adapters);
        has_grown_by(2 * out.lanes().len() * QUEUE_PAIR);
        let pages = pool.try_take(32)?.into_iter().map(|page| (page, 0));
        let pull = out.start(Transfer::read().pages(&readable.remote(), pages));
        let push = Transfer::write().ranges(shared.clone(), &writable.remote(), [(0..LEN / 8, 0)]);
        let push = out.start(push.notify(1));
        has_grown_by(0);
        let _memory = (pull.wait(WAIT)?, push.wait(WAIT)?);
        has_grown_by(0);
        peers.push([out, back]);
    }

    drop(peers);
    falls_to(adapters * (2 * DOMAIN + 5 * LEN));
    drop((readable, writable, shared, pool));
    falls_to(adapters * 2 * DOMAIN);
    drop((here, there));
    falls_to(0);
    Ok(())
}
