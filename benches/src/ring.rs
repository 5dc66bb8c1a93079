//! The `ring` layer.

use anyhow::Result;
use ib_verbs::abi::{Sge, Wc};
use ib_verbs::raw::{self, Operation, RecvRequest, SendRequest};
use ib_verbs::{CqOptions, QpChange, QpOptions, QpState};
use ipath::{cq, rq};

use crate::bare::{Bare, Program, scatter_lists};
use crate::device::Device;
use crate::stream::Patience;
use crate::{Case, DEPTH, Queue, Workload, forget_registers, stand_in};

struct Rings {
    cq: cq::Reader,
    /// A queue pair's ring and an SRQ's are the same.
    rq: rq::Writer,
    sq: raw::SendQueue,
    receives: Vec<RecvRequest<'static>>,
    sends: Vec<SendRequest<'static>>,
    again: Vec<RecvRequest<'static>>,
}

pub(crate) fn open(case: Case) -> Result<impl Workload> {
    let lists: &[Sge] = scatter_lists(case).leak();
    let lists = (0..).zip(lists.chunks(case.sges().into()));
    Bare::new(case, |device| {
        Ok(Rings {
            // SAFETY: this is the ring's one reader.
            cq: unsafe { cq::Reader::new(device.cq.ring.clone()) }?,
            // SAFETY: this is the ring's one writer, and the device follows no address.
            rq: unsafe { rq::Writer::new(device.rqs[0].ring.clone()) }?,
            sq: send_queue()?,
            receives: lists.clone().map(|(id, sges)| RecvRequest { id, sges }).collect(),
            sends: lists.map(|(id, sges)| SendRequest::new(id, Operation::Send, sges)).collect(),
            again: Vec::with_capacity(case.batch()),
        })
    })
}

fn send_queue() -> Result<raw::SendQueue> {
    // SAFETY: the CQ is made first, on a device whose rings nothing else uses.
    let context = unsafe { stand_in::open(&Device::new(Case::PollEmpty)?) }?;
    let cq = raw::CompletionQueue::new(&context, &CqOptions::new(DEPTH as u32))?;
    let qp = raw::QueuePair::new(&context.create_pd()?, &QpOptions::rc(), &cq, &cq, None)?;
    qp.modify(&QpChange::to(QpState::RTS))?;
    Ok(qp.send)
}

impl Program for Rings {
    fn poll(&mut self, case: Case) -> u64 {
        match case.batch() {
            1 => poll(&mut self.cq, case.calls(), 1),
            max => poll(&mut self.cq, case.calls(), max),
        }
    }

    fn post(&mut self, queue: Queue, batch: usize) {
        let Self { rq, sq, receives, sends, .. } = self;
        match (queue, batch) {
            (Queue::Send, _) => send(sq, sends, batch),
            (_, 1) => post_singly(rq, receives),
            _ => post_batches(rq, receives, batch),
        }
    }

    fn stream(&mut self, mut total: usize, max: usize) -> u64 {
        let Self { cq, rq, receives, again, .. } = self;
        let (mut unposted, mut sum, mut patience) = (total - DEPTH, 0, Patience::default());
        while total > 0 {
            again.clear();
            let polled = cq.poll(max, |wc| {
                sum += read(wc);
                again.push(receives[wc.wr_id as usize]);
            });
            let count = polled.expect("the ring is sound");
            let posts = count.min(unposted);
            if posts > 0 {
                assert_eq!(rq.post_batch(&again[..posts]), Ok(posts));
            }
            (total, unposted) = (total - count, unposted - posts);
            patience.note(count);
        }
        sum
    }
}

// Each loop is a function of its own, as the other layers' are.
#[inline(never)]
fn post_singly(rq: &mut rq::Writer, receives: &[RecvRequest<'_>]) {
    for request in receives {
        forget_registers(rq);
        rq.post(request.id, request.sges).expect("the ring has room");
    }
}

#[inline(never)]
fn post_batches(rq: &mut rq::Writer, receives: &[RecvRequest<'_>], batch: usize) {
    for batch in receives.chunks(batch) {
        forget_registers(rq);
        rq.post_batch(batch).expect("the ring has room");
    }
}

#[inline(never)]
fn send(sq: &mut raw::SendQueue, sends: &[SendRequest<'_>], batch: usize) {
    for batch in sends.chunks(batch) {
        forget_registers(sq);
        // SAFETY: the device follows no address.
        unsafe { sq.post(batch) }.expect("the queue takes any number");
    }
}

#[inline(always)]
fn read(wc: &Wc) -> u64 {
    wc.wr_id + u64::from(wc.status.0) + u64::from(wc.byte_len)
}

/// Inlined, so that a `max` of 1 is the constant that a program would write.
#[inline(always)]
fn poll(cq: &mut cq::Reader, calls: usize, max: usize) -> u64 {
    let mut sum = 0;
    for _ in 0..calls {
        forget_registers(cq);
        cq.poll(max, |wc| sum += read(wc)).expect("the ring is sound");
    }
    sum
}
