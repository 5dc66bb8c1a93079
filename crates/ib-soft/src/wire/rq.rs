//! The device's end of a receive queue.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use ib_verbs::abi::{EventType, Wc};

use super::Host;
use super::cq::{LockedCq, Unwritten};
use super::rings::{Draft, Receives};
use super::{BRIEFLY, errand};
use crate::member::Held;
use crate::shared::futex;
use crate::shared::records::{Kind, RqRecord, SEATS};

/// The right to fill and consume a queue's receives.
pub(crate) struct LockedRq<'a> {
    host: Host<'a>,
    index: u32,
    pub(crate) record: &'a RqRecord,
    _held: Held<'a>,
}

impl<'a> LockedRq<'a> {
    /// Locks the queue, and sees to whatever its last holder left unfinished.
    #[inline(always)]
    pub(crate) fn new(host: Host<'a>, index: u32, patience: Duration) -> Option<Self> {
        let record = host.tables().rq(index);
        let held = host.node.acquire(&record.lock, patience)?;
        let unfinished = record.journalled_in.load(Acquire) | record.errand_from.load(Acquire);
        if unfinished != 0 && !Self::recover(host, record, patience) {
            return None;
        }
        Some(Self { host, index, record, _held: held })
    }

    #[cold]
    fn recover(host: Host<'_>, record: &RqRecord, patience: Duration) -> bool {
        let RqRecord { journalled_in, errand_from, .. } = record;
        if let Some(cq) = journalled_in.load(Relaxed).checked_sub(1) {
            if LockedCq::new(host, cq, patience).is_none() {
                return false;
            }
            journalled_in.store(0, Release);
        }
        if let Some(seat) = errand_from.load(Relaxed).checked_sub(1) {
            let seat = &host.seats()[seat as usize % SEATS];
            // Its asker may have died before it rang.
            host.node.ring(host.slot());
            if !futex::poll_until(patience, || errand::is_idle(seat)) {
                return false;
            }
            errand_from.store(0, Release);
        }
        true
    }

    /// Keeps the lock without a guard, and returns the index to resume it by.
    pub(super) fn park(self) -> u32 {
        ManuallyDrop::new(self).index
    }

    #[inline(always)]
    pub(super) fn resume(host: Host<'a>, index: u32) -> Self {
        let record = host.tables().rq(index);
        Self { host, index, record, _held: Held(&record.lock) }
    }

    /// The ring's reading end, for work on the whole queue. A ring with a wild index has none.
    pub(crate) fn reader(&self) -> Option<ipath::rq::Reader> {
        self.record.bookmark.forget();
        // SAFETY: the lock makes this the only consumer, and the program only produces.
        unsafe { ipath::rq::Reader::new(self.host.rq_ring(self.record)?.ring()) }.ok()
    }

    /// The posted receives, which must not outlast the lock.
    #[inline(always)]
    pub(super) fn receives(&self) -> Option<Receives<'a>> {
        // SAFETY: the queue is locked, and each caller is done with them before it unlocks.
        unsafe { Receives::new(self.host, self.record) }
    }

    /// Completes the receive before `rest` on `cq`, unless `wanted` is false once that is locked.
    #[inline]
    pub(super) fn complete(
        &self,
        cq: u32,
        (wc, solicited): (&Wc, bool),
        rest: Receives<'_>,
        wanted: impl FnOnce() -> bool,
    ) -> Result<bool, Unwritten> {
        let mut cq = LockedCq::new(self.host, cq, BRIEFLY).ok_or(Unwritten::Busy)?;
        if !wanted() {
            return Ok(false);
        }
        let draft = cq.draft_of(wc, solicited)?;
        self.commit(cq, &draft, rest);
        Ok(true)
    }

    /// Completes the receives before `rest` with the draft's completions, and unlocks their CQ.
    #[inline(always)]
    pub(super) fn commit(&self, mut cq: LockedCq<'_>, draft: &Draft<'_>, rest: Receives<'_>) {
        cq.commit_receives(draft, self.index, rest);
        drop(cq);
        let limit = self.record.limit.load(Relaxed);
        if limit != 0 {
            Self::check_limit(self.host, self.index, limit);
        }
    }

    /// Raises the event of a locked SRQ if it holds fewer than `limit` receives.
    #[cold]
    fn check_limit(host: Host<'_>, index: u32, limit: u32) {
        let rq = ManuallyDrop::new(LockedRq::resume(host, index));
        let left = rq.reader().and_then(|mut reader| reader.waiting().ok()).unwrap_or(0);
        if left < limit && rq.record.limit.compare_exchange(limit, 0, Relaxed, Relaxed).is_ok() {
            host.raise(Kind::Rq, index, EventType::SRQ_LIMIT_REACHED);
        }
    }

    /// Drops every posted receive without a completion.
    pub(crate) fn clear(&self) {
        self.reader().map(|mut reader| reader.take(usize::MAX, |_| {}));
    }

    /// Completes every posted receive as `wc` says. False if some must wait for another try.
    pub(super) fn flush(&self, cq: u32, wc: Wc) -> bool {
        while let Some((front, rest)) = self.receives().and_then(Receives::split_first) {
            match self.complete(cq, (&Wc { wr_id: front.id, ..wc }, false), rest, || true) {
                Ok(_) => {}
                Err(Unwritten::Busy) => return false,
                Err(Unwritten::Broken) => self.clear(),
            }
        }
        true
    }
}
