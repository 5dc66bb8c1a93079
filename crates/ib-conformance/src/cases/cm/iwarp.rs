//! The cases that go otherwise on iWARP, whose connections are TCP's.

use nix::errno::Errno::{ECONNREFUSED, ECONNRESET};

use crate::cases::prelude::*;

/// The refusal comes from the call or as an event.
pub(super) fn nobody_listens(t: &Test) -> Outcome {
    let rig = Rig::new(t)?;
    let (_reserved, address) = rig.bound(TCP)?;
    let client = rig.client(TCP, address)?;
    match client.connect(&[]) {
        Ok(()) => carries(&rejected(&client.id)?, 0, 0),
        connected => refused("connecting", connected, ECONNREFUSED),
    }
}

/// Private data keeps its length in each direction.
pub(super) fn reject_data(t: &Test) -> Outcome {
    [10, 148].into_iter().try_for_each(|len| {
        let (client, server, _) = Rig::new(t)?.asked(TCP, &[])?;
        server.reject(&data(len))?;
        carries(&rejected(&client.id)?, len, len)
    })
}

pub(super) fn connect_data(t: &Test) -> Outcome {
    [10, 56].into_iter().try_for_each(|len| {
        let (client, server, request) = Rig::new(t)?.asked(TCP, &data(len))?;
        drop(server);
        rejected(&client.id)?;
        carries(&request, len, len)
    })
}

pub(super) fn accept_data(t: &Test) -> Outcome {
    [10, 196].into_iter().try_for_each(|len| {
        let (client, server, _) = Rig::new(t)?.asked(TCP, &[])?;
        let _server = Side::accept(server, &data(len))?;
        carries(&client.confirm()?, len, len)
    })
}

pub(super) fn parameters(t: &Test) -> Outcome {
    let rig = Rig::new(t)?;
    let (listener, address) = rig.listener(TCP)?;
    let client = rig.client(TCP, address)?;
    let mut asked = client.params();
    (asked.responder_resources, asked.initiator_depth) = (2, 4);
    client.id.connect(&asked)?;

    let (server, request) = rig.request(&listener)?;
    let server = Side::accept(server, &[])?;
    client.confirm()?;
    established(&server.id)?;
    // Drivers differ on whose view the request gives.
    let mut depths = [request.params().responder_resources, request.params().initiator_depth];
    depths.sort_unstable();
    same("the depths", depths, [2, 4])?;
    same("the client's address", server.id.route()?.destination, client.id.route()?.source)?;
    same("the states", [client.state()?, server.state()?], [RTS; 2])
}

/// It needs no answer, and flushes both queue pairs.
pub(super) fn disconnect(t: &Test) -> Outcome {
    let (mut client, mut server) = Rig::new(t)?.connected()?;
    for side in [&mut client, &mut server] {
        side.qp.recv.post(side.qp.pd().buffer(8)?)?;
    }
    client.id.disconnect()?;
    for side in [&mut client, &mut server] {
        next(&side.id, Cm::DISCONNECTED, 0)?;
        same("the receive's end", side.qp.recv.wait(PATIENCE)?.status(), FLUSH)?;
    }
    gives("disconnecting twice", client.id.disconnect(), None)
}

/// Waits for the event by which a server refuses. Drivers give either errno.
#[track_caller]
pub(super) fn rejected(id: &Id) -> Outcome<Event> {
    let event = id.channel().next_event(PATIENCE)?;
    let seen = event.as_ref().map(|it| (it.kind(), Errno::from_raw(-it.status())));
    match (event, seen) {
        (Some(event), Some((Cm::REJECTED, ECONNREFUSED | ECONNRESET))) => Ok(event),
        _ => Err(Stop::mismatch("the event", "REJECTED", format!("{seen:?}"))),
    }
}
