//! The safe layer on Soft-iWARP, whose driver has ways of its own.

use std::net::SocketAddr;
use std::{mem, thread};

use anyhow::{Context, Result, ensure};
use ibkit::cm::{Options, Params, PortSpace};
use ibkit::verbs::Connection;
use ibkit::{Buffer, Devices, ErrorKind, Notify, QpChange, QpState, Request, WcStatus};
use ibkit_testing::guest::SIW;

use crate::rig::*;

const LARGE: usize = 8 << 20;

macro_rules! named {
    ($($case:ident),* $(,)?) => { [$((stringify!($case), $case as fn() -> Result<()>)),*] };
}

/// One guest serves them all.
#[test]
fn the_queues_keep_their_promises() -> Result<()> {
    in_siw_guest(|| {
        let mut failed = Vec::new();
        for (name, case) in named![
            a_send_that_overtakes_a_read_waits_for_it,
            an_unsignalled_writes_buffer_is_free_when_it_comes_back,
            empty_requests_move_nothing,
            a_fenced_read_completes,
            what_siw_cannot_do_is_refused_and_the_rest_goes_on,
            flow_control_holds_nothing_that_siw_would_refuse,
            a_solicited_message_wakes_its_receiver,
            a_failure_flushes_a_read_that_was_overtaken,
            polls_return_what_was_posted_after_an_unseen_failure,
        ] {
            shell("ip link set lo up")?;
            if std::panic::catch_unwind(|| case().unwrap()).is_err() {
                failed.push(name);
            }
        }
        ensure!(failed.is_empty(), "{failed:#?}");
        Ok(())
    })
}

fn any_port() -> Result<SocketAddr> {
    let address = shell("ip -4 -br address show eth0 | tr -s ' /' ' ' | cut -d' ' -f3")?;
    Ok(SocketAddr::new(address.trim().parse()?, 0))
}

/// The active end, which must speak first, and the passive one. They are joined step by step, so
/// that no flow control or watcher stands between a test and the queues.
fn pair() -> Result<(Connection, Connection)> {
    let manager = Devices::system().named(SIW).manager()?;
    let new_id = || manager.create_channel()?.create_id(PortSpace::TCP);
    let (listener, active) = (new_id()?, new_id()?);
    listener.bind(any_port()?)?;
    listener.listen(1)?;
    active.resolve_address(None, listener.route()?.source.context("not bound")?, PATIENCE)?;
    active.complete(PATIENCE)?;
    active.resolve_route(PATIENCE)?;
    active.complete(PATIENCE)?;
    let a = active.pd()?.create_connection(&active.qp_options()?.send_sges(2))?;
    active.connect(&Params::new(a.number()))?;
    let passive = listener.complete(PATIENCE)?.take_request().context("no request")?;
    let b = passive.pd()?.create_connection(&passive.qp_options()?)?;
    passive.ready(&b)?;
    passive.accept(&Params::new(b.number()))?;
    active.complete(PATIENCE)?;
    // Dropping them would end the connection.
    mem::forget((active, passive));
    Ok((a, b))
}

fn filled(link: &Connection, len: usize, byte: u8) -> Result<Buffer> {
    Ok(link.pd().register(vec![byte; len])?)
}

fn a_send_that_overtakes_a_read_waits_for_it() -> Result<()> {
    let (mut a, mut b) = pair()?;
    let source = filled(&b, LARGE, 7)?.expose_readable()?;
    b.recv.post(filled(&b, 8, 0)?)?;
    let read = Request::read(filled(&a, LARGE, 0)?, source.remote()).unsignalled().tag(1);
    a.send.post_batch(&mut vec![read, Request::send(filled(&a, 8, 1)?).tag(2)])?;
    let first = a.send.wait(PATIENCE)?;
    assert_eq!(first.tag(), 1);
    assert_eq!(first.finish()?[LARGE - 1], 7, "the read came back before its data");
    assert_eq!(a.send.wait(PATIENCE)?.tag(), 2);
    Ok(())
}

/// TCP may hold the pages until the peer has acknowledged them.
fn an_unsignalled_writes_buffer_is_free_when_it_comes_back() -> Result<()> {
    let (mut a, mut b) = pair()?;
    let target = filled(&b, 8192, 0)?.expose_writable()?;
    b.recv.post(filled(&b, 8, 0)?)?;
    let write = Request::write(filled(&a, 8192, 1)?, target.remote()).unsignalled();
    let mut batch = vec![write, Request::send(filled(&a, 8, 1)?)];
    shell("ip link set lo down")?;
    a.send.post_batch(&mut batch)?;
    let mut returned = a.send.wait(PATIENCE)?.finish()?;
    returned.fill(2);
    shell("ip link set lo up")?;
    b.recv.wait(PATIENCE)?.finish()?;
    assert!(target.revoke()?.iter().all(|&byte| byte == 1), "a later change was sent");
    Ok(())
}

fn empty_requests_move_nothing() -> Result<()> {
    let (mut a, mut b) = pair()?;
    let source = filled(&b, 8, 7)?.expose_readable()?;
    // Every slot of the ring is left with this buffer's entry.
    let mut old = filled(&a, 8, 0)?;
    for _ in 0..2 * a.capacity().send_depth {
        a.send.post(Request::read(old, source.remote()))?;
        old = a.send.wait(PATIENCE)?.finish()?;
    }
    old.fill(1);
    let nothing = b.pd().buffer(0)?.expose_writable()?;
    b.recv.post(Buffer::default())?;
    for request in [
        Request::read(Buffer::default(), source.remote()),
        Request::read(Buffer::default(), nothing.remote()),
        Request::write(Buffer::default(), nothing.remote()),
        Request::send(Buffer::default()),
    ] {
        a.send.post(request)?;
        a.send.wait(PATIENCE)?.finish()?;
        assert_eq!(old[..], [1; 8]);
    }
    assert_eq!(b.recv.wait(PATIENCE)?.finish()?.len(), 0);
    Ok(())
}

fn a_fenced_read_completes() -> Result<()> {
    let (mut a, b) = pair()?;
    let source = filled(&b, 8, 7)?.expose_readable()?;
    a.send.post(Request::read(filled(&a, 8, 0)?, source.remote()).fenced())?;
    assert_eq!(a.send.wait(PATIENCE)?.finish()?[..], [7; 8]);
    Ok(())
}

fn what_siw_cannot_do_is_refused_and_the_rest_goes_on() -> Result<()> {
    let (mut a, b) = pair()?;
    let target = filled(&b, 8, 0)?.expose_writable()?;
    let (pd, remote) = (a.pd().clone(), target.remote());
    let write = || Request::write(pd.buffer(8).unwrap(), remote);
    for (request, kind, words) in [
        (write().immediate(1), ErrorKind::Unsupported, "no immediate data"),
        (Request::fetch_add(pd.buffer(8)?, remote, 1), ErrorKind::Unsupported, "no atomics"),
        (
            Request::read(pd.buffer(4)?.chain(pd.buffer(4)?), remote),
            ErrorKind::InvalidInput,
            "takes 1",
        ),
    ] {
        let mut batch = vec![write(), request, write()];
        assert_eq!(a.send.post_batch(&mut batch)?, 1);
        refused(a.send.post_batch(&mut batch), kind, &[words]);
        a.send.wait(PATIENCE)?.finish()?;
    }
    Ok(())
}

/// The peer has no receive, so the send would wait, and later end the connection.
fn flow_control_holds_nothing_that_siw_would_refuse() -> Result<()> {
    let (manager, options) =
        (Devices::system().named(SIW).manager()?, Options::new().receives(0, 0));
    let mut listener = manager.listen(any_port()?, &options)?;
    let address = listener.local_addr();
    let passive = thread::spawn(move || listener.accept());
    let (mut a, _b) = (manager.connect(address, &options)?, passive.join().unwrap()?);
    let send = Request::send(Buffer::default()).immediate(1);
    refused(a.send.post(send), ErrorKind::Unsupported, &["no immediate data"]);
    Ok(())
}

fn a_solicited_message_wakes_its_receiver() -> Result<()> {
    let (mut a, mut b) = pair()?;
    b.recv.post(filled(&b, 8, 0)?)?;
    b.recv.cq().arm(Notify::Solicited)?;
    a.send.post(Request::send(filled(&a, 8, 1)?).solicited())?;
    assert!(b.recv.cq().channel().unwrap().next_event(PATIENCE)?.is_some());
    Ok(())
}

fn a_failure_flushes_a_read_that_was_overtaken() -> Result<()> {
    let (mut a, b) = pair()?;
    let target = filled(&b, 8, 7)?.expose_writable()?;
    let read = Request::read(filled(&a, 8, 0)?, target.remote());
    let mut batch = vec![read, Request::write(filled(&a, 8, 1)?, target.remote())];
    shell("ip link set lo down")?;
    a.send.post_batch(&mut batch)?;
    assert!(a.send.poll()?.is_none(), "no response can have come");
    a.modify(&QpChange::to(QpState::ERR))?;
    shell("ip link set lo up")?;
    assert_eq!(a.send.wait(PATIENCE)?.status(), WcStatus::WR_FLUSH_ERR);
    assert_eq!(a.send.wait(PATIENCE)?.status(), WcStatus::SUCCESS);
    // siw would never flush it.
    refused(a.send.post(Buffer::default()), ErrorKind::InvalidState, &["no more sends"]);
    Ok(())
}

fn polls_return_what_was_posted_after_an_unseen_failure() -> Result<()> {
    let (mut a, b) = pair()?;
    a.send
        .post(Request::write(Buffer::default(), b.pd().buffer(0)?.expose_writable()?.remote()))?;
    a.send.wait(PATIENCE)?.finish()?;
    drop(b);
    eventually(|| Ok(a.query()?.state == QpState::ERR))?;
    a.recv.post(filled(&a, 8, 0)?)?;
    a.send.post(filled(&a, 8, 0)?)?;
    let mut flushed = Vec::new();
    eventually(|| {
        flushed.extend([a.send.poll()?, a.recv.poll()?].into_iter().flatten());
        Ok(flushed.len() == 2)
    })?;
    assert!(flushed.iter().all(|it| it.status() == WcStatus::WR_FLUSH_ERR));
    Ok(())
}
