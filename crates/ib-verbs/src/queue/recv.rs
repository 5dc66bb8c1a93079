//! Posting receives.

use std::mem;
use std::sync::Arc;

use ib_provider::rarely;

use super::scratch::{recycle, take_front};
use super::{CompletionQueue, Receive};
use crate::abi::{QpState, Sge};
use crate::pd::PdId;
use crate::raw::{self, RecvRequest};
use crate::tracker::{Posting, QueueId};
use crate::{Error, ErrorKind, Failure, QpControl, Result};

/// The receiving half of a [`QueuePair`](crate::QueuePair).
#[derive(Debug)]
pub struct RecvQueue {
    pub(super) raw: raw::RecvQueue,
    pub(super) tracked: Tracked,
    pub(super) control: Arc<QpControl>,
}

impl RecvQueue {
    /// The queue pair that this belongs to.
    pub fn control(&self) -> &QpControl {
        &self.control
    }

    /// How many of its receives have yet to complete on `cq`: none, if that is not its CQ. Those of
    /// an SRQ do not count. It takes time in proportion to the answer.
    pub fn outstanding(&self, cq: &CompletionQueue) -> u32 {
        cq.tracker.outstanding_on(self.tracked.id)
    }

    /// Posts a receive, whose buffer `cq` holds until it completes. A refusal hands it back.
    ///
    /// Once the queue pair is known to have failed, receives are refused, because some devices
    /// would never flush them.
    #[inline(always)]
    #[doc(alias = "ibv_post_recv")]
    pub fn post(
        &mut self,
        cq: &mut CompletionQueue,
        receive: impl Into<Receive>,
    ) -> Result<(), Failure<Receive>> {
        self.tracked.post(&mut self.raw, cq, receive.into())
    }

    /// Posts as many as it can from the front of `receives`, and publishes them together. Those
    /// are removed and counted, and the rest stay. It fails only if it can post none.
    #[inline]
    pub fn post_batch(
        &mut self,
        cq: &mut CompletionQueue,
        receives: &mut Vec<Receive>,
    ) -> Result<usize> {
        self.tracked.post_batch(&mut self.raw, cq, receives)
    }
}

/// What the safe layer adds to a receive queue, a queue pair's own or a shared one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tracked {
    /// [`QueueId::NONE`] for a queue pair that has an SRQ.
    pub(super) id: QueueId,
    pub(super) pd: PdId,
}

impl Tracked {
    /// Posts one buffer in a few instructions. Any other receive, and a refusal, is a batch of one.
    #[inline(always)]
    pub(super) fn post(
        &self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        mut receive: Receive,
    ) -> Result<(), Failure<Receive>> {
        if is_ready(queue)
            && queue.max_sge > 0
            && let Some(sge) = receive.buffer.sole_sge(self.pd)
            && let sges = [sge]
            && let Some(id) =
                cq.tracker.posting(self.id).and_then(|mut it| enter(&mut it, &mut receive, &sges))
        {
            // SAFETY: the list fits, and the tracker holds the buffer until the receive completes.
            match unsafe { queue.end.post_one(id, &sges) } {
                // Its buffer has been taken.
                Ok(()) => mem::forget(receive),
                Err(error) => {
                    rarely();
                    let mut refused = [receive];
                    cq.tracker.withdraw(id, &mut refused[0].buffer);
                    let [receive] = refused;
                    return Err(error.returning(receive));
                }
            }
            return Ok(());
        }
        rarely();
        // A copy of its own keeps the usual receive out of memory.
        let mut receives = [receive];
        let outcome = self.submit(queue, cq, &mut receives);
        let [receive] = receives;
        outcome.map(drop).map_err(|error| error.returning(receive))
    }

    #[inline(always)]
    pub(super) fn post_batch(
        &self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        receives: &mut Vec<Receive>,
    ) -> Result<usize> {
        let accepted = self.submit(queue, cq, receives)?;
        // Their buffers have been taken, so there is nothing to drop.
        receives.drain(..accepted).for_each(mem::forget);
        Ok(accepted)
    }

    /// Posts receives until one is refused, takes their buffers and counts them. As with `write`,
    /// an error is reported only when nothing was accepted.
    #[inline(never)]
    fn submit(
        &self,
        queue: &mut raw::RecvQueue,
        CompletionQueue { tracker, scratch, .. }: &mut CompletionQueue,
        receives: &mut [Receive],
    ) -> Result<usize> {
        let Some(mut posting) = tracker.posting(self.id).filter(|_| is_ready(queue)) else {
            return Err(self.explain(queue).unwrap_or_else(|| tracker.refusal(self.id)));
        };
        let mut batch: Vec<RecvRequest<'_>> = mem::take(&mut scratch.receives);
        let (mut spare, mut fault) = (&mut scratch.sges[..], None);
        let (pd, max_sge) = (self.pd, queue.max_sge as usize);
        for receive in &mut *receives {
            let count = match (receive.buffer.sole_sge(pd), &mut spare[..max_sge]) {
                (Some(sge), [first, ..]) => {
                    *first = sge;
                    1
                }
                (_, list) => match receive.buffer.scatter(pd, list) {
                    Ok(count) => count,
                    Err(error) => {
                        fault = Some(error);
                        break;
                    }
                },
            };
            let sges = take_front(&mut spare, count);
            let Some(id) = enter(&mut posting, receive, sges) else { break };
            batch.push(RecvRequest { id, sges });
        }
        drop(posting);

        let mut accepted = batch.len();
        // SAFETY: the lists fit, and the tracker holds each buffer until its receive completes.
        if accepted > 0
            && let Err(refusal) = unsafe { queue.end.post(&batch) }
        {
            (accepted, fault) = (refusal.accepted, Some(refusal.error));
            for (request, receive) in batch.iter().zip(&mut *receives).skip(accepted).rev() {
                tracker.withdraw(request.id, &mut receive.buffer);
            }
        }
        scratch.receives = recycle(batch);
        if accepted == 0 && !receives.is_empty() {
            return Err(fault.unwrap_or_else(|| tracker.refusal(self.id)));
        }
        Ok(accepted)
    }

    /// Why the queue takes no receive on any CQ, if that is so.
    #[cold]
    fn explain(&self, queue: &raw::RecvQueue) -> Option<Error> {
        if self.id == QueueId::NONE {
            return Some(raw::RecvQueue::uses_srq());
        }
        let text = "the queue pair has failed, and takes no more receives";
        let failed = (!is_ready(queue)).then(|| Error::new(ErrorKind::InvalidState, text));
        queue.process.check().err().map(Error::from).or(failed)
    }
}

#[inline(always)]
fn is_ready(queue: &raw::RecvQueue) -> bool {
    queue.process.is_current() && queue.state.get() != QpState::ERR
}

/// Moves the buffer of a receive into the tracker, if there is room. `sges` must be its own.
#[inline(always)]
fn enter(posting: &mut Posting<'_>, receive: &mut Receive, sges: &[Sge]) -> Option<u64> {
    let len = if let [sge] = sges { sge.length } else { 0 };
    // SAFETY: the entry of a single buffer is no longer than its capacity.
    posting.receive(receive.tag, || unsafe { receive.buffer.post(len) })
}
