//! Posting receives.

use std::mem::take;
use std::slice;
use std::sync::Arc;

use super::account::Entry;
use super::cq::Seat;
use super::scratch::{lists, recycle};
use super::{CompletionQueue, Receive, settle_batch};
use crate::abi::QpState;
use crate::pd::PdId;
use crate::provider::Receives;
use crate::raw::{self, RecvRequest, Refusal};
use crate::ring::{Staging, rarely};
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
        Receive { buffer, tag }: Receive,
    ) -> Result<(), Failure<Receive>> {
        let mut entry = Entry { buffer, tag };
        if self.calm.holds()
            && let Receives::Ring(ring) = &mut queue.end
            && cq.is_first(self.seat)
        {
            let publish = |id, buffer: &mut Buffer| {
                buffer.post_sole(self.pd, |sge| ring.post_receive(id, slice::from_ref(sge)).is_ok())
            };
            let Err(refused) = cq.ledger.try_first(entry, publish) else {
                return Ok(());
            };
            entry = refused;
        }
        rarely();
        // Taking the result apart keeps the usual one out of memory.
        self.submit_one(queue, cq, entry)?;
        Ok(())
    }

    #[inline]
    pub(super) fn post_batch(
        &mut self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        receives: &mut Vec<Receive>,
    ) -> Result<usize> {
        if self.calm.holds()
            && let Receives::Ring(ring) = &mut queue.end
            && let Some(account) = cq.find(self.seat)
        {
            let (room, ids) = (cq.ledger.recv_room(account), cq.ledger.next_ids(account));
            let mut staging = ring.staging();
            let fitting = receives.iter().take(room).zip(ids);
            let staged = fitting
                .take_while(|(it, id)| self.stage(&mut staging, queue.max_sge, *id, &it.buffer));
            let accepted = staged.count();
            staging.publish();
            if accepted > 0 {
                cq.ledger.enter_receives(
                    account,
                    receives.drain(..accepted).map(|Receive { buffer, tag }| Entry { buffer, tag }),
                );
                return Ok(accepted);
            }
        }
        self.submit_batch(queue, cq, receives)
    }

    #[inline(never)]
    fn submit_batch(
        &mut self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        receives: &mut Vec<Receive>,
    ) -> Result<usize> {
        let outcome = self.submit(queue, cq, receives);
        settle_batch(receives, outcome)
    }

    /// Writes a receive to the ring, if it is sound and fits.
    #[inline(always)]
    fn stage(&self, ring: &mut Staging<'_>, max_sge: u32, id: u64, buffer: &Buffer) -> bool {
        if let Some(sge) = buffer.sole_sge(self.pd) {
            return ring.stage_receive(id, slice::from_ref(sge)).is_ok();
        }
        ring.stage_listed(id, max_sge, buffer.receive_sges(self.pd)).is_some()
    }

    /// Posts any receive to a ring, or else submits it.
    #[inline(never)]
    fn submit_one(
        &mut self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        mut entry: Entry,
    ) -> Result<(), Failure<Receive>> {
        if self.calm.holds()
            && let Receives::Ring(ring) = &mut queue.end
            && let Some(account) = cq.find(self.seat)
        {
            let publish = |id, buffer: &mut Buffer| {
                let mut staging = ring.staging();
                let staged = self.stage(&mut staging, queue.max_sge, id, buffer);
                if staged {
                    staging.publish();
                    buffer.await_message();
                }
                staged
            };
            let Err(refused) = cq.ledger.try_receive(account, entry, publish) else {
                return Ok(());
            };
            entry = refused;
        }
        let mut receive = Receive { buffer: entry.buffer, tag: entry.tag };
        let outcome = self.submit(queue, cq, slice::from_mut(&mut receive));
        outcome.map_err(|refusal| refusal.error.returning(receive))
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
        let parts = lists(&scratch.sges, &scratch.extents).zip(ledger.next_ids(account));
        batch.extend(parts.map(|(sges, id)| RecvRequest { id, sges }));
        // SAFETY: the buffers of accepted receives go into the ledger just below, which lends them
        // out again only when they have completed.
        let posted = unsafe { queue.post(&batch) };
        let accepted = posted.as_ref().map_or_else(|refusal| refusal.accepted, |()| batch.len());
        scratch.receives = recycle(batch);

        let entries = receives[..accepted]
            .iter_mut()
            .map(|it| Entry { buffer: take(&mut it.buffer), tag: it.tag });
        ledger.enter_receives(account, entries);
        posted.and(staged)
    }
}

#[cold]
fn failed() -> Error {
    Error::new(ErrorKind::InvalidState, "the queue pair has failed, and takes no more receives")
}
