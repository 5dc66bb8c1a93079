//! Regions and windows.

use crate::rig::*;

const READ: Privileges = Privileges::REMOTE_READ;
const WRITE: Privileges = Privileges::REMOTE_WRITE;

/// How a write of `!` to `target` ends, through a new connection to `zone`.
fn write(rig: &Rig, zone: &Zone, target: RemoteBuffer) -> Result<Status> {
    let (mut client, mut events) = (rig.end()?, rig.adapter.create_dispatcher(1)?);
    let server = zone.create_endpoint(&EndpointAttributes::new(), &mut events)?;
    rig.join(&mut client, &server, &mut events)?;
    let status = client.attempt(Transfer::write(client.buffer(b"!")?, target))?;
    if !is_iwarp() {
        return Ok(status);
    }
    // There a denial shows only in that the next message never arrives.
    let _ = server.post_recv(&mut events, zone.allocate(1)?, 0);
    let _ = client.send(b"?", 1);
    let arrived = events.wait(PATIENCE)?.into_completion().is_ok_and(|it| it.status() == status);
    Ok(if arrived { status } else { Status::ERR_REMOTE_ACCESS })
}

fn contents(region: &Region) -> Result<Vec<u8>> {
    let mut bytes = vec![0; region.size()];
    region.read_at(0, &mut bytes)?;
    Ok(bytes)
}

#[test]
fn a_region_grants_its_privileges_until_it_is_freed() -> Result<()> {
    let rig = Rig::new()?;
    let (mut a, b) = rig.pair()?;
    let region = b.zone.expose(b.zone.register(b"abcd".into())?, WRITE)?;
    let remote = region.remote();
    assert_eq!(write(&rig, &b.zone, remote.slice(1..)?)?, Status::SUCCESS);
    let denied = if is_iwarp() { Status::ERR_FLUSHED } else { Status::ERR_REMOTE_ACCESS };
    assert_eq!(a.attempt(Transfer::read(a.buffer(b"x")?, remote))?, denied);

    let buffer = region.free()?;
    assert_eq!(write(&rig, &b.zone, remote)?, Status::ERR_REMOTE_ACCESS);
    let closed = b.zone.expose(buffer, Privileges::empty())?;
    assert_eq!(write(&rig, &b.zone, closed.remote())?, Status::ERR_REMOTE_ACCESS);
    assert_eq!(closed.free()?.into_vec()?, b"a!cd");
    assert_eq!(b.zone.expose(Buffer::default(), READ)?.remote().len, 0);
    Ok(())
}

#[test]
fn a_region_over_a_region_has_its_own_zone_and_privileges() -> Result<()> {
    let rig = Rig::new()?;
    let (home, away) = (rig.adapter.create_zone()?, rig.adapter.create_zone()?);
    let under = home.expose(home.register(b"abcd".into())?, READ)?;
    let over = away.register_over(&under, WRITE)?;
    assert_eq!(write(&rig, &home, under.remote())?, Status::ERR_REMOTE_ACCESS);
    assert_eq!(write(&rig, &home, over.remote())?, Status::ERR_REMOTE_ACCESS);
    assert_eq!(write(&rig, &away, over.remote())?, Status::SUCCESS);
    assert_eq!(contents(&under)?, b"!bcd");

    let failure = under.free().unwrap_err();
    assert_eq!(failure.error().subtype(), ReturnSubtype::INVALID_STATE_LMR_IN_USE);
    assert_eq!(failure.into_inner().privileges(), READ);
    assert_eq!(write(&rig, &away, over.remote().slice(3..)?)?, Status::SUCCESS);
    assert_eq!(&over.free()?[..], b"!bc!");
    Ok(())
}

#[test]
fn users_of_a_cookie_share_a_region() -> Result<()> {
    let rig = Rig::new()?;
    let (home, away) = (rig.adapter.create_zone()?, rig.adapter.create_zone()?);
    let (cookie, mut other) = ([0; 40], [0; 40]);
    other[39] = 1;
    let first = home.share(&cookie, 4, WRITE)?;
    let (second, third) = (home.share(&cookie, 4, WRITE)?, away.share(&cookie, 4, READ)?);
    assert!(first.remote() == second.remote() && first.remote().rkey != third.remote().rkey);
    refused(home.share(&cookie, 5, WRITE), ReturnType::INVALID_PARAMETER, "has 4 bytes, not 5");

    first.write_at(0, b"abcd")?;
    let second = second.free().unwrap_err().into_inner();
    drop(first);
    assert_eq!(write(&rig, &home, second.remote())?, Status::SUCCESS);
    assert_eq!(contents(&third)?, b"!bcd");
    assert_eq!(contents(&home.share(&other, 4, WRITE)?)?, [0; 4]);
    drop((second, third));
    assert_eq!(contents(&home.share(&cookie, 5, WRITE)?)?, [0; 5]);
    Ok(())
}

#[test]
fn a_sync_checks_its_segments() -> Result<()> {
    let zone = Rig::new()?.adapter.create_zone()?;
    let region = zone.expose(zone.allocate(16)?, WRITE)?;
    region.sync([0..8, 8..16, 16..16])?;
    for (start, end) in [(8, 17), (9, 8), (usize::MAX, usize::MAX)] {
        refused(region.sync([0..1, start..end]), ReturnType::INVALID_PARAMETER, "16 bytes");
    }
    refused(region.write_at(15, b"ab"), ReturnType::INVALID_PARAMETER, "16 bytes");
    Ok(())
}

#[test]
fn a_window_opens_a_range_until_it_is_rebound_or_unbound() -> Result<()> {
    let rig = Rig::new()?;
    let (mut a, _b) = rig.pair()?;
    let elsewhere = rig.adapter.create_zone()?;
    let foreign = elsewhere.expose(elsewhere.register(b"abcdefgh".into())?, Privileges::empty())?;
    // Even a device that has windows needs a registration for the second.
    let own = a.zone.expose(a.buffer(b"abcdefgh")?, Privileges::empty())?;
    for region in [own, a.zone.register_over(&foreign, Privileges::empty())?] {
        let mut window = region.create_window()?;
        let outcome = window.unbind(&a.endpoint, &mut a.events, 0);
        refused(outcome, ReturnType::INVALID_STATE, "not bound");
        let outcome = window.bind(&a.endpoint, &mut a.events, 4..9, WRITE, 0);
        refused(outcome, ReturnType::INVALID_PARAMETER, "8 bytes");

        let first = window.bind(&a.endpoint, &mut a.events, 2..4, WRITE, 1)?;
        let event = a.next()?;
        assert_eq!(event.number(), EventNumber::RMR_BIND_COMPLETION_EVENT);
        assert_eq!(event.into_completion()?.cookie(), 1);
        assert_eq!((window.remote(), first.len), (Some(first), 2));
        assert_eq!(write(&rig, &a.zone, first)?, Status::SUCCESS);

        let second = window.bind(&a.endpoint, &mut a.events, 6..8, WRITE, 2)?;
        a.done(2)?;
        assert_eq!(write(&rig, &a.zone, first)?, Status::ERR_REMOTE_ACCESS);
        assert_eq!(write(&rig, &a.zone, second)?, Status::SUCCESS);

        window.unbind(&a.endpoint, &mut a.events, 3)?;
        a.done(3)?;
        assert_eq!(write(&rig, &a.zone, second.slice(1..)?)?, Status::ERR_REMOTE_ACCESS);
        assert_eq!((window.remote(), contents(&region)?), (None, b"ab!def!h".into()));
    }
    let outcome = foreign.create_window()?.bind(&a.endpoint, &mut a.events, 0..1, READ, 0);
    refused(outcome, ReturnType::PROTECTION_VIOLATION, "another zone");
    Ok(())
}

#[test]
fn a_bind_keeps_its_place_among_sends_and_a_drop_closes_the_window() -> Result<()> {
    let rig = Rig::new()?;
    let (mut a, mut b) = rig.pair()?;
    let region = a.zone.expose(a.buffer(b"abcd")?, Privileges::empty())?;
    let mut window = region.create_window()?;
    // Soft-RoCE repeats a bind if a send before it is retried, so there the send goes through first.
    let is_rxe = rig.fabric.is_none();
    a.send(b"before", 1)?;
    if is_rxe {
        b.expect([1, 3])?;
        a.events.wait_for(1, PATIENCE)?;
    }
    let remote = window.bind(&a.endpoint, &mut a.events, 1..3, Privileges::all(), 2)?;
    a.send(&remote.to_bytes(), 3)?;
    if !is_rxe {
        is_quiet(&mut a.events);
        b.expect([1, 3])?;
    }
    (1..=3).try_for_each(|cookie| a.done(cookie).map(drop))?;

    b.done(1)?;
    let remote = RemoteBuffer::from_bytes(&b.done(3)?)?;
    b.post(Transfer::read(b.zone.allocate(2)?, remote), 4)?;
    assert_eq!(&b.done(4)?[..], b"bc");
    let region = region.free().unwrap_err().into_inner();
    drop(window);
    assert_eq!(write(&rig, &a.zone, remote)?, Status::ERR_REMOTE_ACCESS);
    assert_eq!(&region.free()?[..], b"abcd");
    Ok(())
}
