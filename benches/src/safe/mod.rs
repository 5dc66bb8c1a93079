//! The layers of the safe API: a post gives up an owned buffer, and its completion hands that back.

mod queues;

use std::sync::Mutex;

use anyhow::Result;
use ib_verbs::{Buffer, Completion, Context, QpChange, QpOptions, QpState};

use self::queues::*;
use crate::case::SEGMENT;
use crate::patience::Patience;
use crate::rounds::Program;
use crate::schedule::Pick;
use crate::{Case, DEPTH, Kind, Queue, by_kind, forget_registers};

struct Safe<H> {
    queues: H,
    case: Case,
    /// A place for each buffer, which is empty while that is posted. Its index is the request's tag.
    pool: Vec<Buffer>,
    batches: Batches,
}

/// It makes one CQ, and then the queues.
pub(crate) fn open(context: &Context, case: Case, locked: bool) -> Result<Box<dyn Program>> {
    let (pd, mut cq) = (context.create_pd()?, context.create_cq(DEPTH as u32)?);
    let (depth, sges) = (case.depth(), usize::from(case.sges()));
    let mut segments = pd.buffers(DEPTH * sges, SEGMENT)?.into_iter();
    let pool = (0..DEPTH).filter_map(|_| segments.by_ref().take(sges).reduce(Buffer::chain));

    let srq = case.is_shared().then(|| pd.create_srq(depth, 1, &mut cq)).transpose()?;
    let options = QpOptions::rc().send_depth(depth).recv_depth(depth).max_inline(case.max_inline());
    let options = options.send_sges(sges as u32).recv_sges(sges as u32);
    let mut qps = Vec::new();
    for _ in 0..case.queues() {
        let qp = match &srq {
            Some(srq) => srq.create_qp(&options, &mut cq)?,
            None => pd.create_qp(&options, &mut cq)?,
        };
        for state in [QpState::INIT, QpState::RTR, QpState::RTS] {
            qp.modify(&QpChange::to(state))?;
        }
        qps.push(qp);
    }
    let queues = Queues { qps, srqs: Vec::from_iter(srq), cq };
    let (pool, batches) = (pool.collect(), Batches::default());
    Ok(match locked {
        true => Box::new(Safe { queues: Mutex::new(queues), case, pool, batches }),
        false => Box::new(Safe { queues, case, pool, batches }),
    })
}

impl<H: Holder> Safe<H> {
    fn post_as<T: Target>(&mut self, batch: usize, picks: &[Pick]) {
        match (batch, self.case.queues()) {
            (1, 1) => self.post_singly::<T>(picks, |_| 0),
            (1, _) => self.post_singly::<T>(picks, |pick| pick.qp.into()),
            _ => self.post_batches::<T>(batch),
        }
    }

    #[inline(never)]
    fn post_singly<T: Target>(&mut self, picks: &[Pick], queue: impl Fn(&Pick) -> usize) {
        for (tag, (place, pick)) in self.pool.iter_mut().zip(picks).enumerate() {
            forget_registers(&mut self.queues);
            T::post(&mut self.queues.hold(), queue(pick), T::request(place, tag as u64));
        }
    }

    #[inline(never)]
    fn post_batches<T: Target>(&mut self, batch: usize) {
        let requests = T::batch(&mut self.batches);
        for (first, places) in (0..).step_by(batch).zip(self.pool.chunks_mut(batch)) {
            forget_registers(&mut self.queues);
            let request = |(n, place): (usize, _)| T::request(place, first + n as u64);
            requests.extend(places.iter_mut().enumerate().map(request));
            T::post_batch(&mut self.queues.hold(), requests);
        }
    }

    #[inline(never)]
    fn poll_singly<const KIND: u8>(&mut self) -> u64 {
        let mut sum = 0;
        for place in &mut self.pool {
            forget_registers(&mut self.queues);
            let polled = self.queues.hold().cq.poll();
            if let Some(completion) = polled.expect("the ring is sound") {
                *place = consume(Kind::ALL[KIND as usize], completion, &mut sum);
            }
        }
        sum
    }

    #[inline(never)]
    fn poll_batches<const KIND: u8>(&mut self, max: usize) -> u64 {
        let mut sum = 0;
        for places in self.pool.chunks_mut(max) {
            forget_registers(&mut self.queues);
            let mut places = places.iter_mut();
            let polled = self.queues.hold().cq.poll_batch(max, |completion| {
                let place = places.next().expect("it keeps to `max`");
                *place = consume(Kind::ALL[KIND as usize], completion, &mut sum);
            });
            polled.expect("the ring is sound");
        }
        sum
    }
}

/// Sums the fields that C reads, and takes the buffer.
#[inline(always)]
fn consume(kind: Kind, completion: Completion, sum: &mut u64) -> Buffer {
    let (tag, status) = (completion.tag(), completion.status().0);
    let len = if kind.has_length(tag) { completion.byte_len() } else { 0 };
    *sum += tag + u64::from(status) + u64::from(len);
    completion.finish().expect("the request succeeded")
}

impl<H: Holder> Program for Safe<H> {
    fn poll(&mut self, kind: Kind, _: usize, max: usize) -> u64 {
        match max {
            1 => by_kind!(kind, self.poll_singly()),
            _ => by_kind!(kind, self.poll_batches(max)),
        }
    }

    fn next_id(&mut self) -> Option<u64> {
        let completion = self.queues.hold().cq.poll().expect("the ring is sound")?;
        let tag = completion.tag();
        self.pool[tag as usize] = completion.finish().expect("the request succeeded");
        Some(tag)
    }

    fn post(&mut self, queue: Queue, batch: usize, picks: &[Pick]) {
        match queue {
            Queue::Receive => self.post_as::<Receives>(batch, picks),
            Queue::Shared => self.post_as::<SharedReceives>(batch, picks),
            Queue::Send => self.post_as::<Sends>(batch, picks),
            Queue::Inline => self.post_as::<InlineSends>(batch, picks),
            Queue::Write => self.post_as::<Writes>(batch, picks),
            Queue::Read => self.post_as::<Reads>(batch, picks),
        }
    }

    fn post_pick(&mut self, id: usize, pick: Pick) {
        let (queues, place, qp) = (&mut self.queues.hold(), &mut self.pool[id], pick.qp.into());
        place.set_len(SEGMENT).expect("that is the capacity");
        match (pick.is_send, pick.is_signalled) {
            (false, _) => Receives::post(queues, qp, Receives::request(place, id as u64)),
            (true, true) => Sends::post(queues, qp, Sends::request(place, id as u64)),
            (true, false) => {
                Sends::post(queues, qp, Sends::request(place, id as u64).unsignalled())
            }
        }
    }

    #[inline(never)]
    fn stream(&mut self, mut total: usize, max: usize) -> u64 {
        let (mut unposted, mut sum, mut patience) = (total - DEPTH, 0, Patience::default());
        let again = Receives::batch(&mut self.batches);
        while total > 0 {
            let polled = self.queues.hold().cq.poll_batch(max, |completion| {
                let (tag, mut buffer) =
                    (completion.tag(), consume(Kind::Receives, completion, &mut sum));
                if unposted > 0 {
                    unposted -= 1;
                    again.push(Receives::request(&mut buffer, tag));
                } else {
                    self.pool[tag as usize] = buffer;
                }
            });
            if !again.is_empty() {
                Receives::post_batch(&mut self.queues.hold(), again);
            }
            let count = polled.expect("the ring is sound");
            total -= count;
            patience.note(count);
        }
        sum
    }
}
