//! The defaults of ids that are driven step by step, and of links for one's own queue pairs.

use ibkit::cm::link::{Resolved, Service};
use ibkit::cm::{EventKind, Id, Params, PortSpace};
use ibkit::verbs;

use super::*;

fn queues(id: &Id) -> Result<verbs::Connection> {
    id.pd()?.create_connection(&id.qp_options()?)
}

fn carry(from: &mut verbs::Connection, to: &mut verbs::Connection) -> Result<()> {
    to.recv.post(to.pd().buffer(2)?)?;
    from.send.post(from.pd().register(b"hi".into())?)?;
    assert_eq!(&to.recv.wait(PATIENCE)?.finish()?[..], b"hi");
    Ok(())
}

#[test]
fn ids_get_a_short_rnr_timer_and_agree_on_many_reads() -> Result<()> {
    let manager = manager()?;
    for (asked, agreed) in [(None, 16), (Some(4), 4)] {
        let (listener, client) =
            (manager.create_id(PortSpace::TCP)?, manager.create_id(PortSpace::TCP)?);
        listener.bind(any_port().parse::<std::net::SocketAddr>().unwrap())?;
        listener.listen(1)?;
        client.resolve_address(None, listener.route()?.source.unwrap(), Duration::from_secs(2))?;
        client.complete(PATIENCE)?;
        client.resolve_route(PATIENCE)?;
        client.complete(PATIENCE)?;
        let mut near = queues(&client)?;
        let mut params = Params::new(near.number());
        if let Some(depth) = asked {
            (params.initiator_depth, params.responder_resources) = (depth, depth);
        }
        client.connect(&params)?;

        let server = listener.complete(PATIENCE)?.take_request().unwrap();
        let mut far = queues(&server)?;
        server.ready(&far)?;
        server.accept(&Params::new(far.number()))?;
        let answer = client.complete(PATIENCE)?;
        let granted = answer.params();
        assert_eq!((granted.initiator_depth, granted.responder_resources), (agreed, agreed));
        if answer.kind() == EventKind::CONNECT_RESPONSE {
            client.ready(&near)?;
            client.establish()?;
            for status in [near.query()?, far.query()?] {
                assert_eq!((status.rnr_timer, status.initiator_depth), (12, agreed));
            }
        }
        assert_eq!(server.complete(PATIENCE)?.kind(), EventKind::ESTABLISHED);
        fails(near.recv.post(far.pd().buffer(1)?), ErrorKind::InvalidInput, "domain");
        carry(&mut near, &mut far)?;
    }
    Ok(())
}

#[test]
fn a_link_joins_the_callers_queue_pairs_with_unequal_read_depths() -> Result<()> {
    let (manager, options) = (manager()?, Options::new());
    let mut service =
        Service::bind(&manager, any_port().parse::<ibkit::cm::Address>().unwrap(), &options)?;
    let peer = Resolved::wait(&manager, service.local_addr(), &options)?;
    let mut near = peer.context().create_pd()?.create_connection(&peer.qp_options()?)?;
    let mut params = Params::new(near.number());
    (params.initiator_depth, params.responder_resources) = (8, 2);
    let asking = peer.connect(near.shared_control(), &params)?;

    let request = service.wait(PATIENCE)?;
    let mut far = request.context().create_pd()?.create_connection(&request.qp_options()?)?;
    let accepting = request.accept(far.shared_control(), &Params::new(far.number()))?;
    let (client, server) = (asking.wait()?, accepting.wait()?);
    let is_iwarp = far.pd().context().device().is_iwarp();
    assert_eq!((client.read_depth(), server.read_depth()), (8, if is_iwarp { 8 } else { 2 }));
    carry(&mut near, &mut far)?;

    far.recv.post(far.pd().buffer(1)?)?;
    drop(client);
    assert_eq!(far.recv.wait(PATIENCE)?.status(), ibkit::WcStatus::WR_FLUSH_ERR);
    Ok(())
}
