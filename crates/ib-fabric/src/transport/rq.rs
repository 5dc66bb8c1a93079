//! The device's end of a receive queue.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use ib_uverbs::abi::{EventType, Wc};

use super::cq::{LockedCq, Staged, Unwritten, publish};
use super::view::View;
use crate::format::{Cqe, DeviceEnd, RingFormat, RqReader};
use crate::member::Held;
use crate::shared::{BRIEFLY, HAZARDS, Kind, RqRecord, futex};

/// A request's question to a queue's mirror, which outlasts an attempt.
#[derive(Clone, Copy)]
pub(super) struct Question {
    /// The queue's record, and its cursor then.
    about: (usize, u32),
    number: u32,
}

/// The right to fill and consume a queue's receives.
pub(crate) struct LockedRq<'a, F> {
    view: View<'a>,
    index: u32,
    pub(super) record: &'a RqRecord,
    _held: Held<'a>,
    format: PhantomData<F>,
}

impl<'a, F: RingFormat> LockedRq<'a, F> {
    /// Locks the queue, and sees to whatever its last holder left unfinished.
    #[inline(always)]
    pub(crate) fn new(view: View<'a>, index: u32, patience: Duration) -> Option<Self> {
        let record = view.tables().rq(index);
        let held = view.member.acquire(&record.ring.lock, patience)?;
        let unfinished = record.journalled_in.load(Acquire) | record.proxied_by.load(Acquire);
        if unfinished != 0 && !Self::recover(view, record, patience) {
            return None;
        }
        Some(Self { view, index, record, _held: held, format: PhantomData })
    }

    #[cold]
    fn recover(view: View<'_>, record: &RqRecord, patience: Duration) -> bool {
        let RqRecord { journalled_in, proxied_by, .. } = record;
        if let Some(cq) = journalled_in.load(Relaxed).checked_sub(1) {
            if LockedCq::<F>::new(view, cq, patience).is_none() {
                return false;
            }
            journalled_in.store(0, Release);
        }
        if let Some(hazard) = proxied_by.load(Relaxed).checked_sub(1) {
            let hazard = &view.hazards()[hazard as usize % HAZARDS];
            // Its requester may have died before it woke the responder.
            view.member.wake(view.slot());
            if !futex::poll_until(patience, || hazard.is_idle()) {
                return false;
            }
            proxied_by.store(0, Release);
        }
        true
    }

    /// Keeps the lock without a guard, and returns the index to resume it by.
    pub(super) fn park(self) -> u32 {
        ManuallyDrop::new(self).index
    }

    #[inline(always)]
    pub(super) fn resume(view: View<'a>, index: u32) -> Self {
        let record = view.tables().rq(index);
        Self { view, index, record, _held: Held(&record.ring.lock), format: PhantomData }
    }

    /// The posted receives, which must not outlast the lock.
    #[inline(always)]
    pub(super) fn reader(&self) -> Option<F::Rq> {
        self.view.open(&self.record.ring, self.record.ring.cursor())
    }

    /// Whether its program may have posted receives that bear on the next message.
    #[inline(always)]
    pub(super) fn may_be_behind(&self) -> bool {
        self.record.ring.mirrored.load(Relaxed) != 0
            && self.reader().is_some_and(|mut it| it.waiting() <= self.record.limit.load(Relaxed))
    }

    /// Has the owner's mirror copy what was posted before the request came, and says whether it has.
    #[cold]
    pub(super) fn catch_up(&self, question: &Cell<Option<Question>>) -> bool {
        let RqRecord { asked, served, .. } = self.record;
        let passed = self.reader().map_or(0, |reader| reader.cursor().own);
        let about = (ptr::from_ref(self.record).addr(), passed);
        let number = question.get().filter(|it| it.about == about).map_or_else(
            || {
                let number = asked.fetch_add(1, Release).wrapping_add(1);
                self.view.flag(Kind::Rq, self.index);
                number
            },
            |it| it.number,
        );
        question.set(Some(Question { about, number }));
        // Pairs with the owner's release, after which the ring shows those receives.
        let behind =
            || Some(served.load(Acquire)).filter(|it| (it.wrapping_sub(number) as i32) < 0);
        behind().inspect(|&seen| futex::wait(served, seen, Some(BRIEFLY)));
        behind().is_none()
    }

    /// Completes the front receive on `cq`, unless `wanted` is false once that is locked.
    #[inline]
    pub(super) fn complete(
        &self,
        cq: u32,
        cqe: Cqe<'_>,
        reader: &mut F::Rq,
        wanted: impl FnOnce() -> bool,
    ) -> Result<bool, Unwritten> {
        let mut cq = LockedCq::new(self.view, cq, BRIEFLY).ok_or(Unwritten::Busy)?;
        if !wanted() {
            return Ok(false);
        }
        let staged = cq.stage_one(cqe)?;
        reader.advance();
        self.commit(cq, &staged, reader);
        Ok(true)
    }

    /// Completes the receives that `reader` has passed with the staged CQEs, and unlocks their CQ.
    #[inline(always)]
    pub(super) fn commit(&self, mut cq: LockedCq<'_, F>, staged: &Staged<F>, reader: &F::Rq) {
        cq.commit_receives(staged, self.index, reader);
        drop(cq);
        let limit = self.record.limit.load(Relaxed);
        if limit != 0 {
            Self::check_limit(self.view, self.index, limit);
        }
    }

    /// Raises the event of a locked SRQ if it holds fewer than `limit` receives.
    #[cold]
    fn check_limit(view: View<'a>, index: u32, limit: u32) {
        let rq = ManuallyDrop::new(Self::resume(view, index));
        let left = rq.reader().map_or(0, |mut reader| reader.waiting());
        if left < limit && rq.record.limit.compare_exchange(limit, 0, Relaxed, Relaxed).is_ok() {
            view.raise(Kind::Rq, index, EventType::SRQ_LIMIT_REACHED);
        }
    }

    /// Drops every posted receive without a completion.
    pub(crate) fn clear(&self) {
        let Some(mut reader) = self.reader() else { return };
        while reader.front().is_some() {
            reader.advance();
        }
        publish(&reader, &self.record.ring);
    }

    /// Completes every posted receive as `wc` says. False if some must wait for another try.
    pub(super) fn flush(&self, cq: u32, wc: Wc) -> bool {
        while let Some(mut reader) = self.reader()
            && let Some(wr_id) = reader.front().map(|receive| receive.id)
        {
            match self.complete(cq, Cqe::new(&Wc { wr_id, ..wc }, false), &mut reader, || true) {
                Ok(_) => {}
                Err(Unwritten::Busy) => return false,
                Err(Unwritten::Broken) => {
                    drop(reader);
                    self.clear();
                }
            }
        }
        true
    }
}
