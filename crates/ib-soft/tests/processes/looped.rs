//! A raw queue pair that is its own peer, so that a test sees both ends' memory and every CQE.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use ib_soft::{Fabric, Faults};
use ib_types::Mtu;
use ib_verbs::abi::{SendFlags, Sge, Wc};
use ib_verbs::raw::{self, Operation, RecvRequest, SendRequest};
use ib_verbs::{Access, CqOptions, QpOptions, RemoteBuffer, WcStatus};

use crate::rig::*;

/// A queue pair that is its own peer, and words that start as their indices.
pub(crate) struct Loop {
    pub(crate) qp: raw::QueuePair,
    pub(crate) fabric: Fabric,
    received: raw::CompletionQueue,
    sent: raw::CompletionQueue,
    region: raw::MemoryRegion,
    words: Box<Words>,
}

#[repr(align(64))]
struct Words([AtomicU64; 512]);

/// How many words one packet holds.
pub(crate) const PACKET: usize = 32;

#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// From the first word to the second.
    Read(usize, usize),
    Write(usize, usize),
    Send(usize),
    /// Likewise, for so many words.
    ReadMany(usize, usize, usize),
    WriteMany(usize, usize, usize),
    /// The same with immediate data.
    Notify(usize, usize, usize),
    /// Adds 1,000 to the first word, whose old value goes to the second.
    Add(usize, usize),
}
use Step::*;

pub(crate) const SIGNALED: SendFlags = SendFlags::SIGNALED;

impl Loop {
    pub(crate) fn new(faults: &Faults) -> Outcome<Self> {
        Self::with(faults, QpOptions::rc())
    }

    pub(crate) fn with(faults: &Faults, options: QpOptions) -> Outcome<Self> {
        let (fabric, options) =
            (Fabric::private()?, options.send_depth(4).mtu(Mtu::from_bytes(256).unwrap()));
        fabric.set_faults(faults)?;
        let pd = fabric.device().open()?.create_pd()?;
        let new_cq = || raw::CompletionQueue::new(pd.context(), &CqOptions::new(16));
        let (sent, received) = (new_cq()?, new_cq()?);
        let qp = raw::QueuePair::new(&pd, &options, &sent, &received, None)?;
        qp.start()?;
        qp.connect(&qp.address()?)?;
        let words = Box::new(Words(std::array::from_fn(|index| AtomicU64::new(index as u64))));
        let access = Access::LOCAL_WRITE
            | Access::REMOTE_READ
            | Access::REMOTE_WRITE
            | Access::REMOTE_ATOMIC;
        let start = words.0.as_ptr().cast_mut().cast();
        // SAFETY: the words are atomics, and are dropped after the region.
        let region = unsafe { raw::MemoryRegion::new(&pd, start, size_of_val(&*words), access) }?;
        Ok(Self { qp, fabric, received, sent, region, words })
    }

    fn sge(&self, word: usize) -> Sge {
        self.region.sge(8 * word, 8)
    }

    pub(crate) fn receive_into(&mut self, word: usize) -> Outcome {
        let sges = &[self.sge(word)];
        // SAFETY: the queue pair is dropped before the words.
        Ok(unsafe { self.qp.recv.post(&[RecvRequest { id: 0, sges }]) }?)
    }

    /// Posts one batch, with ids from 1.
    pub(crate) fn post(&mut self, steps: &[(Step, SendFlags)]) -> Outcome {
        let remote = |word| {
            let Sge { addr, lkey, .. } = self.sge(word);
            RemoteBuffer { address: addr, len: 4096, rkey: lkey }
        };
        let many = |word, count| [self.region.sge(8 * word, 8 * count as u32)];
        let parts = Vec::from_iter(steps.iter().map(|&(step, flags)| match step {
            Read(from, to) => (Operation::Read(remote(from)), [self.sge(to)], flags),
            Write(from, to) => (Operation::Write(remote(to)), [self.sge(from)], flags),
            Send(from) => (Operation::Send, [self.sge(from)], flags),
            ReadMany(from, to, count) => (Operation::Read(remote(from)), many(to, count), flags),
            WriteMany(from, to, count) | Notify(from, to, count) => {
                (Operation::Write(remote(to)), many(from, count), flags)
            }
            Add(word, to) => {
                (Operation::FetchAdd { target: remote(word), add: 1000 }, [self.sge(to)], flags)
            }
        }));
        let requests = Vec::from_iter((1..).zip(&parts).map(|(id, (operation, sges, flags))| {
            let mut request = SendRequest::new(id, *operation, sges).with_flags(*flags);
            request.immediate = matches!(steps[id as usize - 1].0, Notify(..)).then_some(7);
            request
        }));
        // SAFETY: as for a receive.
        Ok(unsafe { self.qp.send.post(&requests) }?)
    }

    pub(crate) fn next(&mut self) -> Wc {
        next_of(&mut self.sent)
    }

    pub(crate) fn next_receive(&mut self) -> Wc {
        next_of(&mut self.received)
    }

    /// Posts signalled requests.
    pub(crate) fn start(&mut self, steps: &[Step]) -> Outcome {
        self.post(&Vec::from_iter(steps.iter().map(|step| (*step, SIGNALED))))
    }

    /// The statuses of one batch's completions, which must come in the order of posting.
    pub(crate) fn statuses<const N: usize>(&mut self) -> [WcStatus; N] {
        let ends = [(); N].map(|()| self.next());
        assert!(ends.iter().map(|wc| wc.wr_id).eq(1..=N as u64), "{ends:?}");
        ends.map(|wc| wc.status)
    }

    /// Whether nothing has completed that has not been taken, on either queue.
    pub(crate) fn is_quiet(&mut self) -> bool {
        self.fabric.settle();
        self.sent.poll(&mut [Wc::default()]).unwrap()
            + self.received.poll(&mut [Wc::default()]).unwrap()
            == 0
    }

    /// How many words from `to` on hold those from `from` on. The rest of `count` must be untouched.
    pub(crate) fn copied(&self, from: usize, to: usize, count: usize) -> usize {
        let copied = (0..count).take_while(|at| self.word(to + at) == (from + at) as u64).count();
        assert!((to + copied..to + count).all(|at| self.word(at) == at as u64));
        copied
    }

    /// The ids of the next completions, which must be successes.
    pub(crate) fn order<const N: usize>(&mut self) -> [u64; N] {
        [(); N]
            .map(|()| Some(self.next()).filter(|wc| wc.status == WcStatus::SUCCESS).unwrap().wr_id)
    }

    pub(crate) fn word(&self, index: usize) -> u64 {
        self.words.0[index].load(SeqCst)
    }
}

pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "{what} never came");
        std::thread::yield_now();
    }
}

fn next_of(cq: &mut raw::CompletionQueue) -> Wc {
    let mut wc = [Wc::default()];
    eventually("a completion", || cq.poll(&mut wc).unwrap() == 1);
    wc[0]
}
