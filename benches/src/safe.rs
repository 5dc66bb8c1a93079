//! The `safe` layer: every post gives up an owned buffer, and every completion hands one back.

use std::hint::black_box;
use std::mem::take;

use anyhow::Result;
use ib_verbs::{Buffer, Completion, CompletionQueue, QpOptions, Receive, RecvQueue};

use crate::device::{Device, SEGMENT};
use crate::{Case, DEPTH, Outcome, Workload, forget_registers, stand_in};

pub(crate) struct Safe {
    queue: RecvQueue,
    cq: CompletionQueue,
    device: Device,
    case: Case,
    /// A place for each buffer, which is empty while that is posted.
    pool: Vec<Buffer>,
    /// The next round's requests, if they are posted in batches.
    batches: Vec<Vec<Receive>>,
    sum: u64,
}

impl Safe {
    pub(crate) fn open(case: Case) -> Result<Self> {
        let device = Device::new(case)?;
        // SAFETY: one CQ and one queue pair are made, and only drained ids are ever completed.
        let context = unsafe { stand_in::open(&device) }?;
        let (pd, mut cq) = (context.create_pd()?, context.create_cq(DEPTH as u32)?);
        let options = QpOptions::rc().recv_depth(DEPTH as u32);
        let qp = pd.create_qp(&options.recv_sges(case.sges().into()), &mut cq)?;

        let sges = usize::from(case.sges());
        let mut segments = pd.buffers(DEPTH * sges, SEGMENT)?.into_iter();
        let chain = |_| segments.by_ref().take(sges).reduce(Buffer::chain);
        let batches = match case {
            Case::Post { requests: 2.., .. } => case.calls(),
            _ => 0,
        };
        Ok(Self {
            queue: qp.recv,
            cq,
            device,
            case,
            pool: (0..DEPTH).filter_map(chain).collect(),
            batches: (0..batches).map(|_| Vec::new()).collect(),
            sum: 0,
        })
    }

    /// Posts every buffer in a call of its own, with its place in the pool as its tag.
    #[inline(never)]
    fn post_singly(&mut self) {
        let (queue, cq) = black_box((&mut self.queue, &mut self.cq));
        for (tag, place) in self.pool.iter_mut().enumerate() {
            forget_registers(cq);
            let posted = queue.post(cq, Receive::new(take(place)).tag(tag as u64));
            posted.expect("the queue has room");
        }
    }

    #[inline(never)]
    fn post_batches(&mut self) {
        let (queue, cq) = black_box((&mut self.queue, &mut self.cq));
        for batch in &mut self.batches {
            forget_registers(cq);
            queue.post_batch(cq, batch).expect("the queue has room");
        }
    }

    #[inline(never)]
    fn poll_singly(&mut self) -> u64 {
        let (cq, mut sum) = (black_box(&mut self.cq), 0);
        for place in &mut self.pool {
            forget_registers(cq);
            if let Some(completion) = cq.poll().expect("the ring is sound") {
                consume(completion, &mut sum, place);
            }
        }
        sum
    }

    #[inline(never)]
    fn poll_batches(&mut self, max: usize) -> u64 {
        let (cq, mut sum) = (black_box(&mut self.cq), 0);
        for places in self.pool.chunks_mut(max) {
            forget_registers(cq);
            let mut places = places.iter_mut();
            let polled = cq.poll_batch(max, |completion| {
                consume(completion, &mut sum, places.next().expect("it keeps to `max`"));
            });
            polled.expect("the ring is sound");
        }
        sum
    }
}

/// Sums the fields that C reads, and puts the buffer back in the pool.
#[inline(always)]
fn consume(completion: Completion, sum: &mut u64, place: &mut Buffer) {
    let (status, len) = (completion.status().0, completion.byte_len());
    *sum += completion.tag() + u64::from(status) + u64::from(len);
    *place = completion.finish().expect("the receive succeeded");
}

impl Workload for Safe {
    fn prepare(&mut self) {
        if let Case::Poll(_) = self.case {
            self.post_singly();
            let ids = self.device.drain().ids;
            self.device.complete(ids);
        }
        let mut receives =
            (0..).zip(&mut self.pool).map(|(tag, place)| Receive::new(take(place)).tag(tag));
        for batch in &mut self.batches {
            batch.extend(receives.by_ref().take(self.case.batch()));
        }
    }

    fn run(&mut self) {
        match self.case {
            Case::PollEmpty | Case::Poll(1) => self.sum = self.poll_singly(),
            Case::Poll(max) => self.sum = self.poll_batches(max),
            Case::Post { requests: 1, .. } => self.post_singly(),
            Case::Post { .. } => self.post_batches(),
        }
    }

    fn finish(&mut self) -> Outcome {
        // The device sees the queue's own ids, and completing them brings back the program's.
        let mut outcome = self.device.drain();
        self.device.complete(outcome.ids.drain(..));
        let polled = self.cq.poll_batch(DEPTH, |completion| {
            let tag = completion.tag();
            outcome.ids.push(tag);
            consume(completion, &mut 0, &mut self.pool[tag as usize]);
        });
        polled.expect("the ring is sound");
        Outcome { sum: self.sum, ..outcome }
    }
}
