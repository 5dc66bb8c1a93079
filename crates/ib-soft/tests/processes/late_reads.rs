//! `Faults::late_reads` on the raw layer, which shows completions in the device's order.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use ib_soft::{Fabric, Faults, Script};
use ib_verbs::abi::{SendFlags, Sge, Wc};
use ib_verbs::raw::{self, Operation, RecvRequest, SendRequest};
use ib_verbs::{Access, CqOptions, QpOptions, RemoteBuffer, WcStatus};

use crate::rig::*;

/// A queue pair that is its own peer, and words that start as their indices.
struct Loop {
    qp: raw::QueuePair,
    sent: raw::CompletionQueue,
    region: raw::MemoryRegion,
    words: Box<[AtomicU64; 16]>,
}

#[derive(Clone, Copy)]
enum Step {
    /// From the first word to the second.
    Read(usize, usize),
    Write(usize, usize),
    Send(usize),
}
use Step::*;

const SIGNALED: SendFlags = SendFlags::SIGNALED;

impl Loop {
    fn new(faults: &Faults) -> Outcome<Self> {
        let fabric = Fabric::private()?;
        fabric.set_faults(faults)?;
        let pd = fabric.device().open()?.create_pd()?;
        let new_cq = || raw::CompletionQueue::new(pd.context(), &CqOptions::new(16));
        let (sent, received) = (new_cq()?, new_cq()?);
        let qp = raw::QueuePair::new(&pd, &QpOptions::rc().send_depth(4), &sent, &received, None)?;
        qp.start()?;
        qp.connect(&qp.address()?)?;
        let words = Box::new(std::array::from_fn(|index| AtomicU64::new(index as u64)));
        let access = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
        let start = words.as_ptr().cast_mut().cast();
        // SAFETY: the words are atomics, and are dropped after the region.
        let region = unsafe { raw::MemoryRegion::new(&pd, start, size_of_val(&*words), access) }?;
        Ok(Self { qp, sent, region, words })
    }

    fn sge(&self, word: usize) -> Sge {
        self.region.sge(8 * word, 8)
    }

    fn receive_into(&mut self, word: usize) -> Outcome {
        let sges = &[self.sge(word)];
        // SAFETY: the queue pair is dropped before the words.
        Ok(unsafe { self.qp.recv.post(&[RecvRequest { id: 0, sges }]) }?)
    }

    /// Posts one batch, with ids from 1.
    fn post(&mut self, steps: &[(Step, SendFlags)]) -> Outcome {
        let remote = |word| {
            let Sge { addr, lkey, .. } = self.sge(word);
            RemoteBuffer { address: addr, len: 8, rkey: lkey }
        };
        let parts = Vec::from_iter(steps.iter().map(|&(step, flags)| match step {
            Read(from, to) => (Operation::Read(remote(from)), [self.sge(to)], flags),
            Write(from, to) => (Operation::Write(remote(to)), [self.sge(from)], flags),
            Send(from) => (Operation::Send, [self.sge(from)], flags),
        }));
        let requests = Vec::from_iter((1..).zip(&parts).map(|(id, (operation, sges, flags))| {
            SendRequest::new(id, *operation, sges).with_flags(*flags)
        }));
        // SAFETY: as for a receive.
        Ok(unsafe { self.qp.send.post(&requests) }?)
    }

    fn next(&mut self) -> Wc {
        let (mut wc, start) = ([Wc::default()], Instant::now());
        while self.sent.poll(&mut wc).unwrap() == 0 {
            assert!(start.elapsed() < PATIENCE, "no completion came");
            std::thread::yield_now();
        }
        wc[0]
    }

    /// The ids of the next completions, which must be successes.
    fn order<const N: usize>(&mut self) -> [u64; N] {
        [(); N]
            .map(|()| Some(self.next()).filter(|wc| wc.status == WcStatus::SUCCESS).unwrap().wr_id)
    }

    fn word(&self, index: usize) -> u64 {
        self.words[index].load(SeqCst)
    }
}

fn late() -> Faults {
    Faults::new().late_reads()
}

#[test]
fn a_send_completes_before_an_earlier_read_has_its_data() -> Outcome {
    assert_eq!(*"late-reads".parse::<Script>()?.faults(), late());
    // The send carries the very word that the read fills, so it shows what was there at its time.
    for (faults, order, sent) in [(Faults::new(), [1, 2], 1), (late(), [2, 1], 2)] {
        let mut it = Loop::new(&faults)?;
        it.receive_into(3)?;
        it.post(&[(Read(1, 2), SIGNALED), (Send(2), SIGNALED)])?;
        assert_eq!((it.order(), it.word(3), it.word(2)), (order, sent, 1));
    }
    Ok(())
}

#[test]
fn reads_keep_their_order_and_so_do_the_requests_that_pass_them() -> Outcome {
    let mut it = Loop::new(&late())?;
    it.post(&[Read(1, 8), Write(5, 1), Read(2, 9), Write(6, 10)].map(|step| (step, SIGNALED)))?;
    let order: [u64; 4] = it.order();
    // The second write passes unless the machine has held this thread up for the first read's time.
    assert!(order == [2, 4, 1, 3] || order == [2, 1, 4, 3], "{order:?}");
    assert_eq!([8, 9, 10].map(|index| it.word(index)), [5, 2, 6]);
    Ok(())
}

#[test]
fn a_fenced_request_waits_for_the_read() -> Outcome {
    let mut it = Loop::new(&late())?;
    it.post(&[(Read(1, 2), SIGNALED), (Write(2, 3), SIGNALED | SendFlags::FENCE)])?;
    assert_eq!((it.order(), it.word(3)), ([1, 2], 1));
    Ok(())
}

#[test]
fn a_send_that_finds_no_receive_does_not_hold_the_read_up() -> Outcome {
    let delayed = late().delay(Duration::from_millis(1)..=Duration::from_millis(2));
    for faults in [late(), delayed] {
        let mut it = Loop::new(&faults)?;
        it.post(&[(Read(1, 2), SIGNALED), (Send(4), SIGNALED)])?;
        assert_eq!((it.order(), it.word(2)), ([1], 1));
        it.receive_into(3)?;
        assert_eq!((it.order(), it.word(3)), ([2], 4));
    }
    Ok(())
}

#[test]
fn a_read_is_flushed_after_the_failure_of_a_request_that_passed_it() -> Outcome {
    let mut it = Loop::new(&late().fail_request(2, WcStatus::REM_ACCESS_ERR))?;
    it.post(&[(Read(1, 2), SIGNALED), (Write(4, 3), SIGNALED)])?;
    let ends = [(); 2].map(|()| it.next()).map(|wc| (wc.wr_id, wc.status));
    assert_eq!(ends, [(2, WcStatus::REM_ACCESS_ERR), (1, WcStatus::WR_FLUSH_ERR)]);
    assert_eq!(it.word(2), 2);
    Ok(())
}

#[test]
fn an_unsignalled_read_that_has_been_passed_takes_no_room() -> Outcome {
    let mut it = Loop::new(&late())?;
    for _ in 0..3 {
        let read = (Read(1, 2), SendFlags::empty());
        it.post(&[read, read, read, (Write(4, 3), SIGNALED)])?;
        assert_eq!(it.order(), [4]);
    }
    Ok(())
}
