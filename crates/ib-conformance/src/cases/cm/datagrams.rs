//! Looking up a datagram service, and joining a group.

use ib_cm::abi::UDP_QKEY;
use nix::errno::Errno::EADDRNOTAVAIL;

use super::raw_id::RawId;
use crate::cases::prelude::*;

pub(super) fn nobody_listens(t: &Test) -> Outcome {
    t.needs_datagrams()?;
    let rig = Rig::new(t)?;
    let (_reserved, address) = rig.bound(UDP)?;
    let client = rig.client(UDP, address)?;
    client.connect(&[])?;
    carries(&next(&client.id, Cm::UNREACHABLE, 1)?, 0, 136)
}

/// The answer is all that the client needs to send a datagram.
pub(super) fn accept(t: &Test) -> Outcome {
    t.needs_datagrams()?;
    let rig = Rig::new(t)?;
    let (mut client, server, _) = rig.asked(UDP, &[])?;
    let mut server = Side::new(server)?;
    server.id.accept(&server.params().with_data(&data(136)))?;
    let answer = next(&client.id, Cm::ESTABLISHED, 0)?;
    carries(&answer, 136, 136)?;
    let found = answer.destination().map(|it| (it.qpn, it.qkey));
    same("the destination", found, Some((server.qp.number(), UDP_QKEY)))?;
    quiet(t, &server.id)?;
    send_datagram(&mut client, &answer, &mut server)?;

    let (server, client) = RawId::server(&rig, UDP)?;
    refused("answering with 137 bytes", server.accept(137), EINVAL)?;
    next(&client.id, Cm::UNREACHABLE, 2).map(drop)
}

fn send_datagram(from: &mut Side, way: &Event, to: &mut Side) -> Outcome {
    let way = way.destination().ok_or(Stop::Failed("the event has no destination".into()))?;
    let pd = from.qp.pd().clone();
    let handle = pd.create_ah(&way.path)?;
    to.qp.recv.post(to.qp.pd().buffer(Grh::LEN + 8)?)?;
    carry_out(&mut from.qp, Request::datagram(pd.register(data(8))?, &handle, way.qpn, way.qkey))?;
    same_bytes("the datagram", &to.qp.recv.wait(PATIENCE)?.finish()?[Grh::LEN..], &data(8))
}

pub(super) fn reject(t: &Test) -> Outcome {
    t.needs_datagrams()?;
    let (client, server, _) = Rig::new(t)?.asked(UDP, &[])?;
    server.reject(&data(10))?;
    carries(&next(&client.id, Cm::UNREACHABLE, 2)?, 10, 136)
}

/// Joining gives the group's address, and no datagram is sent to it.
pub(super) fn multicast(t: &Test) -> Outcome {
    t.needs_datagrams()?;
    let rig = Rig::new(t)?;
    needs(t.device.max_multicast_groups > 0, "the device has no multicast")?;
    let (mut id, group) = (rig.id(UDP)?, SocketAddr::from(([239, 255, 73, 1], 0)));
    refused("joining without a device", id.join(group, JoinFlag::FULLMEMBER), EINVAL)?;
    id.resolve_address(None, SocketAddr::new(rig.ip, 0), PATIENCE)?;
    next(&id, Cm::ADDR_RESOLVED, 0)?;
    id.join(group, JoinFlag::FULLMEMBER)?;
    let joined = next(&id, Cm::MULTICAST_JOIN, 0)?;
    same("whose event it is", joined.id(), id.key())?;
    let seen = joined
        .destination()
        .map(|it| (it.qpn, it.qkey, it.path.global.is_some_and(|route| route.dgid.is_multicast())));
    same("the group", seen, Some((Qpn::MULTICAST, UDP_QKEY, true)))?;
    id.leave(group)?;
    refused("leaving twice", id.leave(group), EADDRNOTAVAIL)
}
