//! The connection manager, with both ends on this machine.

mod datagrams;
mod iwarp;
mod raw_id;

use std::io::{Read as _, Write as _};
use std::net::Ipv4Addr;
use std::os::fd::AsFd;

use nix::errno::Errno::{EADDRINUSE, EADDRNOTAVAIL, EAGAIN, ETIMEDOUT};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, raise};

use self::raw_id::RawId;
use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    ("cm/nobody-listens", |t| by_transport(t, nobody_listens, iwarp::nobody_listens)),
    ("cm/reject-data", |t| by_transport(t, reject_data, iwarp::reject_data)),
    ("cm/connect-data", |t| by_transport(t, |t| request_data(t, TCP, 10, 56), iwarp::connect_data)),
    ("cm/accept-data", |t| by_transport(t, accept_data, iwarp::accept_data)),
    ("cm/parameters", |t| by_transport(t, parameters, iwarp::parameters)),
    ("cm/options", |t| {
        let rig = Rig::new(t)?;
        let (first, second) = (rig.id(TCP)?, rig.id(TCP)?);
        first.set_reuse_address(true)?;
        second.set_reuse_address(true)?;
        first.bind(SocketAddr::new(rig.ip, 0))?;
        second.bind(SocketAddr::new(rig.ip, port_of(&first)?))?;
        refused("listening on a shared port", first.listen(0), in_use(&rig))?;

        let mut listener = rig.manager.listen((rig.ip, 0), &Options::new().ack_timeout(21))?;
        let (address, options) = (listener.local_addr(), Options::new().ack_timeout(20).tos(32));
        let (client, server) = thread::scope(|scope| {
            let client = scope.spawn(|| rig.manager.connect(address, &options));
            let server = listener.accept_within(PATIENCE);
            (client.join().expect("connecting does not panic"), server)
        });
        let (client, server) = (client?, server?);
        if t.is_iwarp() {
            // TCP has timers of its own, and there is no path.
            return same("the path", client.route().path, None);
        }
        let timeouts =
            (client.control().query()?.ack_timeout, server.control().query()?.ack_timeout);
        t.same_unless(TimersAreAdjusted, "the ACK timeouts", timeouts, (20, 21))?;
        if t.port.needs_global_route {
            same("the traffic class", client.route().path.map(|it| it.traffic_class), Some(32))?;
        }
        Ok(())
    }),
    ("cm/disconnect", |t| by_transport(t, disconnect, iwarp::disconnect)),
    // Without an answer it hears when the retries run out: after 102 s on Linux 6.1, and 78 s on
    // 6.12.
    ("cm/disconnect-ignored", |t| {
        let rig = Rig::new(t)?;
        needs(!t.is_iwarp(), "on iWARP a disconnection needs no answer")?;
        needs(t.subject.slow, "it takes up to 2 minutes; add --slow, or `Suite::slow`")?;
        let (client, server) = rig.connected()?;
        client.id.disconnect()?;
        next(&server.id, Cm::DISCONNECTED, 0)?;
        let within = |seconds| {
            let event = client.id.channel().next_event(Duration::from_secs(seconds))?;
            Outcome::Ok(event.map(|it| (it.kind(), it.status())))
        };
        same("the event in the first 45 s", within(45)?, None)?;
        same("the event", within(180)?, Some((Cm::DISCONNECTED, -(ETIMEDOUT as i32))))?;
        same("the server's state", server.state()?, RTS)
    }),
    // The survivor's queue pair flushes nothing until it is shut down, but on iWARP.
    ("cm/peer-killed", |t| {
        let (alone, rig) = (t.own_process()?, Rig::new(t)?);
        let (listener, address) = rig.listener(TCP)?;
        // siw leaves a message unread if it arrives before the accepting call has returned.
        let (mut accepted, mut tell) = std::io::pipe()?;
        let child = alone.fork(|| -> Outcome {
            let mut client = rig.afresh(t)?.client(TCP, address)?;
            client.qp.recv.post(client.qp.pd().buffer(8)?)?;
            client.connect(&[])?;
            client.confirm()?;
            accepted.read_exact(&mut [0])?;
            client.qp.send.post(client.qp.pd().buffer(8)?)?;
            client.qp.recv.wait(PATIENCE)?.finish()?;
            Ok(raise(Signal::SIGKILL)?)
        })?;
        let mut server = Side::new(rig.request(&listener)?.0)?;
        for _ in 0..2 {
            server.qp.recv.post(server.qp.pd().buffer(8)?)?;
        }
        rig::accept(&server.id, &server.qp, &[])?;
        established(&server.id)?;
        tell.write_all(&[0])?;
        server.qp.recv.wait(PATIENCE)?.finish()?;
        server.qp.send.post(server.qp.pd().buffer(8)?)?;
        let killed = Stop::Failed("it was ended by SIGKILL".into());
        same("the client's end", child.join(PATIENCE), Err(killed))?;

        next(&server.id, Cm::DISCONNECTED, 0)?;
        // The client may die before its device acknowledges. Then this send fails the queue pair.
        if server.qp.send.wait(PATIENCE)?.status() == SUCCESS && !t.is_iwarp() {
            t.pause();
            same("the state", server.state()?, RTS)?;
            same("the receive's end", server.qp.recv.poll()?.map(|it| it.status()), None)?;
        }
        server.id.shut_down(&server.qp)?;
        same("the receive's end", server.qp.recv.wait(PATIENCE)?.status(), FLUSH)
    }),
    ("cm/request-dropped", |t| {
        let rig = Rig::new(t)?;
        let (client, server, _) = rig.asked(TCP, &[])?;
        let is_rejected = |client: &Side| match t.is_iwarp() {
            true => iwarp::rejected(&client.id),
            false => next(&client.id, Cm::REJECTED, 28),
        };
        drop(server);
        is_rejected(&client)?;

        let (listener, address) = rig.listener(TCP)?;
        let (client, channel) = (rig.client(TCP, address)?, listener.channel().clone());
        client.connect(&[])?;
        let mut readable = [PollFd::new(channel.as_fd(), PollFlags::POLLIN)];
        same("the readable channels", poll(&mut readable, PollTimeout::try_from(PATIENCE)?)?, 1)?;
        drop(listener);
        is_rejected(&client)?;
        same("the unread request", channel.next_event(Duration::ZERO)?.map(|it| it.kind()), None)
    }),
    ("cm/client-gives-up", |t| {
        needs(!t.is_iwarp(), "on iWARP a request cannot be withdrawn")?;
        let (client, server, _) = Rig::new(t)?.asked(TCP, &[])?;
        drop(client);
        let errno = || Ok(server.qp_options().err().and_then(|error| error.errno()));
        eventually("the errno of making a queue pair", Some(EINVAL as i32), errno)?;
        quiet(t, &server)
    }),
    ("cm/bind-twice", |t| {
        let rig = Rig::new(t)?;
        let (first, address) = rig.bound(TCP)?;
        let wildcard = SocketAddr::from((Ipv4Addr::UNSPECIFIED, address.port()));
        for (address, errno) in [(address, in_use(&rig)), (wildcard, EADDRNOTAVAIL)] {
            let bound = rig.id(TCP)?.bind(address);
            same(
                "the kind",
                bound.as_ref().err().map(|it| it.kind()),
                Some(ErrorKind::AddressInUse),
            )?;
            refused(format!("binding {address} again"), bound, errno)?;
        }
        refused("binding the same id again", first.bind(address), EINVAL)?;
        gives("the same port for datagrams", rig.id(UDP)?.bind(address), None)
    }),
    ("cm/other-binds", |t| {
        let rig = Rig::new(t)?;
        // This address is set aside for documentation, and a bind sends nothing.
        let foreign = SocketAddr::from(([203, 0, 113, 77], 0));
        refused("binding another host's address", rig.id(TCP)?.bind(foreign), EADDRNOTAVAIL)?;
        let loopback = rig.id(TCP)?;
        loopback.bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
        same("the device of loopback", loopback.route()?.device, None)?;
        same("whether a port was picked", port_of(&loopback)? != 0, true)
    }),
    ("cm/listen", |t| {
        let unbound = Rig::new(t)?.id(TCP)?;
        unbound.listen(0)?;
        same("whether a port was picked", port_of(&unbound)? != 0, true)?;
        refused("listening twice", unbound.listen(0), EINVAL)
    }),
    ("cm/call-order", |t| {
        let rig = Rig::new(t)?;
        refused("reading an empty channel", RawId::new(&rig, TCP)?.try_event(), EAGAIN)?;
        let (fresh, params) = (rig.id(TCP)?, Params::new(Qpn::new(0x1234)));
        for (what, outcome) in [
            ("disconnecting", fresh.disconnect()),
            ("resolving the route", fresh.resolve_route(PATIENCE)),
            ("connecting", fresh.connect(&params)),
            ("accepting", fresh.accept(&params)),
            ("rejecting", fresh.reject(&[])),
        ] {
            same(what, outcome.as_ref().err().map(|it| it.kind()), Some(ErrorKind::InvalidState))?;
            refused(format!("{what} on a fresh id"), outcome, EINVAL)?;
        }
        Ok(())
    }),
    ("cm/lookup-nobody-listens", datagrams::nobody_listens),
    ("cm/lookup-data", |t| t.needs_datagrams().and_then(|()| request_data(t, UDP, 0, 180))),
    ("cm/lookup-accept", datagrams::accept),
    ("cm/lookup-reject", datagrams::reject),
    ("cm/multicast", datagrams::multicast),
    // The library answers the disconnection, and flushes for a program that only waits to receive.
    ("cm/ready-connection", |t| {
        let rig = Rig::new(t)?;
        let mut listener = rig.manager.listen((rig.ip, 0), &Options::new().receives(3, 16))?;
        let client = rig.client(TCP, listener.local_addr())?;
        client.connect(&[])?;
        let (mut client, mut server) = thread::scope(|scope| {
            let server = scope.spawn(|| listener.accept_within(PATIENCE));
            client.confirm()?;
            Outcome::Ok((client, server.join().expect("accepting does not panic")?))
        })?;
        let message = client.qp.pd().register(data(16))?;
        carry_out(&mut client.qp, message)?;
        client.id.disconnect()?;
        next(&client.id, Cm::DISCONNECTED, 0)?;

        same_bytes("the message", &server.recv.wait(PATIENCE)?.finish()?, &data(16))?;
        for _ in 0..2 {
            same("the status", server.recv.wait(PATIENCE)?.status(), FLUSH)?;
        }
        let end = server.recv.wait(PATIENCE).err().map(|it| it.kind());
        same("the end", end, Some(ErrorKind::Disconnected))
    }),
];

fn by_transport(t: &Test, usual: fn(&Test) -> Outcome, iwarp: fn(&Test) -> Outcome) -> Outcome {
    if t.is_iwarp() { iwarp(t) } else { usual(t) }
}

fn nobody_listens(t: &Test) -> Outcome {
    let rig = Rig::new(t)?;
    let (_reserved, address) = rig.bound(TCP)?;
    let client = rig.client(TCP, address)?;
    client.connect(&[])?;
    carries(&next(&client.id, Cm::REJECTED, 8)?, 0, 148)?;
    refused("connecting again", client.connect(&[]), EINVAL)
}

fn reject_data(t: &Test) -> Outcome {
    let rig = Rig::new(t)?;
    for len in [10, 148] {
        let (server, client) = RawId::server(&rig, TCP)?;
        refused("rejecting with 149 bytes", server.reject(149), EINVAL)?;
        server.reject(len)?;
        carries(&next(&client.id, Cm::REJECTED, 28)?, len, 148)?;
    }
    Ok(())
}

/// The listener always sees all of `limit`, and a shorter try after one byte more still works.
fn request_data(t: &Test, space: PortSpace, short: usize, limit: usize) -> Outcome {
    let rig = Rig::new(t)?;
    let (listener, address) = rig.listener(space)?;
    for len in [short, limit] {
        let client = RawId::client(&rig, space, address)?;
        refused("a request with a byte too many", client.connect(limit + 1), EINVAL)?;
        client.connect(len)?;
        carries(&rig.request(&listener)?.1, len, limit)?;
    }
    Ok(())
}

fn accept_data(t: &Test) -> Outcome {
    let rig = Rig::new(t)?;
    for len in [10, 196] {
        let (client, server, _) = rig.asked(TCP, &[])?;
        let _server = Side::accept(server, &data(len))?;
        carries(&client.confirm()?, len, 196)?;
    }
    let (server, client) = RawId::server(&rig, TCP)?;
    refused("accepting with 197 bytes", server.accept(197), EINVAL)?;
    next(&client.id, Cm::REJECTED, 28).map(drop)
}

fn parameters(t: &Test) -> Outcome {
    let rig = Rig::new(t)?;
    let (listener, address) = rig.listener(TCP)?;
    let client = rig.client(TCP, address)?;
    let mut asked = client.params();
    (asked.responder_resources, asked.initiator_depth) = (2, 3);
    (asked.retries, asked.rnr_retries) = (5, 6);
    client.id.connect(&asked)?;

    let (server, request) = rig.request(&listener)?;
    let seen = request.params();
    same("the depths", (seen.responder_resources, seen.initiator_depth), (3, 2))?;
    same("the retries", (seen.retries, seen.rnr_retries), (5, 6))?;
    same("the client's queue pair", seen.qpn, client.qp.number())?;
    same("the client's address", server.route()?.destination, client.id.route()?.source)?;
    let server = Side::accept(server, &[])?;
    same("the server's state", server.state()?, RTS)?;
    client.confirm()?;
    carries(&next(&server.id, Cm::ESTABLISHED, 0)?, 0, 0)?;

    let qp = client.qp.query()?;
    same("the client's queue pair", (qp.state, qp.peer), (RTS, server.qp.number()))?;
    let timers = (qp.rnr_timer, qp.retries);
    t.same_unless(TimersAreAdjusted, "its RNR timer and retries", timers, (12, 5))?;
    same("its MTU", qp.mtu, t.port.mtu)?;
    let all = t.all_access() - Access::LOCAL_WRITE;
    same("its access", qp.access & all, all)
}

/// The side that disconnects hears of it only when the other has answered.
fn disconnect(t: &Test) -> Outcome {
    let (client, server) = Rig::new(t)?.connected()?;
    client.id.shut_down(&client.qp)?;
    client.id.disconnect()?;
    next(&server.id, Cm::DISCONNECTED, 0)?;
    same("the states", (client.state()?, server.state()?), (ERR, RTS))?;
    quiet(t, &client.id)?;
    server.id.disconnect()?;
    next(&client.id, Cm::DISCONNECTED, 0)?;
    next(&server.id, Cm::TIMEWAIT_EXIT, 0)?;
    gives("disconnecting twice", client.id.disconnect(), None)
}

/// Loopback clashes as the wildcard does.
fn in_use(rig: &Rig) -> Errno {
    if rig.ip.is_loopback() { EADDRNOTAVAIL } else { EADDRINUSE }
}
