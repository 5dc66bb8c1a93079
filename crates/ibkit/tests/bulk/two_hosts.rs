//! Two guests read and write each other's memory, and one of them takes a link down midway.

use std::net::TcpListener;
use std::time::Instant;

use anyhow::Result;
use ibkit::transfer::{Domain, Options, Peer, RemoteRegion, Transfer};

use crate::rig::*;

const ADDRESS: &str = "192.0.2.1:7472";
/// Of each of the four transfers. A queue pair has up to 1 MiB of pages under way.
const LEN: usize = 4 << 20;

/// What the first guest says if half of its bytes had yet to move when the link went down.
pub(crate) const MIDWAY: &str = "the link went down midway";

fn one_queue_pair() -> Options {
    options().queue_pairs(1)
}

/// The part of the guest whose link goes down.
pub(crate) fn cut(adapter: usize) -> Result<()> {
    let (domain, listener) = (open(2, &one_queue_pair())?, TcpListener::bind(ADDRESS)?);
    println!("listening");
    exchange(&domain, &domain.accept(&listener)?, adapter, |peer| {
        assert_eq!(peer.recv().wait(WAIT)?, b"under way");
        // All but `IFF_UP`.
        set(&format!("/sys/class/net/{}/flags", LINKS[adapter]), "0x1002")?;
        if carried(peer).iter().sum::<u64>() < LEN as u64 {
            println!("{MIDWAY}");
        }
        Ok(())
    })
}

/// The part of the other, which merely hears no more.
pub(crate) fn lose(adapter: usize) -> Result<()> {
    let domain = open(2, &one_queue_pair())?;
    exchange(&domain, &domain.connect(ADDRESS)?, adapter, |peer| Ok(peer.send(b"under way")?))
}

fn exchange(
    domain: &Domain,
    peer: &Peer,
    adapter: usize,
    midway: impl FnOnce(&Peer) -> Result<()>,
) -> Result<()> {
    let source = domain.region().readable().register_shared(noise(LEN))?;
    let pushed = domain.region().writable().register(vec![0u8; LEN])?;
    let pulled = domain.region().allocate(LEN)?;
    peer.send(&source.remote().to_bytes()).and(peer.send(&pushed.remote().to_bytes()))?;
    let next = || RemoteRegion::from_bytes(&peer.recv().wait(WAIT)?);
    let (peers_source, peers_sink) = (next()?, next()?);

    let push = Transfer::write().ranges(source.clone(), &peers_sink, scattered(LEN));
    let push = peer.start(push.notify(1));
    let pull = peer.start(Transfer::read().ranges(pulled, &peers_source, scattered(LEN)).notify(2));
    eventually("the adapter has carried some bytes", || carried(peer)[adapter] > 0);
    midway(peer)?;
    let start = Instant::now();

    peer.landed(1).wait(WAIT)?;
    assert!(pushed.into_owner::<Vec<u8>>()? == reversed(&source));
    assert!(pull.wait(WAIT)?[0][..] == reversed(&source));
    push.wait(WAIT)?;
    peer.landed(2).wait(WAIT)?;
    eventually("the loss is known", || peer.lanes()[adapter].failure.is_some());
    let lanes = peer.lanes();
    println!("after {:.1?}: {lanes:?}", start.elapsed());
    assert_eq!(carried(peer).iter().sum::<u64>(), 2 * LEN as u64);
    assert!(lanes[1 - adapter].failure.is_none());

    // Neither leaves before the other has looked.
    peer.send(b"done")?;
    assert_eq!(peer.recv().wait(WAIT)?, b"done");
    Ok(())
}
