//! Losing one adapter of two, on both models and both links.

use std::time::Duration;

use ib_cm::abi::PortSpace;
use ib_cm::{EventKind, Params};
use ib_soft::{Fabric, Faults, Model, Script, Setup};
use ib_types::{QKey, Qpn};
use ib_verbs::abi::PortState;
use ib_verbs::{Connection, EventType, Grh, ProtectionDomain, QpOptions, Request, WcStatus};

use crate::managed::{ADDRESS, next, routed};
use crate::rig::*;

const UP: PortState = PortState::ACTIVE;
const DOWN: PortState = PortState::DOWN;
const OK: WcStatus = WcStatus::SUCCESS;
const LOST: WcStatus = WcStatus::RETRY_EXC_ERR;

/// Runs `test` on a fresh fabric of each sort, which it gets through `soft0` and `soft1`.
fn on_every_sort(test: impl Fn(&[Fabric; 2]) -> Outcome) {
    isolated(|| {
        for model in [Model::IPATH, Model::CONNECTX] {
            for link in [ib_soft::Link::InfiniBand, ib_soft::Link::Roce] {
                test(&both(&Fabric::private()?.with_model(model.on(link)))?)
                    .map_err(|error| format!("{} on {link}: {error}", model.rings))?;
            }
        }
        Ok(())
    });
}

fn both(fabric: &Fabric) -> Outcome<[Fabric; 2]> {
    Ok(Vec::from_iter(fabric.with_devices(2)?.adapters()).try_into().expect("there are two"))
}

fn open_both([first, second]: &[Fabric; 2]) -> Outcome<[ProtectionDomain; 2]> {
    Ok([first.device().open()?.create_pd()?, second.device().open()?.create_pd()?])
}

fn states([first, second]: &[ProtectionDomain; 2]) -> Outcome<[PortState; 2]> {
    Ok([first.context().port(1)?.state, second.context().port(1)?.state])
}

fn event(pd: &ProtectionDomain, patience: Duration) -> Outcome<Option<EventType>> {
    Ok(pd.context().next_event(patience)?.map(|it| it.kind))
}

/// Its requests soon give up on a port that is down.
fn hasty() -> QpOptions {
    QpOptions::rc().ack_timeout(10).retries(1)
}

fn pair(ends: [&ProtectionDomain; 2], options: &QpOptions) -> Outcome<[Connection; 2]> {
    let [a, b] = [ends[0].create_connection(options)?, ends[1].create_connection(options)?];
    a.connect(&b.address()?)?;
    b.connect(&a.address()?)?;
    Ok([a, b])
}

/// The statuses of `count` writes that are posted together, on a new connection.
fn writes(from: &ProtectionDomain, to: &ProtectionDomain, count: usize) -> Outcome<Vec<WcStatus>> {
    let [mut writer, _target] = pair([from, to], &hasty())?;
    let window = to.buffer(8)?.expose_writable()?;
    let buffers = from.buffers(count, 8)?.into_iter();
    let mut batch = Vec::from_iter(buffers.map(|it| Request::write(it, window.remote())));
    assert_eq!(writer.send.post_batch(&mut batch)?, count);
    (0..count).map(|_| Ok(writer.send.wait(PATIENCE)?.status())).collect()
}

/// Whether writes on `pd`'s adapter take the fast path. Any one may find a lock taken.
fn is_fast(fabric: &Fabric, pd: &ProtectionDomain) -> Outcome<bool> {
    let before = fabric.path_counts()?.fast;
    for _ in 0..10 {
        assert_eq!(writes(pd, pd, 1)?, [OK]);
    }
    Ok(fabric.path_counts()?.fast > before)
}

/// Sends four writes to the other side, which calls [`be_written`]: from `soft0` to each of its
/// devices, and then from `soft1`.
fn write_to_each(link: &mut Link, pds: &[ProtectionDomain; 2]) -> Outcome<Vec<WcStatus>> {
    let mut statuses = Vec::new();
    for pd in [0, 0, 1, 1].map(|index| &pds[index]) {
        let mut connection = link.connection(pd, &hasty())?;
        connection.send.post(Request::write(pd.buffer(8)?, link.hear()?))?;
        statuses.push(connection.send.wait(PATIENCE)?.status());
        link.meet()?;
    }
    Ok(statuses)
}

fn be_written(link: &mut Link, pds: &[ProtectionDomain; 2]) -> Outcome {
    for pd in [0, 1, 0, 1].map(|index| &pds[index]) {
        let (_connection, window) =
            (link.connection(pd, &hasty())?, pd.buffer(8)?.expose_writable()?);
        link.say(window.remote())?;
        link.meet()?;
    }
    Ok(())
}

#[test]
fn one_port_goes_down_for_every_process_and_at_either_end() {
    on_every_sort(|fabrics| {
        for (down, up, expected) in [(1, 0, [OK, LOST, LOST, LOST]), (0, 1, [LOST, LOST, LOST, OK])]
        {
            let told = |pds: &[ProtectionDomain; 2], kind, state| -> Outcome {
                assert_eq!(event(&pds[down], PATIENCE)?, Some(kind));
                assert_eq!(event(&pds[up], Duration::ZERO)?, None);
                assert_eq!([states(pds)?[down], states(pds)?[up]], [state, UP]);
                Ok(())
            };
            let mut peer = Peer::fork(|link| {
                let pds = open_both(fabrics)?;
                link.meet()?;
                told(&pds, EventType::PORT_ERR, DOWN)?;
                be_written(link, &pds)?;
                told(&pds, EventType::PORT_ACTIVE, UP)?;
                be_written(link, &pds)
            })?;
            let pds = open_both(fabrics)?;
            peer.meet()?;
            fabrics[down].set_port_active(false)?;
            told(&pds, EventType::PORT_ERR, DOWN)?;
            assert_eq!(write_to_each(&mut peer, &pds)?, expected);
            assert!(is_fast(&fabrics[up], &pds[up])?);

            fabrics[down].set_port_active(true)?;
            told(&pds, EventType::PORT_ACTIVE, UP)?;
            assert_eq!(write_to_each(&mut peer, &pds)?, [OK; 4]);
            peer.join()?;
        }
        Ok(())
    });
}

#[test]
fn a_request_waits_for_its_responders_port() {
    on_every_sort(|fabrics| {
        let pds = open_both(fabrics)?;
        let [mut sender, mut receiver] = pair(pds.each_ref(), &QpOptions::rc().ack_timeout(22))?;
        receiver.recv.post(pds[1].buffer(8)?)?;
        fabrics[1].set_port_active(false)?;
        sender.send.post(pds[0].register(b"late".to_vec())?)?;
        fabrics[0].settle();
        assert!(sender.send.poll()?.is_none() && receiver.recv.poll()?.is_none());
        fabrics[1].set_port_active(true)?;
        assert_eq!(&receiver.recv.wait(PATIENCE)?.finish()?[..], b"late");
        Ok(())
    });
}

#[test]
fn datagrams_from_or_to_a_port_that_is_down_are_lost() {
    const QKEY: QKey = QKey::new(9);
    on_every_sort(|fabrics| {
        let pds = open_both(fabrics)?;
        for (from, to) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let [mut sender, mut receiver] =
                [from, to].map(|at| pds[at].create_connection(&QpOptions::ud(QKEY)).unwrap());
            let address = receiver.address()?;
            let path = pds[from].context().path_to(1, address.lid, address.gid)?;
            let (ah, number) = (pds[from].create_ah(&path)?, receiver.number());
            receiver.recv.post(pds[to].buffer(64)?)?;
            for (active, text) in [(false, b"down"), (true, b"back")] {
                fabrics[1].set_port_active(active)?;
                let payload = pds[from].register(text.to_vec())?;
                finish(&mut sender, Request::datagram(payload, &ah, number, QKEY))?;
            }
            let first = receiver.recv.wait(PATIENCE)?.finish()?;
            assert_eq!(&first[Grh::LEN..], if (from, to) == (0, 0) { b"down" } else { b"back" });
        }
        Ok(())
    });
}

#[test]
fn the_connection_manager_needs_the_ports_of_both_ids() {
    on_every_sort(|fabrics| {
        let listener = fabrics[1].manager().create_id(PortSpace::TCP)?;
        listener.bind(ADDRESS)?;
        listener.listen(1)?;
        fabrics[1].set_port_active(false)?;

        let stranded = fabrics[1].manager().create_id(PortSpace::TCP)?;
        stranded.resolve_address(None, ADDRESS, PATIENCE)?;
        stranded.complete(PATIENCE)?;
        stranded.resolve_route(PATIENCE)?;
        assert_eq!(next(&stranded)?, (EventKind::ROUTE_ERROR, -libc::ETIMEDOUT));

        // Within a process, a request that can get through has done so when this returns.
        let caller = routed(&fabrics[0], PortSpace::TCP)?;
        caller.connect(&Params::new(Qpn::new(7)))?;
        assert!(listener.channel().next_event(Duration::ZERO)?.is_none());
        fabrics[1].set_port_active(true)?;
        assert_eq!(next(&listener)?.0, EventKind::CONNECT_REQUEST);
        Ok(())
    });
}

#[test]
fn an_adapter_fails_between_two_requests_of_one_post() {
    on_every_sort(|fabrics| {
        let pds = open_both(fabrics)?;
        fabrics[0].set_faults(&Faults::new().fail_adapter(1, 5).fail_adapter(1, 100))?;
        assert_eq!(writes(&pds[0], &pds[0], 2)?, [OK; 2]);
        assert_eq!(states(&pds)?, [UP, UP]);
        assert_eq!(writes(&pds[1], &pds[1], 4)?, [OK, OK, LOST, WcStatus::WR_FLUSH_ERR]);
        assert_eq!(event(&pds[1], PATIENCE)?, Some(EventType::PORT_ERR));
        assert_eq!(event(&pds[0], Duration::ZERO)?, None);
        assert!(is_fast(&fabrics[0], &pds[0])?);

        fabrics[0].set_faults(&Faults::new())?;
        fabrics[1].set_port_active(true)?;
        assert_eq!(states(&pds)?, [UP, DOWN]);
        assert_eq!(writes(&pds[0], &pds[1], 1)?, [LOST]);
        Ok(())
    });
}

#[test]
fn the_other_faults_outlast_an_adapter() {
    on_every_sort(|fabrics| {
        let [pd, _] = open_both(fabrics)?;
        let faults = Faults::new().fail_adapter(1, 1).fail_request(4, WcStatus::LOC_PROT_ERR);
        fabrics[0].set_faults(&faults)?;
        for status in [OK, OK, OK, WcStatus::LOC_PROT_ERR] {
            assert_eq!(writes(&pd, &pd, 1)?, [status]);
        }
        Ok(())
    });
}

#[test]
fn an_adapter_fails_for_its_own_process_alone() {
    on_every_sort(|fabrics| {
        let mut peer = Peer::fork(|link| {
            let pds = open_both(fabrics)?;
            be_written(link, &pds)?;
            assert_eq!(write_to_each(link, &pds)?, [OK, LOST, OK, LOST]);
            assert_eq!((states(&pds)?, event(&pds[1], Duration::ZERO)?), ([UP, UP], None));
            Ok(())
        })?;
        let pds = open_both(fabrics)?;
        fabrics[0].set_faults(&Faults::new().fail_adapter(1, 2))?;
        assert_eq!(write_to_each(&mut peer, &pds)?, [OK, OK, LOST, LOST]);
        be_written(&mut peer, &pds)?;
        peer.join()
    });
}

/// Gives this process a script and a count of devices, before it has looked at its environment.
pub(crate) fn configure(script: &str, devices: &str) {
    for (name, value) in [(Script::VARIABLE, script), (Setup::VARIABLES[2], devices)] {
        // SAFETY: in an isolated test the only other thread is the harness's, which waits.
        unsafe { std::env::set_var(name, value) };
    }
}

#[test]
fn an_adapter_that_the_environment_fails_stays_down_when_the_process_joins_again() {
    isolated(|| {
        configure("adapter-down=soft1:2", "2");
        let pds = open_both(&both(&Fabric::current()?)?)?;
        assert_eq!(writes(&pds[1], &pds[0], 2)?, [OK, LOST]);
        drop(pds);
        assert_eq!(fabric_socket()?, None);
        assert_eq!(ib_soft::devices()[1].open()?.port(1)?.state, DOWN);
        Ok(())
    });
}

#[test]
fn an_adapter_that_is_not_there_cannot_be_failed() {
    isolated(|| {
        configure("adapter-down=soft1:2", "1");
        let parse = |text: &str| text.parse::<Script>();
        assert_eq!(*parse("adapter-down=soft15:9")?.faults(), Faults::new().fail_adapter(15, 9));
        let [fabric, _] = both(&Fabric::private()?)?;
        let set = |index| fabric.set_faults(&Faults::new().fail_adapter(index, 1)).unwrap_err();
        for (error, cause) in [
            (ib_soft::device().open().unwrap_err(), "IBKIT_FAULTS: there is no soft1 to fail"),
            (set(2), "there is no soft2 to fail: it takes 3 devices, and the fabric has 2"),
            (set(16), "below 16"),
            (parse("adapter-down=soft1").unwrap_err(), "expected adapter-down=DEVICE:N"),
            (parse("adapter-down=soft16:1").unwrap_err(), "those are soft0 to soft15"),
            (parse("adapter-down=soft1:2s").unwrap_err(), "expected a number, not \"2s\""),
            (parse("adapter-down=soft1:0").unwrap_err(), "count from 1"),
        ] {
            assert!(error.to_string().contains(cause), "{error}");
        }
        Ok(())
    });
}
