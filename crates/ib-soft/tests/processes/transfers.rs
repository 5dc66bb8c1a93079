//! Transfers that need no call from the other side.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ib_types::{Gid, Lid, QKey, Qpn};
use ib_verbs::{ErrorKind, Grh, QpOptions, QpState, RemoteBuffer, Request, WcStatus};

use crate::rig::*;

/// Longer than a bounce buffer and than one chunk, and not a whole number of words.
const LEN: usize = (3 << 20) + 5;

fn reach_a_sleeper(memory: Memory) -> Outcome {
    let options = QpOptions::rc().send_sges(2).recv_sges(2);
    let mut target = Peer::fork(|link| {
        let pd = open()?;
        let mut connection = link.connection(&pd, &options)?;
        let (bytes, counter) = (
            memory.buffer(&pd, LEN)?.expose_writable()?,
            memory.buffer(&pd, 8)?.expose_writable()?,
        );
        bytes.write_at(0, &pattern(1, LEN))?;
        counter.atomic(0)?.store(40, SeqCst);
        connection.recv.post(memory.buffer(&pd, 1000)?.chain(memory.buffer(&pd, LEN)?))?;
        link.say(bytes.remote())?;
        link.say(counter.remote())?;

        // Asleep in a read from here on.
        link.pause()?;
        assert!(bytes.revoke()?[..] == pattern(2, LEN));
        assert_eq!(word(&counter.revoke()?), 7);
        let message = connection.recv.poll()?.expect("it has arrived").finish()?;
        assert!(message.segments().collect::<Vec<_>>().concat() == pattern(2, LEN));
        Ok(())
    })?;

    let pd = open()?;
    let connection = &mut target.connection(&pd, &options)?;
    let (bytes, counter): (RemoteBuffer, RemoteBuffer) = (target.hear()?, target.hear()?);
    let mut front = pd.buffer(LEN)?;
    let back = front.split_off(300_001)?;
    let read = finish(connection, Request::read(front.chain(back), bytes))?;
    assert!(read.segments().collect::<Vec<_>>().concat() == pattern(1, LEN));
    let payload = finish(connection, Request::write(pd.register(pattern(2, LEN))?, bytes))?;
    finish(connection, payload)?;

    let old = finish(connection, Request::fetch_add(pd.buffer(8)?, counter, 2))?;
    assert_eq!(word(&old), 40);
    let old = finish(connection, Request::compare_swap(old, counter, 41, 0))?;
    assert_eq!(word(&old), 42);
    assert_eq!(word(&finish(connection, Request::compare_swap(old, counter, 42, 7))?), 42);
    target.say("wake up")?;
    target.join()
}

#[test]
fn device_memory_of_a_sleeping_process() {
    isolated(|| reach_a_sleeper(Memory::Device));
}

#[test]
fn heap_memory_of_a_sleeping_process() {
    isolated(|| reach_a_sleeper(Memory::Heap));
}

#[test]
fn heap_memory_of_a_sleeping_process_with_process_vm_refused() {
    isolated(|| refuse_process_vm().and_then(|()| reach_a_sleeper(Memory::Heap)));
}

#[test]
fn two_processes_that_wait_on_each_others_errands_both_get_through() {
    isolated(|| {
        refuse_process_vm()?;
        let side = |link: &mut Link| -> Outcome {
            let pd = open()?;
            let mut connection = link.connection(&pd, &QpOptions::rc())?;
            for round in 0..40 {
                connection.send.post(pd.register(pattern(round, 600_000))?)?;
            }
            for round in 0..40 {
                connection.recv.post(Memory::Heap.buffer(&pd, 600_000)?)?;
                assert!(connection.recv.wait(PATIENCE)?.finish()?[..] == pattern(round, 600_000));
            }
            for _ in 0..40 {
                connection.send.wait(PATIENCE)?.finish()?;
            }
            link.meet()
        };
        let mut peer = Peer::fork(side)?;
        side(&mut peer)?;
        peer.join()
    });
}

#[test]
fn a_send_that_met_no_receive_completes_with_no_call_from_the_sender() {
    isolated(|| {
        let mut sender = Peer::fork(|link| {
            let pd = open()?;
            let mut connection = link.connection(&pd, &QpOptions::rc())?;
            connection.send.post(pd.register(b"late".to_vec())?)?;
            assert!(connection.send.poll()?.is_none());
            link.say("posted")?;
            link.pause()?;
            connection.send.wait(PATIENCE)?.finish()?;
            Ok(())
        })?;
        let pd = open()?;
        let mut connection = sender.connection(&pd, &QpOptions::rc())?;
        sender.pause()?;
        sleep(Duration::from_millis(200));
        connection.recv.post(pd.buffer(16)?)?;
        assert_eq!(&connection.recv.wait(PATIENCE)?.finish()?[..], b"late");
        sender.say("received")?;
        sender.join()
    });
}

#[test]
fn a_send_fails_when_its_rnr_retries_are_used_up() {
    isolated(|| {
        // Code 24 is 40.96 ms.
        let options = QpOptions::rc().rnr_timer(24).rnr_retries(3);
        let mut receiver = Peer::fork(|link| {
            let connection = link.connection(&open()?, &options)?;
            link.pause()?;
            assert_eq!(connection.query()?.state, QpState::RTS);
            Ok(())
        })?;
        let pd = open()?;
        let mut connection = receiver.connection(&pd, &options)?;
        let start = Instant::now();
        let error = finish(&mut connection, pd.buffer(8)?).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Completion(WcStatus::RNR_RETRY_EXC_ERR));
        assert!(start.elapsed() >= 3 * Duration::from_micros(40_960), "it gave up early");
        assert_eq!(connection.query()?.state, QpState::ERR);
        receiver.say("failed")?;
        receiver.join()
    });
}

#[test]
fn a_multicast_reaches_each_attached_process_once() {
    isolated(|| {
        refuse_process_vm()?;
        let (gid, lid, qkey): (Gid, _, _) =
            ("ff12:401b:ffff::1".parse()?, Lid::MULTICAST_BASE, QKey::new(5));
        let listener = |memory: Memory| {
            Peer::fork(move |link| {
                let pd = open()?;
                let mut qp = pd.create_connection(&QpOptions::ud(qkey))?;
                qp.attach_multicast(gid, lid)?;
                (0..2)
                    .try_for_each(|_| -> Outcome { Ok(qp.recv.post(memory.buffer(&pd, 64)?)?) })?;
                link.meet()?;
                link.pause()?;
                let datagram = qp.recv.wait(PATIENCE)?.finish()?;
                let (grh, payload) = Grh::split(&datagram).expect("it has a header");
                assert_eq!((grh.dgid, payload), (gid, &b"all"[..]));
                assert!(qp.recv.poll()?.is_none());
                Ok(())
            })
        };
        let mut listeners =
            [listener(Memory::Device)?, listener(Memory::Heap)?, listener(Memory::Device)?];
        listeners.iter_mut().try_for_each(|listener| listener.meet())?;
        let pd = open()?;
        let ah = pd.create_ah(&pd.context().path_to(1, lid, gid)?)?;
        let datagram = Request::datagram(pd.register(b"all".to_vec())?, &ah, Qpn::MULTICAST, qkey);
        finish(&mut pd.create_connection(&QpOptions::ud(qkey))?, datagram)?;
        listeners
            .into_iter()
            .try_for_each(|mut listener| listener.say("sent").and_then(|()| listener.join()))
    });
}
