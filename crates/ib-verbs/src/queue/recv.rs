//! Posting receives.

use std::mem::{self, take};
use std::slice;
use std::sync::Arc;

use super::account::{Entry, Intake, id_after};
use super::cq::Seat;
use super::scratch::{lists, recycle};
use super::{CompletionQueue, Receive, settle_batch};
use crate::abi::QpState;
use crate::pd::PdId;
use crate::provider::Receives;
use crate::raw::{self, RecvRequest, Refusal};
use crate::ring::{Producer, rarely};
use crate::sys::Calm;
use crate::{Buffer, Error, ErrorKind, Failure, QpControl, Result};

/// The receiving half of a [`QueuePair`](crate::QueuePair).
#[derive(Debug)]
pub struct RecvQueue {
    pub(super) raw: raw::RecvQueue,
    pub(super) inbox: Inbox,
    pub(super) control: Arc<QpControl>,
}

impl RecvQueue {
    /// The queue pair that this belongs to.
    pub fn control(&self) -> &QpControl {
        &self.control
    }

    /// How many of its receives have yet to complete on `cq`: none, if that is not its CQ. Those of
    /// an SRQ do not count.
    pub fn outstanding(&self, cq: &CompletionQueue) -> u32 {
        let own = cq.find(self.inbox.seat).filter(|_| !self.inbox.defers);
        own.map_or(0, |account| cq.ledger.outstanding_on(account))
    }

    pub(crate) fn shared_control(&self) -> Arc<QpControl> {
        self.control.clone()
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
        self.inbox.post(&mut self.raw, cq, receive.into())
    }

    /// Posts as many as it can from the front of `receives`, and publishes them together. Those
    /// are removed and counted, and the rest stay. It fails only if it can post none.
    #[inline]
    pub fn post_batch(
        &mut self,
        cq: &mut CompletionQueue,
        receives: &mut Vec<Receive>,
    ) -> Result<usize> {
        self.inbox.post_batch(&mut self.raw, cq, receives)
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
    pd: PdId,
    /// Whether this is a queue pair that takes its receives from the SRQ at `seat`.
    defers: bool,
    /// Holds only while the queue takes scatter entries and [`admit`](Self::admit) lets posts in.
    calm: Calm,
}

/// A post first tries the usual case, which is small enough to inline: a ring with room, and a
/// sound request. Any other is left to `submit`, which serves every provider and explains a refusal.
impl Inbox {
    pub(super) fn new(seat: Seat, pd: PdId) -> Self {
        Self { seat, pd, defers: false, calm: Calm::default() }
    }

    /// The inbox of a queue pair that uses this SRQ. It refuses every post.
    pub(super) fn deferring(&self) -> Self {
        Self { defers: true, ..Self::new(self.seat, self.pd) }
    }

    #[inline(always)]
    pub(super) fn post(
        &mut self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        receive: Receive,
    ) -> Result<(), Failure<Receive>> {
        let pd = self.pd;
        if let Some(ring) = self.usual(&mut queue.end, cq)
            && let Some(first) = cq.ledger.first_with_room(1)
        {
            let (id, buffer) = (first.next_id(), &receive.buffer);
            if let Some(sge) = buffer.sole_sge(pd) {
                let (mut intake, capacity) = (first.intake(), buffer.capacity());
                if ring.post_receive(id, slice::from_ref(sge)).is_ok() {
                    intake.push(Entry {
                        buffer: receive.buffer.awaiting(capacity),
                        tag: receive.tag,
                    });
                    return Ok(());
                }
            } else if ring.post_listed(id, queue.max_sge, buffer.receive_sges(pd)) {
                first.intake().push(Entry { buffer: receive.buffer.awaiting(0), tag: receive.tag });
                return Ok(());
            }
        }
        rarely();
        // Taking the request and the result apart keeps the usual ones out of memory.
        self.submit_one(queue, cq, receive.buffer, receive.tag)?;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn post_batch(
        &mut self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        receives: &mut Vec<Receive>,
    ) -> Result<usize> {
        let mut staged = 0;
        if let Some(ring) = self.usual(&mut queue.end, cq)
            && let Some(first) = cq.ledger.first_with_room(receives.len())
        {
            staged = self.stage_singles(ring, &mut first.intake(), receives);
            if staged == receives.len() {
                ring.publish();
                forget_front(receives, staged);
                return Ok(staged);
            }
        }
        rarely();
        self.submit_batch(queue, cq, receives, staged)
    }

    /// The ring, if this is the first receive queue of `cq` and nothing has happened to it.
    #[inline(always)]
    fn usual<'r>(&self, end: &'r mut Receives, cq: &CompletionQueue) -> Option<&'r mut Producer> {
        match end {
            Receives::Ring(ring) if self.calm.holds() && cq.is_first(self.seat) => Some(ring),
            _ => {
                rarely();
                None
            }
        }
    }

    /// Posts what follows the first `staged` of a batch, which are in the ring but not published.
    #[inline(never)]
    fn submit_batch(
        &mut self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        receives: &mut Vec<Receive>,
        staged: usize,
    ) -> Result<usize> {
        let accepted = staged + self.post_to_ring(queue, cq, &mut receives[staged..], staged > 0);
        if accepted > 0 {
            forget_front(receives, accepted);
            return Ok(accepted);
        }
        let outcome = self.submit(queue, cq, receives);
        settle_batch(receives, outcome)
    }

    #[inline(never)]
    fn submit_one(
        &mut self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        mut buffer: Buffer,
        tag: u64,
    ) -> Result<(), Failure<Receive>> {
        if self.calm.holds()
            && let Receives::Ring(ring) = &mut queue.end
            && let Some(account) = cq.find(self.seat)
            && cq.ledger.recv_room(account) > 0
            && ring.post_listed(
                cq.ledger.next_id(account),
                queue.max_sge,
                buffer.receive_sges(self.pd),
            )
        {
            buffer.await_message();
            cq.ledger.enter_receives(account, |intake| {
                intake.push(Entry { buffer, tag });
                1
            });
            return Ok(());
        }
        let mut receive = Receive { buffer, tag };
        let outcome = self.submit(queue, cq, slice::from_mut(&mut receive));
        outcome.map_err(|refusal| refusal.error.returning(receive))
    }

    /// Posts receives to a ring until one is unsound or does not fit, takes their buffers, and
    /// counts them. A batch that has `begun` goes on whatever has happened since.
    #[inline(always)]
    fn post_to_ring(
        &self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        receives: &mut [Receive],
        begun: bool,
    ) -> usize {
        let (Receives::Ring(ring), Some(account), true) =
            (&mut queue.end, cq.find(self.seat), begun || self.calm.holds())
        else {
            return 0;
        };
        let fitting = receives.len().min(cq.ledger.recv_room(account));
        let (receives, mut count) = (&mut receives[..fitting], 0);
        cq.ledger.enter_receives(account, |intake| {
            while let Some(Receive { buffer, tag }) = receives.get_mut(count)
                && ring.stage_listed(intake.id(), queue.max_sge, buffer.receive_sges(self.pd))
            {
                buffer.await_message();
                intake.push(Entry { buffer: buffer.take(), tag: *tag });
                count += 1 + self.stage_singles(ring, intake, &mut receives[count + 1..]);
            }
            ring.publish();
            count
        })
    }

    /// The quick way with the leading receives that have one buffer each. It takes those buffers,
    /// and counts them.
    #[inline(always)]
    fn stage_singles(
        &self,
        ring: &mut Producer,
        intake: &mut Intake<'_>,
        receives: &mut [Receive],
    ) -> usize {
        let pd = self.pd;
        ring.stage_singles(receives.len(), |index, slot| {
            let Receive { buffer, tag } = &mut receives[index];
            let (sge, capacity, tag) = (buffer.sole_sge(pd)?, buffer.capacity(), *tag);
            let written = slot.write(intake.id(), sge);
            intake.push(Entry { buffer: buffer.take().awaiting(capacity), tag });
            Some(written)
        })
    }

    /// The queue's account, if it may be posted to now.
    fn admit(&self, queue: &raw::RecvQueue, cq: &CompletionQueue) -> Result<u32> {
        if self.defers {
            return Err(uses_srq());
        }
        queue.process.check()?;
        if queue.state.get() == QpState::ERR {
            return Err(failed());
        }
        cq.account(self.seat)
    }

    /// Posts `receives` to any provider, and moves the buffers of those accepted into the ledger.
    #[inline(never)]
    fn submit(
        &mut self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        receives: &mut [Receive],
    ) -> Result<(), Refusal> {
        self.calm = Calm::renew(|| queue.max_sge > 0 && self.admit(queue, cq).is_ok());
        let account = self.admit(queue, cq).map_err(|error| Refusal { accepted: 0, error })?;
        let (room, wanted) = (cq.ledger.recv_room(account), receives.len());
        self.post_by_call(queue, cq, account, &mut receives[..room.min(wanted)])?;
        if room < wanted {
            return Err(Refusal { accepted: room, error: cq.ledger.full(account, 0) });
        }
        Ok(())
    }

    fn post_by_call(
        &self,
        queue: &mut raw::RecvQueue,
        CompletionQueue { ledger, scratch, .. }: &mut CompletionQueue,
        account: u32,
        receives: &mut [Receive],
    ) -> Result<(), Refusal> {
        scratch.clear();
        let staged = receives.iter().enumerate().try_for_each(|(accepted, receive)| {
            let listed = receive.buffer.scatter(self.pd, queue.max_sge, &mut scratch.sges);
            listed.map_err(|error| Refusal { accepted, error })?;
            scratch.extents.push((scratch.sges.len(), 0));
            Ok(())
        });

        let mut batch: Vec<RecvRequest<'_>> = take(&mut scratch.receives);
        let (first, parts) =
            (ledger.next_id(account), lists(&scratch.sges, &scratch.extents).enumerate());
        batch.extend(
            parts.map(|(index, (sges, _))| RecvRequest { id: id_after(first, index), sges }),
        );
        // SAFETY: the buffers of accepted receives go into the ledger just below, which lends them
        // out again only when they have completed.
        let posted = unsafe { queue.post(&batch) };
        let accepted = posted.as_ref().map_or_else(|refusal| refusal.accepted, |()| batch.len());
        scratch.receives = recycle(batch);

        ledger.enter_receives(account, |intake| {
            for Receive { buffer, tag } in &mut receives[..accepted] {
                buffer.await_message();
                intake.push(Entry { buffer: take(buffer), tag: *tag });
            }
            accepted
        });
        posted.and(staged)
    }
}

/// Removes receives whose buffers have been taken, without looking for anything to drop.
#[inline(always)]
fn forget_front(receives: &mut Vec<Receive>, count: usize) {
    receives.drain(..count).for_each(mem::forget);
}

#[cold]
fn failed() -> Error {
    Error::new(ErrorKind::InvalidState, "the queue pair has failed, and takes no more receives")
}
