//! SIGSTOP in the middle of a transfer.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ib_provider::Mapping;
use ib_provider::uverbs::{Channel, EventFile};
use ib_soft::Fabric;
use ib_types::PKey;
use ib_verbs::codec::{AbiVersion, Decoder, Opcode};
use ib_verbs::{Access, Device, ErrorKind, GidEntry, QpOptions, RemoteBuffer, Request, Result};
use ib_verbs::{WcStatus, raw};

use crate::rig::*;

/// A destroy or a revoke gives up after a second. The rest is room for a busy machine.
const PROMPT: Duration = Duration::from_secs(8);
const LEN: usize = 4 << 20;

/// Writes changing bytes until it is refused. With `pause`, it rests between writes.
fn scribbler(pause: Duration) -> Outcome<Peer> {
    Peer::fork(|link| {
        let pd = open()?;
        let mut connection = link.connection(&pd, &QpOptions::rc())?;
        let target = link.hear()?;
        let mut buffers = [pd.register(pattern(1, LEN))?, pd.register(pattern(2, LEN))?];
        for turn in 0.. {
            match finish(
                &mut connection,
                Request::write(std::mem::take(&mut buffers[turn % 2]), target),
            ) {
                Ok(buffer) => buffers[turn % 2] = buffer,
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Completion(WcStatus::REM_ACCESS_ERR));
                    break;
                }
            }
            if turn == 0 {
                link.say("writing")?;
            }
            sleep(pause);
        }
        Ok(())
    })
}

/// Stops a writer and revokes its target. Returns whether that had to wait for the writer to go on.
fn revoke_from_a_stopped_writer(memory: Memory, pause: Duration) -> Outcome<bool> {
    let pd = open()?;
    let mut writer = scribbler(pause)?;
    let _connection = writer.connection(&pd, &QpOptions::rc())?;
    let window = memory.buffer(&pd, LEN)?.expose_writable()?;
    writer.say(window.remote())?;
    writer.pause()?;
    sleep(Duration::from_millis(3));
    writer.stop()?;

    let (buffer, waited) = match within(PROMPT, "the revoke", || window.revoke()) {
        Ok(buffer) => (buffer, false),
        Err(failure) => {
            assert_eq!(failure.kind(), ErrorKind::TimedOut);
            assert!(failure.to_string().contains("stopped"), "{failure}");
            writer.resume()?;
            (failure.into_inner().revoke()?, true)
        }
    };
    let revoked = buffer.to_vec();
    writer.resume()?;
    writer.join()?;
    assert!(buffer[..] == revoked, "memory changed after its revoke");
    Ok(waited)
}

#[test]
fn a_revoke_ends_promptly_and_no_byte_changes_after_one_succeeds() {
    isolated(|| {
        for memory in [Memory::Device, Memory::Heap] {
            // A writer that never rests is nearly always stopped inside a copy, and one that rests, outside.
            for (pause, inside) in [(Duration::ZERO, true), (Duration::from_millis(50), false)] {
                let mut tries =
                    (0..50).map(|_| revoke_from_a_stopped_writer(memory, pause).unwrap());
                assert!(
                    tries.any(|waited| waited == inside),
                    "{memory:?} was never stopped with inside = {inside}"
                );
            }
        }
        // The owner's own thread does the copying here, so a stopped writer holds nothing up.
        refuse_process_vm()?;
        (0..5)
            .try_for_each(|_| revoke_from_a_stopped_writer(Memory::Heap, Duration::ZERO).map(drop))
    });
}

/// Sends from when it is told to until it is refused.
fn sender() -> Outcome<Peer> {
    Peer::fork(|link| {
        let pd = open()?;
        let mut connection = link.connection(&pd, &QpOptions::rc().ack_timeout(10))?;
        let mut buffer = pd.buffer(LEN)?;
        link.pause()?;
        while let Ok(sent) = finish(&mut connection, buffer) {
            buffer = sent;
        }
        Ok(())
    })
}

#[test]
fn a_stopped_sender_hangs_no_drop() {
    ibkit_testing::require!(ibkit_testing::needs::slow());
    isolated(|| {
        for round in 0..4 {
            let mut sender = sender()?;
            let pd = open()?;
            let mut connection = sender.connection(&pd, &QpOptions::rc())?;
            pd.buffers(48, LEN)?.into_iter().try_for_each(|buffer| connection.recv.post(buffer))?;
            sender.say("send")?;
            (0..=round).try_for_each(|_| connection.recv.wait(PATIENCE).map(drop))?;
            sender.stop()?;
            within(PROMPT, "the drop", || drop((connection, pd)));
            // It goes on writing into memory that is kept for it, and then finds the queue pair gone.
            sender.resume()?;
            sender.join()?;
        }
        Ok(())
    });
}

/// Waits until this process has left the fabric, which it does once all that it had there is freed.
fn leaves_the_fabric() -> Outcome {
    let start = Instant::now();
    while fabric_bytes()?.is_some() {
        assert!(start.elapsed() < PATIENCE, "something has leaked");
        sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Stops a peer that `start` has set going, drops the rest of what that returns, and lets the peer
/// continue or kills it. It tries until the peer has been caught in the middle of a transfer.
fn is_freed_later<T>(mut start: impl FnMut() -> Outcome<(Peer, T)>) -> Outcome {
    for continues in [true, false] {
        let mut is_caught = || -> Outcome<bool> {
            let (peer, objects) = start()?;
            peer.stop()?;
            within(PROMPT, "the drop", || drop(objects));
            let is_kept = fabric_bytes()?.is_some();
            if continues && is_kept {
                peer.resume()?;
                leaves_the_fabric().map(|()| true)
            } else {
                peer.kill().and_then(|()| leaves_the_fabric()).map(|()| is_kept)
            }
        };
        assert!((0..50).any(|_| is_caught().unwrap()), "it was never stopped inside a transfer");
    }
    Ok(())
}

#[test]
fn exposed_memory_that_a_stopped_writer_holds_is_freed_later() {
    isolated(|| {
        is_freed_later(|| {
            let (mut writer, pd) = (scribbler(Duration::ZERO)?, open()?);
            let connection = writer.connection(&pd, &QpOptions::rc())?;
            let window = Memory::Heap.buffer(&pd, LEN)?.expose_writable()?;
            writer.say(window.remote())?;
            writer.pause()?;
            sleep(Duration::from_millis(3));
            Ok((writer, (window, connection)))
        })
    });
}

/// The device file of a program that leaves its regions to the file's closing, as one in C may.
struct NeverDeregisters(Arc<dyn Channel>);

// SAFETY: every other call is the device's, and the test never frees registered memory.
unsafe impl Channel for NeverDeregisters {
    fn version(&self) -> AbiVersion {
        self.0.version()
    }

    fn driver_version(&self) -> u32 {
        self.0.driver_version()
    }

    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        match Decoder::new(self.version()).decode(bytes)?.opcode() {
            Opcode::DeregMr | Opcode::DeallocPd => Ok(()),
            // SAFETY: the contract is the same.
            _ => unsafe { self.0.command(bytes) },
        }
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        self.0.map(offset, len)
    }

    unsafe fn adopt(&self, fd: RawFd) -> Result<Arc<dyn EventFile>> {
        // SAFETY: the contract is the same.
        unsafe { self.0.adopt(fd) }
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.0.gids(port)
    }

    fn pkeys(&self, port: u8) -> Result<Vec<PKey>> {
        self.0.pkeys(port)
    }
}

#[test]
fn a_closed_file_that_a_stopped_writer_holds_is_freed_later() {
    isolated(|| {
        let memory = vec![0u8; LEN].leak().as_mut_ptr();
        is_freed_later(|| {
            let mut writer = scribbler(Duration::ZERO)?;
            let file = || Fabric::current()?.channel().map(NeverDeregisters);
            // SAFETY: the device speaks the ipath ABI, and the file is the provider's alone.
            let open = move || unsafe { ipath::open(Arc::new(file()?)) };
            let pd = Device::new(ib_soft::NAME, ipath::NAME, open).open()?.create_pd()?;
            let connection = writer.connection(&pd, &QpOptions::rc())?;
            let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
            // SAFETY: the memory is never read or freed.
            let region = unsafe { raw::MemoryRegion::new(&pd, memory, LEN, access) }?;
            let rkey = region.sge(0, 0).lkey;
            writer.say(RemoteBuffer { address: memory as u64, len: LEN as _, rkey })?;
            writer.pause()?;
            sleep(Duration::from_millis(3));
            Ok((writer, (region, connection)))
        })
    });
}

#[test]
fn a_connection_that_a_stopped_sender_holds_is_freed_later() {
    isolated(|| {
        is_freed_later(|| {
            let (mut sender, pd) = (sender()?, open()?);
            let mut connection = sender.connection(&pd, &QpOptions::rc())?;
            pd.buffers(48, LEN)?.into_iter().try_for_each(|buffer| connection.recv.post(buffer))?;
            sender.say("send")?;
            connection.recv.wait(PATIENCE)?.finish()?;
            Ok((sender, connection))
        })
    });
}

fn stopped_owner_of_heap_memory() -> Outcome<(Peer, ib_verbs::Connection, ib_verbs::RemoteBuffer)> {
    let mut owner = Peer::fork(|link| {
        let pd = open()?;
        let _connection = link.connection(&pd, &QpOptions::rc())?;
        let counter = Memory::Heap.buffer(&pd, 8)?.expose_writable()?;
        link.say(counter.remote())?;
        link.pause()?;
        link.say(word(&counter.revoke()?))
    })?;
    let connection = owner.connection(&open()?, &QpOptions::rc())?;
    let counter = owner.hear()?;
    owner.stop()?;
    Ok((owner, connection, counter))
}

#[test]
fn an_atomic_on_a_stopped_process_waits_for_it_and_happens_once() {
    isolated(|| {
        let (mut owner, mut connection, counter) = stopped_owner_of_heap_memory()?;
        let request = Request::fetch_add(connection.pd().buffer(8)?, counter, 1);
        connection.send.post(request)?;
        assert_eq!(
            connection.send.wait(Duration::from_millis(700)).unwrap_err().kind(),
            ErrorKind::TimedOut
        );
        owner.resume()?;
        assert_eq!(word(&connection.send.wait(PATIENCE)?.finish()?), 0);
        owner.say("count")?;
        assert_eq!(owner.hear::<u64>()?, 1);
        owner.join()
    });
}

#[test]
fn an_atomic_on_a_process_that_stays_stopped_fails_and_hangs_no_drop() {
    ibkit_testing::require!(ibkit_testing::needs::slow());
    isolated(|| {
        let (_owner, mut waited_for, counter) = stopped_owner_of_heap_memory()?;
        let request = Request::fetch_add(waited_for.pd().buffer(8)?, counter, 1);
        let error = finish(&mut waited_for, request).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Completion(WcStatus::RETRY_EXC_ERR));

        let (_owner, mut dropped, counter) = stopped_owner_of_heap_memory()?;
        let request = Request::fetch_add(dropped.pd().buffer(8)?, counter, 1);
        within(Duration::from_secs(4), "the post and the drop", || {
            dropped.send.post(request).map(|()| drop(dropped))
        })?;
        Ok(())
    });
}

#[test]
fn joining_a_fabric_whose_processes_are_all_stopped_fails_with_the_reason() {
    ibkit_testing::require!(ibkit_testing::needs::slow());
    isolated(|| {
        let mut member =
            Peer::fork(|link| open().and_then(|_pd| link.meet().and_then(|()| link.pause())))?;
        member.meet()?;
        member.stop()?;
        let error = ib_soft::Fabric::current().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        assert!(error.to_string().contains("stopped"), "{error}");
        member.resume()?;
        open().map(drop)
    });
}
