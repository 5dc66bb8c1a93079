//! The `safe` and `mutex` layers: every post gives up an owned buffer, and every completion hands
//! one back.

mod queues;

use std::mem::take;
use std::sync::Mutex;

use anyhow::Result;
use ib_verbs::{Buffer, Completion, CompletionQueue, QpChange, QpOptions, QpState};

use self::queues::{Holder, Inlet, Queues};
use crate::device::{Device, SEGMENT};
use crate::stream::{Patience, Remote};
use crate::{Case, DEPTH, Outcome, Placement, Queue, Workload, forget_registers, stand_in};

type Request<H> = <<H as Holder>::Inlet as Inlet>::Request;

struct Safe<H: Holder> {
    queues: H,
    /// Further queues on the same CQ.
    others: Vec<H::Inlet>,
    /// The next round's requests, if they are posted in batches.
    batches: Vec<Vec<Request<H>>>,
    rig: Rig,
}

/// What does not depend on the sort of queue.
struct Rig {
    device: Remote,
    case: Case,
    /// A place for each buffer, which is empty while that is posted.
    pool: Vec<Buffer>,
    sum: u64,
}

pub(crate) fn open(case: Case, locked: bool) -> Result<Box<dyn Workload>> {
    let device = Device::new(case)?;
    // SAFETY: the CQ is made first, and only drained ids are ever completed.
    let context = unsafe { stand_in::open(&device) }?;
    let (pd, mut cq) = (context.create_pd()?, context.create_cq(DEPTH as u32)?);

    let sges = usize::from(case.sges());
    let mut segments = pd.buffers(DEPTH * sges, SEGMENT)?.into_iter();
    let pool = (0..DEPTH).filter_map(|_| segments.by_ref().take(sges).reduce(Buffer::chain));
    let rig = Rig { pool: pool.collect(), device: Remote::new(device), case, sum: 0 };

    let mut qp = || pd.create_qp(&QpOptions::rc().recv_sges(sges as u32), &mut cq);
    Ok(match case.queues() {
        (Queue::Receive, count) => {
            let queues = (0..count).map(|_| Ok(qp()?.recv)).collect::<Result<_>>()?;
            rig.with(queues, cq, locked)
        }
        (Queue::Shared, _) => rig.with(vec![pd.create_srq(DEPTH as u32, 1, &mut cq)?], cq, locked),
        (Queue::Send, _) => {
            let qp = qp()?;
            qp.modify(&QpChange::to(QpState::RTS))?;
            rig.with(vec![qp.send], cq, locked)
        }
    })
}

impl Rig {
    fn with<I: Inlet>(
        self,
        mut others: Vec<I>,
        cq: CompletionQueue,
        locked: bool,
    ) -> Box<dyn Workload> {
        let queues = Queues { inlet: others.remove(0), cq };
        let batches = match self.case {
            Case::Post { requests: 2.., .. } => self.case.calls(),
            _ => 0,
        };
        let batches = (0..batches).map(|_| Vec::new()).collect();
        match locked {
            true => Box::new(Safe { queues: Mutex::new(queues), others, batches, rig: self }),
            false => Box::new(Safe { queues, others, batches, rig: self }),
        }
    }
}

impl<H: Holder> Safe<H> {
    /// Posts every buffer in a call of its own, with its place in the pool as its tag.
    #[inline(never)]
    fn post_singly(&mut self) {
        for (tag, place) in self.rig.pool.iter_mut().enumerate() {
            forget_registers(&mut self.queues);
            let Queues { inlet, cq } = &mut *self.queues.hold();
            inlet.post(cq, H::Inlet::request(take(place), tag as u64));
        }
    }

    /// Likewise, to each queue in turn.
    fn post_in_turn(&mut self) {
        let Queues { inlet, cq } = &mut *self.queues.hold();
        let mut inlets: Vec<_> = [inlet].into_iter().chain(&mut self.others).collect();
        for (tag, place) in self.rig.pool.iter_mut().enumerate() {
            let turn = tag % inlets.len();
            inlets[turn].post(cq, H::Inlet::request(take(place), tag as u64));
        }
    }

    #[inline(never)]
    fn post_batches(&mut self) {
        for batch in &mut self.batches {
            forget_registers(&mut self.queues);
            let Queues { inlet, cq } = &mut *self.queues.hold();
            inlet.post_batch(cq, batch);
        }
    }

    #[inline(never)]
    fn poll_singly(&mut self) -> u64 {
        let mut sum = 0;
        for place in &mut self.rig.pool {
            forget_registers(&mut self.queues);
            let polled = self.queues.hold().cq.poll();
            if let Some(completion) = polled.expect("the ring is sound") {
                *place = consume(completion, &mut sum);
            }
        }
        sum
    }

    #[inline(never)]
    fn poll_batches(&mut self, max: usize) -> u64 {
        let mut sum = 0;
        for places in self.rig.pool.chunks_mut(max) {
            forget_registers(&mut self.queues);
            let mut places = places.iter_mut();
            let polled = self.queues.hold().cq.poll_batch(max, |completion| {
                let place = places.next().expect("it keeps to `max`");
                *place = consume(completion, &mut sum);
            });
            polled.expect("the ring is sound");
        }
        sum
    }

    /// As [`Program::stream`](crate::bare::Program::stream).
    #[inline(never)]
    fn stream(&mut self, mut total: usize, max: usize) -> u64 {
        let (mut unposted, mut sum, mut patience) = (total - DEPTH, 0, Patience::default());
        let mut again = Vec::with_capacity(max);
        while total > 0 {
            let polled = self.queues.hold().cq.poll_batch(max, |completion| {
                let (tag, buffer) = (completion.tag(), consume(completion, &mut sum));
                if unposted > 0 {
                    unposted -= 1;
                    again.push(H::Inlet::request(buffer, tag));
                } else {
                    self.rig.pool[tag as usize] = buffer;
                }
            });
            if !again.is_empty() {
                let Queues { inlet, cq } = &mut *self.queues.hold();
                inlet.post_batch(cq, &mut again);
            }
            let count = polled.expect("the ring is sound");
            total -= count;
            patience.note(count);
        }
        sum
    }
}

/// Sums the fields that C reads, and takes the buffer.
#[inline(always)]
fn consume(completion: Completion, sum: &mut u64) -> Buffer {
    let (status, len) = (completion.status().0, completion.byte_len());
    *sum += completion.tag() + u64::from(status) + u64::from(len);
    completion.finish().expect("the request succeeded")
}

impl<H: Holder> Workload for Safe<H> {
    fn prepare(&mut self) {
        let case = self.rig.case;
        match case {
            Case::Poll { .. } => {
                self.post_in_turn();
                let device = self.rig.device.here();
                let ids = device.drain().ids;
                device.complete(ids);
            }
            Case::Stream => {
                self.post_in_turn();
                self.rig.device.send_off(case);
            }
            _ => {
                let pool = (0..).zip(&mut self.rig.pool);
                let mut requests = pool.map(|(tag, place)| H::Inlet::request(take(place), tag));
                self.batches
                    .iter_mut()
                    .for_each(|it| it.extend(requests.by_ref().take(case.batch())));
            }
        }
    }

    fn run(&mut self) {
        match self.rig.case {
            Case::PollEmpty | Case::Poll { completions: 1, .. } => {
                self.rig.sum = self.poll_singly()
            }
            Case::Poll { completions, .. } => self.rig.sum = self.poll_batches(completions),
            Case::Post { requests: 1, .. } => self.post_singly(),
            Case::Post { .. } => self.post_batches(),
            case @ Case::Stream => {
                self.rig.device.start();
                self.rig.sum = self.stream(case.calls(), case.batch());
            }
        }
    }

    fn finish(&mut self) -> Outcome {
        // The device sees the queue's own ids, and completing them brings back the program's.
        let Rig { device, pool, sum, .. } = &mut self.rig;
        let mut outcome = device.here().drain();
        device.here().complete(outcome.ids.drain(..));
        let polled = self.queues.hold().cq.poll_batch(DEPTH, |completion| {
            let tag = completion.tag();
            outcome.ids.push(tag);
            pool[tag as usize] = consume(completion, &mut 0);
        });
        polled.expect("the ring is sound");
        Outcome { sum: *sum, ..outcome }
    }

    fn placement(&self) -> Option<Placement> {
        self.rig.device.placement
    }
}
