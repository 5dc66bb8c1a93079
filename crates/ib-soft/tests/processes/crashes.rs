//! SIGKILL in the middle of a transfer.

use std::thread::sleep;
use std::time::Duration;

use ib_soft::Fabric;
use ib_verbs::{
    Completion, Connection, ProtectionDomain, QpOptions, Receive, RemoteBuffer, Request, WcStatus,
};

use crate::contention::{Sink, numbered_sender};
use crate::rig::*;

const LEN: usize = 512 << 10;
const DEPTH: u64 = 8;

/// A budget of 4.096 µs × 2¹⁷ × 8, or 4.3 s.
fn options() -> QpOptions {
    QpOptions::rc().ack_timeout(10).retries(7)
}
/// Those retries take 34 ms. The rest is for a busy machine.
const BUDGET: Duration = Duration::from_secs(4);

/// Posts each buffer again as it comes back, as a send, a write or a read in turn, until `done`.
/// It stops at the first completion that it cannot post again, and returns that one's tag and status.
fn stream(
    connection: &mut Connection,
    target: RemoteBuffer,
    done: impl Fn() -> bool,
) -> Outcome<Option<(u64, WcStatus)>> {
    for turn in (0u64..).take_while(|_| !done()) {
        let Some(completion) =
            (if turn % 2 == 0 { connection.recv.poll()? } else { connection.send.poll()? })
        else {
            std::thread::yield_now();
            continue;
        };
        let (tag, status) = (completion.tag(), completion.status());
        let posted = completion.finish().is_ok_and(|buffer| match turn % 6 {
            1 => connection.send.post(Request::send(buffer).tag(tag)).is_ok(),
            3 => connection.send.post(Request::write(buffer, target).tag(tag)).is_ok(),
            5 => connection.send.post(Request::read(buffer, target).tag(tag)).is_ok(),
            _ => connection.recv.post(Receive::new(buffer).tag(tag)).is_ok(),
        });
        if !posted {
            return Ok(Some((tag, status)));
        }
    }
    Ok(None)
}

/// One end of a connection with receives posted, and `requests` writes under way.
fn start(
    link: &mut Link,
    pd: &ProtectionDomain,
    memory: Memory,
    requests: u64,
) -> Outcome<(Connection, ib_verbs::RemoteWritable, RemoteBuffer)> {
    let mut connection = link.connection(pd, &options())?;
    let window = memory.buffer(pd, LEN)?.expose_writable()?;
    for tag in 0..DEPTH {
        connection.recv.post(Receive::new(memory.buffer(pd, LEN)?).tag(tag))?;
    }
    link.say(window.remote())?;
    let target = link.hear()?;
    for tag in DEPTH..DEPTH + requests {
        connection.send.post(Request::write(memory.buffer(pd, LEN)?, target).tag(tag))?;
    }
    Ok((connection, window, target))
}

#[derive(Clone, Copy, PartialEq)]
enum Victim {
    Requester,
    Target,
    /// It starts the fabric, and is requester and target at once.
    Founder,
}

fn survive(victim: Victim, memory: Memory, round: u64) -> Outcome {
    let requests = |idle| if victim == idle { 0 } else { DEPTH };
    let mut doomed = Peer::fork(|link| {
        if victim != Victim::Founder {
            link.pause()?;
        }
        let pd = open()?;
        link.say("joined")?;
        let (mut connection, _window, target) = start(link, &pd, memory, requests(Victim::Target))?;
        link.say("streaming")?;
        panic!("{:?}", stream(&mut connection, target, || false)?)
    })?;
    if victim == Victim::Founder {
        doomed.pause()?;
    }
    let pd = open()?;
    if victim != Victim::Founder {
        doomed.meet()?;
    }
    let sends = requests(Victim::Requester);
    let (mut connection, window, target) = start(&mut doomed, &pd, memory, sends)?;
    doomed.pause()?;

    // The kill comes from another thread, so that it can land while this one is in a transfer.
    let pid = doomed.pid();
    let killer = std::thread::spawn(move || {
        sleep(Duration::from_micros(3000 + 700 * round));
        nix::sys::signal::kill(pid, nix::sys::signal::Signal::SIGKILL)
    });
    let mut ended = Vec::new();
    within(BUDGET, "learning of the death", || -> Outcome {
        ended.extend(stream(&mut connection, target, || sends == 0 && killer.is_finished())?);
        killer.join().unwrap()?;
        doomed.kill()?;
        if sends == 0 {
            // As on hardware, a side that only receives learns of the death when it next sends.
            connection.send.post(Request::send(pd.buffer(8)?).tag(DEPTH))?;
        }
        let mut note = |completion: Completion| ended.push((completion.tag(), completion.status()));
        while connection.send.cq().outstanding() > 0 {
            note(connection.send.wait(PATIENCE)?);
        }
        while connection.recv.cq().outstanding() > 0 {
            note(connection.recv.wait(PATIENCE)?);
        }
        Ok(())
    })?;
    ended.sort_unstable_by_key(|(tag, _)| *tag);
    assert!(
        ended.iter().map(|(tag, _)| *tag).eq(0..DEPTH + sends.max(1)),
        "each comes back once: {ended:?}"
    );
    let causes = ended.iter().map(|(_, status)| *status);
    let causes =
        causes.filter(|status| !matches!(*status, WcStatus::SUCCESS | WcStatus::WR_FLUSH_ERR));
    assert_eq!(causes.collect::<Vec<_>>(), [WcStatus::RETRY_EXC_ERR]);
    window.revoke()?;

    let mut newcomer = Peer::fork(|link| {
        let pd = open()?;
        Ok(finish(&mut link.connection(&pd, &options())?, pd.register(b"again".to_vec())?)
            .map(drop)?)
    })?;
    let mut connection = newcomer.connection(&pd, &options())?;
    connection.recv.post(pd.buffer(8)?)?;
    assert_eq!(&connection.recv.wait(PATIENCE)?.finish()?[..], b"again");
    newcomer.join()
}

fn survive_often(victim: Victim) -> Outcome {
    for round in 0..18 {
        if round == 12 {
            refuse_process_vm()?;
        }
        survive(victim, if round < 6 { Memory::Device } else { Memory::Heap }, round % 6)?;
        assert_eq!((fabric_socket()?, fabric_bytes()?), (None, None), "the fabric has ended");
    }
    Ok(())
}

#[test]
fn a_requester_is_killed() {
    isolated(|| survive_often(Victim::Requester));
}

#[test]
fn a_target_is_killed() {
    isolated(|| survive_often(Victim::Target));
}

#[test]
fn the_fabrics_first_process_is_killed() {
    isolated(|| survive_often(Victim::Founder));
}

/// Small messages keep a sender inside the SRQ's and the CQ's locks for much of its time.
fn kill_senders(memory: Memory, rounds: u32) -> Outcome {
    let mut sink = Sink::new(&open()?, memory, 64)?;
    let options = QpOptions::rc();
    let mut steady = numbered_sender(0, 64, u64::MAX)?;
    let steady_qp = sink.srq.create_qp(&options, &mut sink.cq)?;
    steady.connect(&steady_qp)?;
    for round in 1..=rounds {
        let mut doomed = numbered_sender(round, 64, u64::MAX)?;
        let qp = sink.srq.create_qp(&options, &mut sink.cq)?;
        doomed.connect(&qp)?;
        for _ in 0..1 + round % 23 {
            while sink.take()? != round {}
        }
        doomed.kill()?;
        while sink.take()? != 0 {}
    }
    steady.kill()?;
    drop(steady_qp);

    // A receive that a dying sender had lost or doubled would show as a flush too many or too few.
    let Sink { mut cq, srq, .. } = sink;
    drop(srq);
    assert_eq!(cq.poll_batch(usize::MAX, drop)?, Sink::DEPTH as usize);
    Ok(())
}

#[test]
fn senders_killed_inside_a_shared_queue_leave_it_whole() {
    isolated(|| kill_senders(Memory::Device, 150));
}

#[test]
fn senders_killed_with_an_errand_out_leave_the_queue_whole() {
    isolated(|| refuse_process_vm().and_then(|()| kill_senders(Memory::Heap, 50)));
}

fn hoarder() -> Outcome<Peer> {
    Peer::fork(|link| {
        let pd = open()?;
        let mut hoard = pd.buffer(64 << 20)?;
        hoard.fill(1);
        let _connection = link.connection(&pd, &options())?;
        link.pause()
    })
}

#[test]
fn a_dead_process_s_memory_is_freed_by_whoever_notices() {
    isolated(|| {
        let pd = open()?;
        let mut peer = hoarder()?;
        let mut connection = peer.connection(&pd, &options())?;
        assert!(fabric_bytes()? > Some(64 << 20));
        peer.kill()?;
        finish(&mut connection, pd.buffer(8)?).unwrap_err();
        assert!(fabric_bytes()? < Some(1 << 20));
        Ok(())
    });
}

#[test]
fn nothing_is_left_when_every_process_has_been_killed() {
    isolated(|| {
        let files = || -> Outcome<usize> { Ok(std::fs::read_dir("/proc/self/fd")?.count()) };
        let before = files()?;
        let (mut first, mut second) = (hoarder()?, hoarder()?);
        let addresses: [String; 2] = [first.hear()?, second.hear()?];
        assert_ne!(addresses[0], addresses[1]);
        assert!(fabric_socket()?.is_some());
        first.kill()?;
        assert!(fabric_socket()?.is_some(), "the second process keeps the fabric");
        second.kill()?;
        assert_eq!(fabric_socket()?, None);

        // The name now leads to a new, empty file, and leaving gives back everything that joining took.
        let fabric = Fabric::current()?;
        assert!(fabric_bytes()?.is_some_and(|bytes| bytes < 1 << 20));
        drop(fabric);
        assert_eq!((fabric_socket()?, files()?), (None, before));
        assert!(!std::fs::read_to_string("/proc/self/maps")?.contains("ibkit-fabric"));
        Ok(())
    });
}
