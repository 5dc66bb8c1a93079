//! The `ring` layer.

use std::hint::black_box;

use anyhow::Result;
use ib_verbs::abi::{Sge, Wc};
use ib_verbs::raw::RecvRequest;
use ipath::{cq, rq};

use crate::device::{Bare, Program, scatter_lists};
use crate::{Case, Workload, forget_registers};

struct Rings {
    cq: cq::Reader,
    rq: rq::Writer,
    requests: Vec<RecvRequest<'static>>,
}

pub(crate) fn open(case: Case) -> Result<impl Workload> {
    let lists: &[Sge] = scatter_lists(case).leak();
    let lists = (0..).zip(lists.chunks(case.sges().into()));
    Bare::new(case, |device| {
        Ok(Rings {
            // SAFETY: this is the ring's one reader.
            cq: unsafe { cq::Reader::new(device.cq.ring.clone()) }?,
            // SAFETY: this is the ring's one writer, and the device follows no address.
            rq: unsafe { rq::Writer::new(device.rq.ring.clone()) }?,
            requests: lists.map(|(id, sges)| RecvRequest { id, sges }).collect(),
        })
    })
}

impl Program for Rings {
    fn poll(&mut self, case: Case) -> u64 {
        match case.batch() {
            1 => poll(&mut self.cq, case.calls(), 1),
            max => poll(&mut self.cq, case.calls(), max),
        }
    }

    fn post(&mut self, case: Case) {
        let rq = black_box(&mut self.rq);
        match case.batch() {
            1 => self.requests.iter().for_each(|request| {
                forget_registers(rq);
                rq.post(request.id, request.sges).expect("the ring has room");
            }),
            count => self.requests.chunks(count).for_each(|batch| {
                forget_registers(rq);
                rq.post_batch(batch).expect("the ring has room");
            }),
        }
    }
}

/// Inlined, so that a `max` of 1 is the constant that a program would write.
#[inline(always)]
fn poll(cq: &mut cq::Reader, calls: usize, max: usize) -> u64 {
    let (cq, mut sum) = (black_box(cq), 0);
    for _ in 0..calls {
        forget_registers(cq);
        let read = |wc: &Wc| sum += wc.wr_id + u64::from(wc.status.0) + u64::from(wc.byte_len);
        cq.poll(max, read).expect("the ring is sound");
    }
    sum
}
