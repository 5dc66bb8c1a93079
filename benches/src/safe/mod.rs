//! The `safe` and `mutex` layers: every post gives up an owned buffer, and every completion hands
//! one back.

mod queues;

use std::mem::take;
use std::sync::Mutex;

use anyhow::Result;
use ib_verbs::{Buffer, Completion, QpChange, QpOptions, QpState};

use self::queues::{Holder, Queues, Receives, Sends, SharedReceives, Target};
use crate::device::{Device, SEGMENT};
use crate::patience::Patience;
use crate::schedule::Pick;
use crate::stream::Remote;
use crate::{Case, DEPTH, Outcome, Placement, Queue, Workload, forget_registers, stand_in};

struct Safe<H> {
    queues: H,
    device: Remote,
    case: Case,
    picks: Vec<Pick>,
    /// A place for each buffer, which is empty while that is posted.
    pool: Vec<Buffer>,
    sum: u64,
}

pub(crate) fn open(case: Case, locked: bool) -> Result<Box<dyn Workload>> {
    let device = Device::new(case)?;
    // SAFETY: the CQ is made first, and only drained ids are ever completed.
    let context = unsafe { stand_in::open(&device) }?;
    let (pd, cq) = (context.create_pd()?, context.create_cq(DEPTH as u32)?);

    let sges = usize::from(case.sges());
    let mut segments = pd.buffers(DEPTH * sges, SEGMENT)?.into_iter();
    let pool = (0..DEPTH).filter_map(|_| segments.by_ref().take(sges).reduce(Buffer::chain));

    let mut queues = Queues { qps: Vec::new(), srqs: Vec::new(), cq };
    let options = QpOptions::rc().send_depth(case.depth()).recv_depth(case.depth());
    for _ in 0..case.queues() {
        if let Case::Post { queue: Queue::Shared, .. } = case {
            queues.srqs.push(pd.create_srq(case.depth(), 1, &mut queues.cq)?);
        } else {
            let qp = pd.create_qp(&options.clone().recv_sges(sges as u32), &mut queues.cq)?;
            qp.modify(&QpChange::to(QpState::RTS))?;
            queues.qps.push(qp);
        }
    }
    let (device, picks, pool) = (Remote::new(device), Vec::new(), pool.collect());
    Ok(match locked {
        true => Box::new(Safe { queues: Mutex::new(queues), device, case, picks, pool, sum: 0 }),
        false => Box::new(Safe { queues, device, case, picks, pool, sum: 0 }),
    })
}

impl<H: Holder> Safe<H> {
    fn post<T: Target>(&mut self, batch: usize) {
        match (batch, self.case.queues()) {
            (1, 1) => self.post_singly::<T>(|_| 0),
            (1, _) => self.post_singly::<T>(|pick| pick.qp.into()),
            _ => self.post_batches::<T>(batch),
        }
    }

    /// Posts every buffer in a call of its own, with its place in the pool as its tag.
    #[inline(never)]
    fn post_singly<T: Target>(&mut self, queue: impl Fn(&Pick) -> usize) {
        for (tag, (place, pick)) in self.pool.iter_mut().zip(&self.picks).enumerate() {
            forget_registers(&mut self.queues);
            T::post(&mut self.queues.hold(), queue(pick), T::request(take(place), tag as u64));
        }
    }

    #[inline(never)]
    fn post_batches<T: Target>(&mut self, batch: usize) {
        let mut requests = Vec::with_capacity(batch);
        for (first, places) in (0..).step_by(batch).zip(self.pool.chunks_mut(batch)) {
            forget_registers(&mut self.queues);
            let request = |(n, place): (usize, _)| T::request(take(place), first + n as u64);
            requests.extend(places.iter_mut().enumerate().map(request));
            T::post_batch(&mut self.queues.hold(), &mut requests);
        }
    }

    /// Posts the requests that a round's polls will find, off the clock.
    fn post_picks(&mut self) {
        let queues = &mut self.queues.hold();
        for ((tag, place), pick) in (0..).zip(&mut self.pool).zip(&self.picks) {
            place.set_len(SEGMENT).expect("that is the capacity");
            match pick.is_send {
                true => Sends::post(queues, pick.qp.into(), Sends::request(take(place), tag)),
                false => {
                    Receives::post(queues, pick.qp.into(), Receives::request(take(place), tag))
                }
            }
        }
    }

    #[inline(never)]
    fn poll_singly(&mut self) -> u64 {
        let mut sum = 0;
        for place in &mut self.pool {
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
        for places in self.pool.chunks_mut(max) {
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
                    again.push(Receives::request(buffer, tag));
                } else {
                    self.pool[tag as usize] = buffer;
                }
            });
            if !again.is_empty() {
                Receives::post_batch(&mut self.queues.hold(), &mut again);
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
        self.picks = self.device.here().begin_round();
        match self.case {
            Case::Poll { .. } => {
                self.post_picks();
                let device = self.device.here();
                let ids = device.drain().ids;
                device.complete(ids);
            }
            Case::Stream => {
                self.post_picks();
                self.device.send_off(self.case);
            }
            _ => {}
        }
    }

    fn run(&mut self) {
        match self.case {
            Case::PollEmpty | Case::Poll { completions: 1, .. } => self.sum = self.poll_singly(),
            Case::Poll { completions, .. } => self.sum = self.poll_batches(completions),
            Case::Post { queue: Queue::Receive, requests, .. } => self.post::<Receives>(requests),
            Case::Post { queue: Queue::Shared, requests, .. } => {
                self.post::<SharedReceives>(requests)
            }
            Case::Post { queue: Queue::Send, requests, .. } => self.post::<Sends>(requests),
            case @ Case::Stream => {
                self.device.start();
                self.sum = self.stream(case.calls(), case.batch());
            }
        }
    }

    fn finish(&mut self) -> Outcome {
        // The device sees the queue's own ids, and completing them brings back the program's.
        let Self { queues, device, pool, sum, .. } = self;
        let mut outcome = device.here().drain();
        device.here().complete(outcome.ids.drain(..));
        let polled = queues.hold().cq.poll_batch(DEPTH, |completion| {
            let tag = completion.tag();
            outcome.ids.push(tag);
            pool[tag as usize] = consume(completion, &mut 0);
        });
        polled.expect("the ring is sound");
        Outcome { sum: *sum, ..outcome }
    }

    fn placement(&self) -> Option<Placement> {
        self.device.placement
    }
}
