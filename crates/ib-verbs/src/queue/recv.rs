//! Posting receives.

use std::mem::take;
use std::sync::Arc;

use super::cq::Seat;
use super::scratch::{lists, recycle};
use super::{CompletionQueue, Receive, settle_batch};
use crate::abi::QpState;
use crate::pd::PdId;
use crate::provider::Receives;
use crate::raw::{self, RecvRequest, Refusal};
use crate::{Error, ErrorKind, Failure, QpControl, Result};

/// The receiving half of a [`QueuePair`](crate::QueuePair).
#[derive(Debug)]
pub struct RecvQueue {
    pub(super) raw: raw::RecvQueue,
    /// There is none if the queue pair has an SRQ.
    pub(super) inbox: Option<Inbox>,
    pub(super) control: Arc<QpControl>,
}

impl RecvQueue {
    /// The queue pair that this belongs to.
    pub fn control(&self) -> &QpControl {
        &self.control
    }

    /// Posts a receive, whose buffer `cq` holds until it completes. A refusal hands it back.
    ///
    /// Once the queue pair is known to have failed, receives are refused, because some devices
    /// would never flush them.
    #[inline]
    #[doc(alias = "ibv_post_recv")]
    pub fn post(
        &mut self,
        cq: &mut CompletionQueue,
        receive: impl Into<Receive>,
    ) -> Result<(), Failure<Receive>> {
        match &self.inbox {
            Some(inbox) => inbox.post(&mut self.raw, cq, receive.into()),
            None => Err(uses_srq().returning(receive.into())),
        }
    }

    /// Posts as many as it can from the front of `receives`, and publishes them together. Those
    /// are removed and counted, and the rest stay. It fails only if it can post none.
    #[inline]
    pub fn post_batch(
        &mut self,
        cq: &mut CompletionQueue,
        receives: &mut Vec<Receive>,
    ) -> Result<usize> {
        self.inbox
            .as_ref()
            .ok_or_else(uses_srq)?
            .post_batch(&mut self.raw, cq, receives)
    }
}

#[cold]
fn uses_srq() -> Error {
    Error::invalid("this queue pair takes its receives from an SRQ; post them there")
}

/// The accounting for a receive queue, a queue pair's own or a shared one.
#[derive(Debug)]
pub(super) struct Inbox {
    pub(super) seat: Seat,
    pub(super) pd: PdId,
}

impl Inbox {
    #[inline]
    pub(super) fn post(
        &self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        receive: Receive,
    ) -> Result<(), Failure<Receive>> {
        let Receive { buffer, tag } = receive;
        // The usual case in line: one segment, to a ring with room.
        if let Ok(account) = self.admit(queue, cq)
            && let Receives::Ring(ring) = &mut queue.end
            && let Some(sge) = buffer.sole_sge(self.pd)
            && cq.ledger.recv_room(account) > 0
            && ring.stage_receive(cq.ledger.next_id(), &[sge]).is_ok()
        {
            cq.ledger.enter_receive(account, buffer, tag);
            ring.publish();
            return Ok(());
        }
        let mut receive = Receive { buffer, tag };
        let outcome = self.submit(queue, cq, std::slice::from_mut(&mut receive));
        outcome.map_err(|refusal| refusal.error.returning(receive))
    }

    #[inline]
    pub(super) fn post_batch(
        &self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        receives: &mut Vec<Receive>,
    ) -> Result<usize> {
        let outcome = self.submit(queue, cq, receives);
        settle_batch(receives, outcome)
    }

    /// The queue's account, if it may be posted to now.
    #[inline]
    fn admit(&self, queue: &raw::RecvQueue, cq: &CompletionQueue) -> Result<u32> {
        queue.process.check()?;
        if queue.state.get() == QpState::ERR {
            return Err(failed());
        }
        cq.account(self.seat)
    }

    /// Posts `receives` and moves the buffers of those accepted into the ledger.
    #[inline(never)]
    fn submit(
        &self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        receives: &mut [Receive],
    ) -> Result<(), Refusal> {
        let account = self
            .admit(queue, cq)
            .map_err(|error| Refusal { accepted: 0, error })?;
        let (room, wanted) = (cq.ledger.recv_room(account), receives.len());
        let fitting = &mut receives[..room.min(wanted)];
        match &mut queue.end {
            Receives::Ring(ring) => {
                let staged = self.stage_in_ring(ring, queue.max_sge, cq, account, fitting);
                ring.publish();
                staged?;
            }
            Receives::Calls(_) => self.post_by_call(queue, cq, account, fitting)?,
        }
        if room < wanted {
            return Err(Refusal {
                accepted: room,
                error: cq.ledger.full(account, 0),
            });
        }
        Ok(())
    }

    #[inline]
    fn stage_in_ring(
        &self,
        ring: &mut crate::ring::Producer,
        max_sge: u32,
        CompletionQueue {
            ledger, scratch, ..
        }: &mut CompletionQueue,
        account: u32,
        receives: &mut [Receive],
    ) -> Result<(), Refusal> {
        for (accepted, Receive { buffer, tag }) in receives.iter_mut().enumerate() {
            let refuse = |error| Refusal { accepted, error };
            let staged = match buffer.sole_sge(self.pd).filter(|_| max_sge > 0) {
                Some(sge) => ring.stage_receive(ledger.next_id(), &[sge]),
                None => {
                    scratch.sges.clear();
                    buffer
                        .scatter(self.pd, max_sge, &mut scratch.sges)
                        .map_err(refuse)?;
                    ring.stage_receive(ledger.next_id(), &scratch.sges)
                }
            };
            staged.map_err(|error| refuse(error.into()))?;
            ledger.enter_receive(account, take(buffer), *tag);
        }
        Ok(())
    }

    fn post_by_call(
        &self,
        queue: &mut raw::RecvQueue,
        CompletionQueue {
            ledger, scratch, ..
        }: &mut CompletionQueue,
        account: u32,
        receives: &mut [Receive],
    ) -> Result<(), Refusal> {
        scratch.clear();
        let staged = receives
            .iter()
            .enumerate()
            .try_for_each(|(accepted, receive)| {
                let listed = receive
                    .buffer
                    .scatter(self.pd, queue.max_sge, &mut scratch.sges);
                listed.map_err(|error| Refusal { accepted, error })?;
                scratch.extents.push((scratch.sges.len(), 0));
                Ok(())
            });

        let mut batch: Vec<RecvRequest<'_>> = take(&mut scratch.receives);
        let parts = lists(&scratch.sges, &scratch.extents).zip(ledger.next_ids());
        batch.extend(parts.map(|(sges, id)| RecvRequest { id, sges }));
        // SAFETY: the buffers of accepted receives go into the ledger just below, which lends them
        // out again only when they have completed.
        let posted = unsafe { queue.post(&batch) };
        let accepted = posted
            .as_ref()
            .map_or_else(|refusal| refusal.accepted, |()| batch.len());
        scratch.receives = recycle(batch);

        for Receive { buffer, tag } in receives.iter_mut().take(accepted) {
            ledger.enter_receive(account, take(buffer), *tag);
        }
        posted.and(staged)
    }
}

#[cold]
fn failed() -> Error {
    Error::new(
        ErrorKind::InvalidState,
        "the queue pair has failed, and takes no more receives",
    )
}
