//! What the counters show of a connection that is slow, and of one that has ended.

use std::time::Instant;

use ibkit::{Counters, Request};

use super::*;

/// Posted, completed, failed, flushed and refused.
fn totals(it: Counters) -> [u64; 5] {
    assert_eq!(it.posted - it.completed, u64::from(it.outstanding), "{it}");
    [it.posted, it.completed, it.failed, it.flushed, it.refused]
}

#[test]
fn a_peer_without_receives_shows_as_sends_that_stay() -> Result<()> {
    let [mut client, mut server] = pair(&manager()?, &Options::new())?;
    for _ in 0..5 {
        transfer(&mut client, &mut server, b"hello")?;
        transfer(&mut server, &mut client, b"hello")?;
    }
    let depth = client.send.depth();
    for buffer in client.pd().buffers(depth as usize, 8)? {
        client.send.post(buffer)?;
    }
    fails(client.send.post(client.pd().buffer(8)?), ErrorKind::Full, "full");

    let counters = client.counters();
    assert_eq!(totals(counters.send), [5 + u64::from(depth), 5, 0, 0, 1]);
    assert_eq!(totals(counters.recv), [5, 5, 0, 0, 0]);
    let held = if is_iwarp(&client) { depth } else { 0 };
    assert_eq!((counters.send.capacity, counters.send.held), (depth, held));
    assert_eq!(counters.send.unpolled.unwrap_or(0), 0);
    assert_eq!(server.recv.counters().outstanding, 0);

    client.disconnect();
    while client.send.wait(PATIENCE).is_ok() {}
    let all = 5 + u64::from(depth);
    assert_eq!(totals(client.send.counters()), [all, all, 0, depth.into(), 1]);
    Ok(())
}

#[test]
fn the_request_that_brings_back_unsignalled_ones_is_not_counted() -> Result<()> {
    let [mut client, mut server] = pair(&manager()?, &Options::new().receives(1, 8))?;
    client.send.post(Request::send(client.pd().buffer(8)?).unsignalled())?;
    server.recv.wait(PATIENCE)?.finish()?;
    client.disconnect();
    let flushed = client.send.wait(PATIENCE)?.finish().is_err().into();
    for _ in 0..2 {
        assert_eq!(totals(client.send.counters()), [1, 1, 0, flushed, 0]);
        assert!(client.send.poll()?.is_none());
    }
    Ok(())
}

#[tokio::test]
async fn a_reader_that_is_behind_shows_as_unpolled_receives() -> Result<()> {
    let (client, server) = futures::pair(&Options::new().receives(8, 64)).await?;
    for _ in 0..3 {
        client.send(client.pd().buffer(8)?).await?;
    }
    assert_eq!(totals(client.counters().send), [3, 3, 0, 0, 0]);
    // Through libibverbs it is not known.
    let is_known = server.pd().context().device().provider() != "rdmacore";
    let start = Instant::now();
    while server.counters().recv.unpolled != is_known.then_some(3) {
        assert!(start.elapsed() < PATIENCE, "{}", server.counters());
    }
    let message = server.recv().await?;
    let unpolled = if is_known { ", 2 unpolled" } else { "" };
    let text = server.counters().to_string();
    assert!(text.starts_with("send: 0 posted, 0 completed, 0 of "), "{text}");
    assert!(text.contains("; recv: 8 posted, 1 completed, 7 of "), "{text}");
    assert!(text.ends_with(&format!(" outstanding{unpolled}")), "{text}");
    drop(message);
    assert_eq!(totals(server.counters().recv), [9, 1, 0, 0, 0]);
    Ok(())
}
