//! The scheduler's delays do not show: whoever is runnable gets a turn before the device gives up.

use std::os::fd::AsFd;
use std::sync::Barrier;
use std::time::Duration;
use std::{hint, thread};

use ib_cm::abi::{CreateId, DestroyId, EventResp, GetEvent, PortSpace, ResolveIp};
use ib_cm::codec::{Command, MAX_COMMAND_LEN};
use ib_cm::{EventKind, Params};
use ib_soft::{Fabric, Model};
use ib_types::Qpn;
use ib_verbs::{QpOptions, Request};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::time::ClockId;

use crate::managed::{ADDRESS, next, routed};
use crate::rig::*;

/// Uses a fifth of a turn of processor time.
fn work() {
    let used = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
    let start = used();
    while used() - start < Duration::from_millis(10) {
        hint::spin_loop();
    }
}

#[test]
fn a_request_finds_a_listener_that_was_on_its_way() {
    isolated(|| {
        let mut peer = Peer::fork(|link| {
            let listener = Fabric::current()?.manager().create_id(PortSpace::TCP)?;
            listener.bind(ADDRESS)?;
            link.meet()?;
            work();
            listener.listen(1)?;
            link.say(next(&listener)?.0 == EventKind::CONNECT_REQUEST)
        })?;
        let id = routed(&Fabric::current()?, PortSpace::TCP)?;
        peer.meet()?;
        id.connect(&Params::new(Qpn::new(1)))?;
        assert!(peer.hear::<bool>()?);
        peer.join()
    });
}

#[test]
fn a_process_that_never_listens_has_only_one_turn() {
    isolated(|| {
        let mut peer = Peer::fork(|link| {
            let _member = Fabric::current()?;
            link.meet()?;
            loop {
                work();
            }
        })?;
        let id = routed(&Fabric::current()?, PortSpace::TCP)?;
        peer.meet()?;
        id.connect(&Params::new(Qpn::new(1)))?;
        assert_eq!(next(&id)?.0, EventKind::REJECTED);
        peer.kill()
    });
}

/// The receiver sleeps, and its memory can be reached only through its own thread.
#[test]
fn the_last_sends_arrive_though_their_process_exits_at_once() {
    const LEN: usize = 1 << 20;
    isolated(|| {
        for model in [Model::IPATH, Model::CONNECTX] {
            let open = || Fabric::current()?.with_model(model).device().open()?.create_pd();
            let mut peer = Peer::fork(|link| {
                refuse_process_vm()?;
                let pd = open()?;
                let mut qp = link.connection(&pd, &QpOptions::rc())?;
                let buffers = Vec::from_iter((0..8).map(|seed| pd.register(pattern(seed, LEN))));
                link.meet()?;
                for buffer in buffers {
                    qp.send.post(Request::send(buffer?).unsignalled())?;
                }
                std::process::exit(0)
            })?;
            let pd = open()?;
            let mut qp = peer.connection(&pd, &QpOptions::rc())?;
            (0..8).try_for_each(|_| -> Outcome {
                Ok(qp.recv.post(Memory::Heap.buffer(&pd, LEN)?)?)
            })?;
            peer.meet()?;
            peer.join()?;
            for seed in 0..8 {
                assert!(qp.recv.wait(PATIENCE)?.finish()?[..] == pattern(seed, LEN));
            }
        }
        Ok(())
    });
}

/// `rping` has a thread that polls and then blocks in its read, while another destroys the id.
#[test]
fn a_thread_that_an_event_has_woken_reads_it_before_its_id_is_destroyed() {
    isolated(|| {
        let channel = Fabric::current()?.cm_channel()?;
        // SAFETY: each response below has the room for its command's, and outlives the call.
        let run = |command: Command| unsafe {
            channel.command(command.encode(&mut [0; MAX_COMMAND_LEN]))
        };
        let (mut id, started) = (0u32, Barrier::new(2));
        let response = (&raw mut id).expose_provenance() as u64;
        run(Command::CreateId(CreateId {
            uid: 1,
            response,
            ps: PortSpace::TCP,
            ..Default::default()
        }))?;
        thread::scope(|scope| {
            let reader = scope.spawn(|| {
                let mut event = EventResp::default();
                started.wait();
                poll(&mut [PollFd::new(channel.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)
                    .unwrap();
                work();
                let response = (&raw mut event).expose_provenance() as u64;
                run(Command::GetEvent(GetEvent { response })).map(|()| event.event)
            });
            started.wait();
            run(Command::ResolveIp(ResolveIp {
                id,
                dst_addr: ADDRESS.into(),
                ..Default::default()
            }))?;
            run(Command::DestroyId(DestroyId { id, response, reserved: 0 }))?;
            assert_eq!(reader.join().unwrap()?, EventKind::ADDR_RESOLVED);
            Ok(())
        })
    });
}
