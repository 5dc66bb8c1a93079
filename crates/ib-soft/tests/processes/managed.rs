//! The connection manager, where it must keep the order and the answers of the kernel's.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use ib_cm::abi::{PortSpace, RejectReason, SidrStatus};
use ib_cm::{EventKind, Id, Params};
use ib_soft::{Fabric, Faults};
use ib_types::Qpn;
use ib_verbs::{Connection, QpOptions, WcStatus};

use crate::rig::*;

pub(crate) const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7471);

/// The kind and the status of the next event on the id's channel.
pub(crate) fn next(id: &Id) -> Outcome<(EventKind, i32)> {
    let event = id.channel().next_event(PATIENCE)?.ok_or("no event came")?;
    Ok((event.kind(), event.status()))
}

/// An id that is ready to connect to [`ADDRESS`].
pub(crate) fn routed(fabric: &Fabric, space: PortSpace) -> Outcome<Id> {
    let id = fabric.manager().create_id(space)?;
    id.resolve_address(None, ADDRESS, PATIENCE)?;
    id.complete(PATIENCE)?;
    id.resolve_route(PATIENCE)?;
    id.complete(PATIENCE)?;
    Ok(id)
}

/// One end of a connection to the process at the other end of the link.
fn connected(link: &mut Link, listens: bool) -> Outcome<(Id, Connection)> {
    let fabric = Fabric::current()?;
    let qp = open()?.create_connection(&QpOptions::rc())?;
    let params = Params::new(qp.number());
    let id = if listens {
        let listener = fabric.manager().create_id(PortSpace::TCP)?;
        listener.bind(ADDRESS)?;
        listener.listen(1)?;
        link.meet()?;
        let request = listener.channel().next_event(PATIENCE)?.and_then(|mut it| it.take_request());
        let id = request.ok_or("no request came")?;
        id.ready(&qp)?;
        id.accept(&params)?;
        assert_eq!(next(&id)?, (EventKind::ESTABLISHED, 0));
        id
    } else {
        let id = routed(&fabric, PortSpace::TCP)?;
        link.meet()?;
        id.connect(&params)?;
        assert_eq!(next(&id)?, (EventKind::CONNECT_RESPONSE, 0));
        id.ready(&qp)?;
        id.establish()?;
        id
    };
    link.meet().map(|()| (id, qp))
}

/// On hardware the dead peer's kernel disconnects long before the retries run out.
#[test]
fn a_peers_death_is_reported_before_a_request_to_it_fails() {
    isolated(|| {
        for listens in [false, true] {
            let mut peer =
                Peer::fork(|link| connected(link, !listens).and_then(|_it| link.pause()))?;
            let (id, mut qp) = connected(&mut peer, listens)?;
            peer.kill()?;
            qp.send.post(qp.pd().buffer(8)?)?;
            assert_eq!(next(&id)?, (EventKind::DISCONNECTED, 0));
            id.shut_down(&qp)?;
            assert_eq!(qp.send.wait(PATIENCE)?.status(), WcStatus::WR_FLUSH_ERR);
        }
        Ok(())
    });
}

#[test]
fn a_lookup_that_nobody_serves_is_answered_at_once_and_is_not_counted() {
    isolated(|| {
        let mut peer = Peer::fork(|link| connected(link, true).and_then(|_it| link.pause()))?;
        let (_connection, fabric) = (connected(&mut peer, false)?, Fabric::current()?);
        fabric.set_faults(&Faults::new().reject_connection(1))?;
        let answer = |space| -> Outcome<_> {
            let id = routed(&fabric, space)?;
            id.connect(&Params::new(Qpn::new(1)))?;
            let event = id.channel().next_event(Duration::ZERO)?.ok_or("it has to wait")?;
            Ok((event.kind(), event.status()))
        };
        let (unsupported, refused) = (SidrStatus::UNSUPPORTED, RejectReason::CONSUMER_DEFINED);
        assert_eq!(answer(PortSpace::UDP)?, (EventKind::UNREACHABLE, unsupported.0.into()));
        assert_eq!(answer(PortSpace::TCP)?, (EventKind::REJECTED, refused.0.into()));
        Ok(())
    });
}
