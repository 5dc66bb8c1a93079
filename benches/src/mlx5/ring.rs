//! The `ring` layer: the mlx5 provider's ends, called directly.

use std::any::Any;

use anyhow::{Context, Result};
use connectx_stand_in::Side;
use ib_provider::{Capacity, CqSpec, ObjectId, Operation, Provider, QpSpec, SrqSpec};
use ib_provider::{PlainRequest, SendBatch, SendRequest, WriteReceives, WriteSends};
use ib_verbs::abi::{QpType, SendFlags, Sge};
use mlx5::provider::{Poller, Receiver, Sender};

use super::Device;
use crate::rounds::{Program, remote, scatter_lists};
use crate::schedule::Pick;
use crate::{Case, DEPTH, Kind, Queue, by_kind, forget_registers};

pub(crate) struct Rings {
    cq: Poller,
    sqs: Vec<Sender>,
    /// An SRQ's end is of the same type.
    rqs: Vec<Receiver>,
    /// The memory of each request.
    lists: Vec<&'static [Sge]>,
    _provider: Box<dyn Provider>,
}

fn downcast<T: Any>(end: Box<dyn Any>) -> Result<T> {
    Ok(*end.downcast().ok().context("the end is not the mlx5 provider's")?)
}

impl Rings {
    pub(crate) fn new(case: Case, device: &Device) -> Result<Self> {
        let provider = device.adapter.open(Side::Native, &[])?;
        let (id, pd, depth, sges) =
            (ObjectId(1), provider.alloc_pd()?, case.depth(), case.sges().into());
        let (mut sqs, mut rqs, mut srq) = (Vec::new(), Vec::new(), None);
        // SAFETY: every handle is live until the provider is dropped.
        let cq = unsafe {
            let cq = provider.create_cq(&CqSpec {
                id,
                entries: DEPTH as u32,
                channel: None,
                vector: 0,
            })?;
            if case.is_shared() {
                let made = provider.create_srq(&SrqSpec { id, pd, depth, max_sge: sges })?;
                srq = Some(made.handle);
                rqs.push(downcast(made.end)?);
            }
            let (send_cq, recv_cq, max_inline) = (cq.handle, cq.handle, case.max_inline());
            let capacity = Capacity {
                send_depth: depth,
                recv_depth: depth,
                send_sges: sges,
                recv_sges: sges,
                max_inline,
            };
            let spec = QpSpec {
                id,
                kind: QpType::RC,
                pd,
                send_cq,
                recv_cq,
                srq,
                capacity,
                addresses_are_pointers: true,
            };
            for _ in 0..case.queues() {
                let qp = provider.create_qp(&spec)?;
                sqs.push(downcast(qp.sends)?);
                rqs.extend(qp.receives.map(|end| downcast(end)).transpose()?);
            }
            cq.end.downcast().ok().context("the end is not the mlx5 provider's")?
        };
        let lists = scatter_lists(case).chunks(sges as usize).collect();
        Ok(Self { cq, sqs, rqs, lists, _provider: provider })
    }

    /// Makes the calls of a round, with `batch` a constant if it is 1.
    #[inline(never)]
    fn post_round<Q>(
        queues: &mut Vec<Q>,
        (lists, picks): (&[&'static [Sge]], &[Pick]),
        batch: usize,
        post: impl Fn(&mut Q, u64, &[&'static [Sge]]),
    ) {
        if batch == 1 {
            for (id, (list, pick)) in lists.iter().zip(picks).enumerate() {
                forget_registers(queues);
                post(&mut queues[usize::from(pick.qp)], id as u64, std::slice::from_ref(list));
            }
        } else {
            for (first, lists) in (0..).step_by(batch).zip(lists.chunks(batch)) {
                forget_registers(queues);
                post(&mut queues[0], first, lists);
            }
        }
    }

    #[inline(never)]
    fn poll_round<const KIND: u8>(&mut self, calls: usize, max: usize) -> u64 {
        let kind = Kind::ALL[KIND as usize];
        match kind.cqes(max) {
            1 => poll(&mut self.cq, kind, calls, 1),
            max => poll(&mut self.cq, kind, calls, max),
        }
    }
}

#[inline(always)]
fn poll(cq: &mut Poller, kind: Kind, calls: usize, max: usize) -> u64 {
    let mut sum = 0;
    for _ in 0..calls {
        forget_registers(cq);
        let mut cursor = cq.cursor(max);
        while let Some(wc) = cursor.front() {
            sum += kind.read(&wc);
            cursor.advance();
        }
        cursor.consume();
    }
    sum
}

#[inline(always)]
fn send<const ONE: bool>(
    sq: &mut Sender,
    first: u64,
    lists: &[&[Sge]],
    flags: SendFlags,
    operation: fn(u64) -> Operation<'static>,
) {
    let mut batch = sq.batch(lists.len());
    // SAFETY: the device follows no address, and inline data is that of a static.
    unsafe {
        let mut done = 0;
        while ONE && lists.len() > 1 && done < lists.len() && !flags.contains(SendFlags::INLINE) {
            let (first, lists) = (first + done as u64, &lists[done..]);
            let request = |id, sge| Some(PlainRequest { id, operation: operation(id), sge, flags });
            let count = batch.push_each(lists.len(), |n| request(first + n as u64, lists[n][0]));
            assert!(count > 0);
            done += count;
        }
        for (id, sges) in (first..).zip(lists).skip(done) {
            let request = |sges| SendRequest::new(id, operation(id), sges).with_flags(flags);
            // A program knows how many entries its requests have.
            assert!(if ONE {
                batch.push(&request(&sges[..1]))
            } else {
                batch.push(&request(sges))
            });
        }
        batch.submit().expect("a ring refuses nothing that it has taken");
    }
}

#[inline(always)]
fn receive(rq: &mut Receiver, id: u64, lists: &[&[Sge]]) {
    // SAFETY: the device follows no address.
    unsafe {
        match lists {
            [[sge]] => assert!(rq.post_list(id, [Some(*sge)].into_iter())),
            [sges] => assert!(rq.post_list(id, sges.iter().copied().map(Some))),
            _ => {
                let describe = |n: usize| Some((id + n as u64, lists[n][0]));
                assert_eq!(rq.post_each(lists.len(), describe).ok(), Some(lists.len()));
            }
        }
    }
}

impl Program for Rings {
    fn poll(&mut self, kind: Kind, calls: usize, max: usize) -> u64 {
        by_kind!(kind, self.poll_round(calls, max))
    }

    fn next_id(&mut self) -> Option<u64> {
        let mut cursor = self.cq.cursor(1);
        let id = cursor.front()?.wr_id;
        cursor.advance();
        cursor.consume();
        Some(id)
    }

    fn post(&mut self, queue: Queue, batch: usize, picks: &[Pick]) {
        let round = (&*self.lists, picks);
        macro_rules! sends {
            ($one:literal, $flags:expr, $operation:expr) => {
                Self::post_round(
                    &mut self.sqs,
                    round,
                    batch,
                    #[inline(always)]
                    |sq, first, lists| {
                        send::<$one>(sq, first, lists, SendFlags::SIGNALED | $flags, $operation)
                    },
                )
            };
        }
        match queue {
            Queue::Receive | Queue::Shared => Self::post_round(
                &mut self.rqs,
                round,
                batch,
                #[inline(always)]
                #[expect(clippy::redundant_closure, reason = "a function's shim is not inlined")]
                |rq, first, lists| receive(rq, first, lists),
            ),
            Queue::Send if round.0[0].len() > 1 => {
                sends!(false, SendFlags::empty(), |_| Operation::Send)
            }
            Queue::Send => sends!(true, SendFlags::empty(), |_| Operation::Send),
            Queue::Inline => sends!(true, SendFlags::INLINE, |_| Operation::Send),
            Queue::Write => sends!(true, SendFlags::empty(), |id| Operation::Write(remote(id))),
            Queue::Read => sends!(true, SendFlags::empty(), |id| Operation::Read(remote(id))),
        }
    }

    fn post_pick(&mut self, id: usize, pick: Pick) {
        let (qp, lists) = (usize::from(pick.qp), &self.lists[id..=id]);
        match pick.is_send {
            true => {
                send::<true>(&mut self.sqs[qp], id as u64, lists, pick.flags(), |_| Operation::Send)
            }
            false => receive(&mut self.rqs[qp], id as u64, lists),
        }
    }
}
