//! Posting receives.

use std::sync::Arc;
use std::{mem, slice};

use ib_provider::{PostRecv, WriteReceives, rarely};
use ib_sys::Epoch;

use super::scratch::{collect, forget_front, recycle};
use super::{CompletionQueue, Receive};
use crate::abi::QpState;
use crate::pd::PdId;
use crate::raw::{self, RecvRequest, Refusal, with_recv_end};
use crate::tracker::{Accepted, Posting, QueueId, Tracker};
use crate::{Buffer, Error, ErrorKind, Failure, QpControl, QueueCounters, Result};

/// The receiving half of a [`QueuePair`](crate::QueuePair).
///
/// ```
/// use ib_verbs::{QpOptions, Receive};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// let mut cq = pd.context().create_cq(16)?;
/// let (_, mut queue) = pd.create_qp(&QpOptions::rc(), &mut cq)?.split();
/// let mut receives: Vec<_> = pd.buffers(8, 4096)?.into_iter().map(Receive::new).collect();
/// assert_eq!(queue.post_batch(&mut cq, &mut receives)?, 8);
/// assert_eq!((receives.len(), queue.outstanding(&cq)), (0, 8));
/// # Ok::<(), ib_verbs::Error>(())
/// ```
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
    /// an SRQ do not count. It takes time in proportion to the queue's depth at worst.
    pub fn outstanding(&self, cq: &CompletionQueue) -> u32 {
        cq.tracker.outstanding_on(self.tracked.id)
    }

    /// What it has refused, failed and still holds on `cq`: all 0, if that is not its CQ or it has
    /// an SRQ.
    pub fn counters(&self, cq: &CompletionQueue) -> QueueCounters {
        cq.tracker.counters_of(self.tracked.id)
    }

    /// Posts a receive, whose buffer `cq` holds until it completes.
    ///
    /// # Errors
    ///
    /// The failure hands the receive back.
    ///
    /// - [`Full`](crate::ErrorKind::Full) if the queue or `cq` has no room. Poll, and post again.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if `cq` is not the queue's, the buffer
    ///   is of another protection domain or has too many segments, or the queue pair has an SRQ.
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) once the queue pair is known to have
    ///   failed, because some devices would never flush the receive.
    /// - [`Forked`](crate::ErrorKind::Forked) in a forked child and, where the provider posts by
    ///   command, as [any command](crate::Error#commands).
    #[inline(always)]
    #[doc(alias = "ibv_post_recv")]
    pub fn post(
        &mut self,
        cq: &mut CompletionQueue,
        receive: impl Into<Receive>,
    ) -> Result<(), Failure<Receive>> {
        self.tracked.post(&mut self.raw, cq, receive.into())
    }

    /// Posts as many as it can from the front of `receives`, with few calls to the device for each
    /// run of single buffers. Those are removed and counted, and the rest stay.
    ///
    /// # Errors
    ///
    /// As [`post`](Self::post), but only if it can post none.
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
#[derive(Debug)]
pub(super) struct Tracked {
    /// [`QueueId::NONE`] for a queue pair that has an SRQ.
    pub(super) id: QueueId,
    pub(super) depth: u32,
    pd: PdId,
    /// Lasts only while the queue [takes receives](Self::check), and scatter entries in those.
    epoch: Epoch,
}

impl Tracked {
    pub(super) fn new(id: QueueId, depth: u32, pd: PdId) -> Self {
        Self { id, depth, pd, epoch: Epoch::default() }
    }

    /// Starts to post one receive and gives its id, if the queue is known to take it.
    #[inline(always)]
    fn reserve<'a>(&self, tracker: &'a mut Tracker) -> Option<(Posting<'a>, u64)> {
        let posting = tracker.posting(self.id).filter(|it| it.receive_credits() > 0)?;
        posting.next_receive().map(|id| (posting, id))
    }

    #[inline(always)]
    pub(super) fn post(
        &mut self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        #[allow(unused_mut, reason = "only a ring that a feature names is posted to here")]
        Receive { mut buffer, tag }: Receive,
    ) -> Result<(), Failure<Receive>> {
        if with_recv_end!(&mut queue.end, end => self.write(end, &mut cq.tracker, &mut buffer, tag), _ => false)
        {
            return Ok(());
        }
        // Taking the result apart keeps the usual one out of memory.
        self.post_by_call(queue, cq, buffer, tag)?;
        Ok(())
    }

    /// Posts to an end whose type is known, and takes the buffer unless that declines.
    #[inline(always)]
    #[allow(dead_code, reason = "only a feature makes a type known")]
    fn write(
        &self,
        end: &mut impl WriteReceives,
        tracker: &mut Tracker,
        buffer: &mut Buffer,
        tag: u64,
    ) -> bool {
        let Some((mut posting, id)) = self.reserve(tracker).filter(|_| self.epoch.is_current())
        else {
            rarely();
            return false;
        };
        macro_rules! post {
            ($sges:expr, $is_chain:expr) => {{
                // SAFETY: as in `submit`. In this epoch, the queue takes scatter entries.
                if !unsafe { end.post_list(id, $sges) } {
                    rarely();
                    return false;
                }
                let is_chain = $is_chain;
                posting.push_receive(Accepted::receive(tag, buffer.post_whole()).chained(is_chain));
                posting.finish(1);
                true
            }};
        }
        if let Some(&sge) = buffer.sole_sge(self.pd) {
            return post!([Some(sge)].into_iter(), false);
        }
        rarely();
        post!(buffer.scatter(self.pd), buffer.has_segment())
    }

    /// Posts any receive to any provider, or explains its refusal.
    #[inline(never)]
    fn post_by_call(
        &mut self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        mut buffer: Buffer,
        tag: u64,
    ) -> Result<(), Failure<Receive>> {
        match self.submit(queue, cq, &mut buffer, tag) {
            Ok(()) => Ok(()),
            Err(error) => Err(error.returning(Receive { buffer, tag })),
        }
    }

    /// Takes the buffer if the receive is accepted.
    #[inline(always)]
    fn submit(
        &mut self,
        queue: &mut raw::RecvQueue,
        CompletionQueue { tracker, scratch, .. }: &mut CompletionQueue,
        buffer: &mut Buffer,
        tag: u64,
    ) -> Result<()> {
        let is_usual = self.epoch.is_current();
        if !is_usual {
            self.check(queue, tracker)?;
        }
        let (mut posting, id) = loop {
            if let Some(reserved) = self.reserve(tracker) {
                break reserved;
            } else if !tracker.skip_occupied(self.id) {
                return Err(tracker.refusal(self.id));
            }
        };
        let (end, max_sge) = (queue.end.as_dyn(), queue.max_sge);
        // SAFETY: the list fits the queue. The tracker holds the buffer until the receive completes,
        // and nothing can unwind before it has that.
        unsafe {
            if let Some(sge) = buffer.sole_sge(self.pd).filter(|_| is_usual) {
                end.post_one(id, sge)?;
            } else {
                let list = &mut scratch.sges[..max_sge as usize];
                let count = collect(buffer.scatter(self.pd), list);
                let count = count.ok_or_else(|| buffer.explain_list(max_sge, true))?;
                end.post(&[RecvRequest { id, sges: &list[..count] }])?;
            }
        }
        let is_chain = buffer.has_segment() && buffer.sole_sge(self.pd).is_none();
        posting.push_receive(Accepted::receive(tag, buffer.post_whole()).chained(is_chain));
        posting.finish(1);
        Ok(())
    }

    /// Fails unless the queue takes receives.
    #[cold]
    fn check(&mut self, queue: &raw::RecvQueue, tracker: &Tracker) -> Result<()> {
        let check = || {
            queue.process.check()?;
            if self.id == QueueId::NONE {
                return Err(raw::RecvQueue::uses_srq());
            } else if queue.state.get() == QpState::ERR {
                let text = "the queue pair has failed, and takes no more receives";
                return Err(Error::new(ErrorKind::InvalidState, text));
            }
            tracker.index(self.id).map(drop)
        };
        let (epoch, checked) = (Epoch::checked(|| queue.max_sge > 0 && check().is_ok()), check());
        self.epoch = epoch;
        checked
    }

    #[inline(always)]
    pub(super) fn post_batch(
        &mut self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        receives: &mut Vec<Receive>,
    ) -> Result<usize> {
        let count = match self.post_singles(queue, cq, receives) {
            Ok(count) if count == receives.len() => count,
            first => {
                rarely();
                self.post_rest(queue, cq, receives, first)?
            }
        };
        forget_front(receives, count);
        Ok(count)
    }

    /// Goes on with a batch whose `first` part has gone so. As with `write`, an error is reported only
    /// when nothing was accepted.
    #[inline(never)]
    fn post_rest(
        &mut self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        receives: &mut [Receive],
        first: Result<usize, Refusal>,
    ) -> Result<usize> {
        let (mut count, mut part) = (0, first);
        loop {
            match part {
                // It may only have come to the end of a row of slots.
                Ok(accepted @ 1..) => {
                    count += accepted;
                    part = self.post_singles(queue, cq, &mut receives[count..]);
                    continue;
                }
                Ok(_) => {}
                Err(Refusal { accepted: 0, error }) if count == 0 => return Err(error),
                Err(refusal) => return Ok(count + refusal.accepted),
            }
            let Some(Receive { buffer, tag }) = receives.get_mut(count) else { return Ok(count) };
            part = self
                .submit(queue, cq, buffer, *tag)
                .map_err(|error| Refusal { accepted: 0, error })
                .and_then(|()| {
                    count += 1;
                    self.post_singles(queue, cq, &mut receives[count..])
                });
        }
    }

    /// Posts the leading receives that have one buffer each, takes those buffers and counts them.
    #[inline(always)]
    fn post_singles(
        &self,
        queue: &mut raw::RecvQueue,
        cq: &mut CompletionQueue,
        receives: &mut [Receive],
    ) -> Result<usize, Refusal> {
        with_recv_end!(&mut queue.end,
            end => self.write_singles(end, &mut cq.tracker, receives),
            end => self.post_singles_by_call(&mut **end, cq, receives)
        )
    }

    /// Starts to post a batch, and says how much of it there may be room for.
    #[inline(always)]
    fn posting<'a>(&self, tracker: &'a mut Tracker, len: usize) -> Option<(Posting<'a>, usize)> {
        let posting = tracker.posting(self.id).filter(|_| self.epoch.is_current())?;
        let room = len.min(posting.receive_credits()).min(self.depth as usize);
        Some((posting, room))
    }

    /// Checks, writes and records each receive in one pass.
    #[inline(never)]
    #[allow(dead_code, reason = "only a feature makes a type known")]
    fn write_singles(
        &self,
        end: &mut impl WriteReceives,
        tracker: &mut Tracker,
        receives: &mut [Receive],
    ) -> Result<usize, Refusal> {
        let Some((mut posting, room)) = self.posting(tracker, receives.len()) else { return Ok(0) };
        let (mut row, pd, mut described) = (posting.receive_row(room), self.pd, 0);
        // SAFETY: as in `write`. Each index is below the row's length, and so the receives'.
        let posted = unsafe {
            end.post_each(
                row.len(),
                #[inline(always)]
                |index| {
                    let Receive { buffer, tag } = receives.get_unchecked_mut(index);
                    let sge = *buffer.sole_sge(pd)?;
                    let id =
                        row.fill(index, false, || Accepted::receive(*tag, buffer.post_whole()))?;
                    described = index + 1;
                    Some((id, sge))
                },
            )
        };
        let filled = *posted.as_ref().unwrap_or(&described);
        posting.pass(filled);
        posting.finish(filled);
        posted.inspect_err(|refusal| {
            let refused = receives[refusal.accepted..described].iter_mut().rev();
            refused.for_each(|receive| tracker.take_back(self.id, &mut receive.buffer));
        })
    }

    #[inline(never)]
    fn post_singles_by_call(
        &self,
        end: &mut dyn PostRecv,
        CompletionQueue { tracker, scratch, .. }: &mut CompletionQueue,
        receives: &mut [Receive],
    ) -> Result<usize, Refusal> {
        let Some((mut posting, room)) = self.posting(tracker, receives.len()) else { return Ok(0) };
        let (mut batch, pd): (Vec<RecvRequest<'_>>, _) =
            (mem::take(&mut scratch.receives), self.pd);
        batch.extend(receives[..room].iter().map_while(|receive| {
            let sges = slice::from_ref(receive.buffer.sole_sge(pd)?);
            Some(RecvRequest { id: posting.reserve_receive()?, sges })
        }));
        // SAFETY: as in `submit`.
        let posted = if batch.is_empty() { Ok(()) } else { unsafe { end.post(&batch) } };
        let count = posted.as_ref().map_or_else(|refusal| refusal.accepted, |()| batch.len());
        scratch.receives = recycle(batch);
        let accepted = receives[..count].iter_mut();
        posting.fill_receives(accepted.map(|it| Accepted::receive(it.tag, it.buffer.post_whole())));
        posted.map(|()| count)
    }
}
