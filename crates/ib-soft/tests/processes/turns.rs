//! The scheduler's delays do not show: whoever is runnable gets a turn before the device gives up.

use std::os::fd::AsFd;
use std::sync::Barrier;
use std::time::Duration;
use std::{hint, thread};

use ib_cm::abi::{CreateId, DestroyId, EventResp, GetEvent, PortSpace, ResolveIp};
use ib_cm::codec::{Command, MAX_COMMAND_LEN};
use ib_cm::{Channel, EventKind, Params};
use ib_soft::{Fabric, Model};
use ib_types::Qpn;
use ib_verbs::{QpOptions, Request, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, clone};
use nix::sys::resource::{UsageWho, getrusage};
use nix::time::ClockId;
use zerocopy::FromBytes;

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

/// A channel of events, by its commands.
struct Commands(Box<dyn Channel>);

impl Commands {
    fn open() -> Outcome<Self> {
        Ok(Self(Fabric::current()?.cm_channel()?))
    }

    /// `command` gets the address for its response, which must fit a `T`.
    fn ask<T: Default + FromBytes>(&self, command: impl FnOnce(u64) -> Command) -> Result<T> {
        let mut response = T::default();
        let command = command((&raw mut response).expose_provenance() as u64);
        assert!(command.response_len() <= size_of::<T>());
        // SAFETY: the response has the room, may hold any bytes, and outlives the call. No command
        // here has another address.
        unsafe { self.0.command(command.encode(&mut [0; MAX_COMMAND_LEN])) }.map(|()| response)
    }

    /// A new id, with an event for it.
    fn resolved(&self) -> Result<u32> {
        let new = CreateId { uid: 1, ps: PortSpace::TCP, ..Default::default() };
        let id = self.ask(|response| Command::CreateId(CreateId { response, ..new }))?;
        let resolve = ResolveIp { id, dst_addr: ADDRESS.into(), ..Default::default() };
        self.ask(|_| Command::ResolveIp(resolve)).map(|()| id)
    }

    fn destroy(&self, id: u32) -> Result<u32> {
        self.ask(|response| Command::DestroyId(DestroyId { id, response, reserved: 0 }))
    }

    fn read(&self) -> Result<EventKind> {
        let event: EventResp = self.ask(|response| Command::GetEvent(GetEvent { response }))?;
        Ok(event.event)
    }
}

/// `rping` has a thread that polls and then blocks in its read, while another destroys the id.
/// Here `delay` comes between the poll and the read, and the reader has had `earlier` events.
fn reads_before_the_destruction(earlier: usize, delay: impl FnOnce() + Send) -> Outcome {
    let (channel, met) = (Commands::open()?, Barrier::new(2));
    (0..earlier).try_for_each(|_| channel.resolved().map(drop))?;
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            (0..earlier).for_each(|_| _ = channel.read().unwrap());
            met.wait();
            poll(&mut [PollFd::new(channel.0.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)
                .unwrap();
            delay();
            channel.read()
        });
        met.wait();
        channel.destroy(channel.resolved()?)?;
        assert_eq!(reader.join().unwrap()?, EventKind::ADDR_RESOLVED);
        Ok(())
    })
}

#[test]
fn a_thread_that_an_event_has_woken_reads_it_before_its_id_is_destroyed() {
    isolated(|| reads_before_the_destruction(0, work));
}

#[test]
fn a_reader_keeps_its_turn_through_a_short_sleep() {
    let nap = || thread::sleep(Duration::from_millis(2));
    // A virtual machine's timer can be late by more than a turn.
    let attempt = || reads_before_the_destruction(1, nap);
    isolated(|| attempt().or_else(|_| attempt()).or_else(|_| attempt()));
}

/// For most of a second the thread wants a processor and gets none, as when the machine is busy or
/// a page is on the disk: the kernel holds it until its child has ended. The child is not reaped,
/// since that could be a sleep, which ends a turn.
fn be_held_up() {
    let mut stack = vec![0; 1 << 16];
    let sleep = || {
        thread::sleep(Duration::from_millis(700));
        0
    };
    // SAFETY: the child has a copy of the memory, and only sleeps, for which the stack is ample.
    unsafe { clone(Box::new(sleep), &mut stack, CloneFlags::CLONE_VFORK, None) }.unwrap();
}

#[test]
fn waiting_for_a_thread_does_not_use_up_its_turn() {
    isolated(|| reads_before_the_destruction(0, be_held_up));
}

#[test]
fn a_busy_thread_does_not_use_up_the_readers_turn() {
    isolated(|| {
        thread::spawn(|| {
            loop {
                work();
            }
        });
        reads_before_the_destruction(1, be_held_up)
    });
}

/// A wait shows as sleeps of the thread that destroys, whatever the machine's load.
#[test]
fn a_reader_that_no_event_has_woken_is_not_waited_for() {
    let sleeps = || getrusage(UsageWho::RUSAGE_THREAD).unwrap().voluntary_context_switches();
    isolated(|| {
        let (channel, met) = (Commands::open()?, Barrier::new(2));
        let sleeps_in_destroying = || -> Result<_> {
            let (id, before) = (channel.resolved()?, sleeps());
            channel.destroy(id).map(|_| sleeps() - before)
        };
        let on_own_channel = || channel.resolved().and_then(|_| channel.read());
        let with_reader_asleep = || {
            thread::scope(|scope| {
                scope.spawn(|| (on_own_channel().unwrap(), met.wait(), met.wait()));
                met.wait();
                thread::sleep(Duration::from_millis(10));
                (sleeps_in_destroying(), met.wait()).0
            })
        };
        let as_the_reader = || on_own_channel().and_then(|_| sleeps_in_destroying());
        // Another thread may be on its way to sleep, so one attempt that does not wait is enough.
        for attempt in [&with_reader_asleep as &dyn Fn() -> _, &as_the_reader] {
            assert!((0..100).any(|_| attempt().unwrap() == 0));
        }
        Ok(())
    });
}
