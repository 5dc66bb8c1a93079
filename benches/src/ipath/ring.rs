//! The `ring` layer.

use anyhow::Result;
use ib_verbs::abi::Sge;
use ib_verbs::raw::{self, Operation, RecvRequest, SendRequest};
use ib_verbs::{CqOptions, QpChange, QpOptions, QpState};
use ipath::{cq, rq};

use super::{Device, device, write};
use crate::patience::Patience;
use crate::rounds::{Program, scatter_lists};
use crate::schedule::Pick;
use crate::{Case, DEPTH, Kind, Queue, by_kind, forget_registers};

pub(crate) struct Rings {
    cq: cq::Reader,
    /// A queue pair's ring and an SRQ's are the same.
    rqs: Vec<rq::Writer>,
    sq: raw::SendQueue,
    /// The memory of each request.
    lists: Vec<&'static [Sge]>,
    receives: Vec<RecvRequest<'static>>,
    sends: Vec<SendRequest<'static>>,
}

fn send_queue() -> Result<raw::SendQueue> {
    // SAFETY: the CQ is made first, on a device whose rings nothing else uses.
    let context = unsafe { device(Case::PollEmpty)?.open(write) }?;
    let cq = raw::CompletionQueue::new(&context, &CqOptions::new(DEPTH as u32))?;
    let options = QpOptions::rc().send_depth(DEPTH as u32).recv_depth(DEPTH as u32);
    let qp = raw::QueuePair::new(&context.create_pd()?, &options, &cq, &cq, None)?;
    qp.modify(&QpChange::to(QpState::RTS))?;
    Ok(qp.send)
}

impl Program for Rings {
    fn poll(&mut self, kind: Kind, calls: usize, max: usize) -> u64 {
        by_kind!(kind, self.poll_round(calls, max))
    }

    fn next_id(&mut self) -> Option<u64> {
        let mut id = None;
        self.cq.poll(1, |wc| id = Some(wc.wr_id)).expect("the ring is sound");
        id
    }

    fn post_pick(&mut self, id: usize, pick: Pick) {
        let (id, sges) = (id as u64, self.lists[id]);
        if pick.is_send {
            let request = SendRequest::new(id, Operation::Send, sges).with_flags(pick.flags());
            // SAFETY: the device follows no address.
            unsafe { self.sq.post(&[request]) }.expect("the queue takes any number");
        } else {
            self.rqs[usize::from(pick.qp)].post(id, sges).expect("the ring has room");
        }
    }

    fn post(&mut self, queue: Queue, batch: usize, picks: &[Pick]) {
        match (queue, batch) {
            (Queue::Send, _) => self.send(batch),
            (_, 1) if self.rqs.len() == 1 => self.post_singly(picks, |_| 0),
            (_, 1) => self.post_singly(picks, |pick| pick.qp.into()),
            _ => self.post_batches(batch),
        }
    }

    fn stream(&mut self, mut total: usize, max: usize) -> u64 {
        let Self { cq, rqs, lists, receives: again, .. } = self;
        let (mut unposted, mut sum, mut patience) = (total - DEPTH, 0, Patience::default());
        while total > 0 {
            again.clear();
            let polled = cq.poll(max, |wc| {
                sum += Kind::Receives.read(wc);
                again.push(RecvRequest { id: wc.wr_id, sges: lists[wc.wr_id as usize] });
            });
            let count = polled.expect("the ring is sound");
            let posts = count.min(unposted);
            if posts > 0 {
                assert_eq!(rqs[0].post_batch(&again[..posts]), Ok(posts));
            }
            (total, unposted) = (total - count, unposted - posts);
            patience.note(count);
        }
        sum
    }
}

// Each loop is a function of its own, as the other layers' are.
impl Rings {
    /// # Safety
    ///
    /// The `device` must have no other program.
    pub(crate) unsafe fn new(case: Case, device: &Device) -> Result<Self> {
        // SAFETY: this is the ring's one writer, and the device follows no address.
        let rqs = device.rqs.iter().map(|it| unsafe { rq::Writer::new(it.ring.clone()) });
        Ok(Self {
            // SAFETY: this is the ring's one reader.
            cq: unsafe { cq::Reader::new(device.cq.ring.clone()) }?,
            rqs: rqs.collect::<Result<_, _>>()?,
            sq: send_queue()?,
            lists: scatter_lists(case).chunks(case.sges().into()).collect(),
            receives: Vec::with_capacity(case.batch()),
            sends: Vec::with_capacity(case.batch()),
        })
    }

    #[inline(never)]
    fn poll_round<const KIND: u8>(&mut self, calls: usize, max: usize) -> u64 {
        let kind = Kind::ALL[KIND as usize];
        match kind.cqes(max) {
            1 => poll(&mut self.cq, kind, calls, 1),
            max => poll(&mut self.cq, kind, calls, max),
        }
    }

    #[inline(never)]
    fn post_singly(&mut self, picks: &[Pick], queue: impl Fn(&Pick) -> usize) {
        for (id, (sges, pick)) in self.lists.iter().zip(picks).enumerate() {
            forget_registers(&mut self.rqs);
            self.rqs[queue(pick)].post(id as u64, sges).expect("the ring has room");
        }
    }

    #[inline(never)]
    fn post_batches(&mut self, batch: usize) {
        for (first, lists) in (0..).step_by(batch).zip(self.lists.chunks(batch)) {
            forget_registers(&mut self.rqs);
            self.receives.clear();
            self.receives.extend(
                lists
                    .iter()
                    .enumerate()
                    .map(|(n, sges)| RecvRequest { id: first + n as u64, sges }),
            );
            self.rqs[0].post_batch(&self.receives).expect("the ring has room");
        }
    }

    #[inline(never)]
    fn send(&mut self, batch: usize) {
        for (first, lists) in (0..).step_by(batch).zip(self.lists.chunks(batch)) {
            forget_registers(&mut self.sq);
            let request = |(n, sges): (usize, &&'static [Sge])| {
                SendRequest::new(first + n as u64, Operation::Send, sges)
            };
            self.sends.clear();
            self.sends.extend(lists.iter().enumerate().map(request));
            // SAFETY: the device follows no address.
            unsafe { self.sq.post(&self.sends) }.expect("the queue takes any number");
        }
    }
}

/// Inlined, so that a `max` of 1 is the constant that a program would write.
#[inline(always)]
fn poll(cq: &mut cq::Reader, kind: Kind, calls: usize, max: usize) -> u64 {
    let mut sum = 0;
    for _ in 0..calls {
        forget_registers(cq);
        cq.poll(max, |wc| sum += kind.read(wc)).expect("the ring is sound");
    }
    sum
}
