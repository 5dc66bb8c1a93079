//! The device's end of a receive queue.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use ib_verbs::abi::{EventType, Wc};
use ib_verbs::ring::Ring;

use super::cq::{Consumed, LockedCq, Unwritten};
use super::visit::Host;
use super::{BRIEFLY, errand};
use crate::member::Held;
use crate::shared::futex;
use crate::shared::records::{Kind, RqRecord, SEATS};

/// Stores a receive ring's tail.
#[inline]
pub(super) fn set_tail(host: Host<'_>, rq: u32, tail: u32) {
    host.set_index(host.tables.rq(rq).ring.load(Relaxed), ipath::rq::geometry(0, 0).tail, tail);
}

/// The right to fill and consume a queue's receives.
pub(crate) struct LockedRq<'a> {
    host: Host<'a>,
    index: u32,
    pub(crate) record: &'a RqRecord,
    _held: Held<'a>,
}

impl<'a> LockedRq<'a> {
    /// Locks the queue, and sees to whatever its last holder left unfinished.
    #[inline]
    pub(crate) fn new(host: Host<'a>, index: u32, patience: Duration) -> Option<Self> {
        let record = host.tables.rq(index);
        let rq = Self { host, index, record, _held: host.node.acquire(&record.lock, patience)? };
        let unfinished = record.journalled_in.load(Acquire) | record.errand_from.load(Acquire);
        (unfinished == 0 || rq.recover(patience)).then_some(rq)
    }

    #[cold]
    fn recover(&self, patience: Duration) -> bool {
        let RqRecord { journalled_in, errand_from, .. } = self.record;
        if let Some(cq) = journalled_in.load(Relaxed).checked_sub(1) {
            if LockedCq::new(self.host, cq, patience).is_none() {
                return false;
            }
            journalled_in.store(0, Release);
        }
        if let Some(seat) = errand_from.load(Relaxed).checked_sub(1) {
            let seat = &self.host.seats()[seat as usize % SEATS];
            // Its asker may have died before it rang.
            self.host.node.ring(self.host.slot);
            if !futex::poll_until(patience, || errand::is_idle(seat)) {
                return false;
            }
            errand_from.store(0, Release);
        }
        true
    }

    /// Keeps the lock without a guard, and returns the index to resume it by.
    pub(super) fn park(self) -> u32 {
        std::mem::ManuallyDrop::new(self).index
    }

    pub(super) fn resume(host: Host<'a>, index: u32) -> Self {
        let record = host.tables.rq(index);
        Self { host, index, record, _held: Held(&record.lock) }
    }

    /// The ring, unless the queue has been destroyed.
    #[inline]
    pub(crate) fn ring(&self) -> Option<Ring> {
        let RqRecord { ring, depth, max_sge, .. } = self.record;
        let geometry = ipath::rq::geometry(depth.load(Relaxed), max_sge.load(Relaxed) as u8);
        self.host.ring(ring.load(Relaxed), geometry)
    }

    /// The ring's reading end. A ring with a wild index has none, and so looks empty.
    #[inline]
    pub(crate) fn reader(&self) -> Option<ipath::rq::Reader> {
        // SAFETY: the lock makes this the only consumer, and the program only produces.
        unsafe { ipath::rq::Reader::new(self.ring()?) }.ok()
    }

    /// Completes the front receive on `cq`, unless `wanted` is false once that is locked.
    /// `tail` is the ring's tail without the receive.
    #[inline]
    pub(super) fn complete(
        &self,
        cq: u32,
        (wc, solicited): (&Wc, bool),
        tail: u32,
        wanted: impl FnOnce() -> bool,
    ) -> Result<bool, Unwritten> {
        self.record.journalled_in.store(cq + 1, Release);
        let pushed =
            LockedCq::new(self.host, cq, BRIEFLY).ok_or(Unwritten::Busy).and_then(|mut cq| {
                if !wanted() {
                    return Ok(false);
                }
                cq.push(wc, solicited, Some(Consumed { rq: self.index, tail })).map(|()| true)
            });
        self.record.journalled_in.store(0, Release);
        let limit = self.record.limit.load(Relaxed);
        if limit != 0 {
            self.check_limit(limit);
        }
        pushed
    }

    fn check_limit(&self, limit: u32) {
        let left = self.reader().and_then(|mut reader| reader.waiting().ok()).unwrap_or(0);
        if left < limit && self.record.limit.compare_exchange(limit, 0, Relaxed, Relaxed).is_ok() {
            let Host { node, slot, tables } = self.host;
            node.raise(slot, tables, (Kind::Rq, self.index), EventType::SRQ_LIMIT_REACHED);
        }
    }

    /// Drops every posted receive without a completion.
    pub(crate) fn clear(&self) {
        self.reader().map(|mut reader| reader.take(usize::MAX, |_| {}));
    }

    /// Completes every posted receive as `wc` says. False if some must wait for another try.
    pub(super) fn flush(&self, cq: u32, wc: Wc) -> bool {
        while let Some(mut reader) = self.reader()
            && let Ok(Some(front)) = reader.front()
        {
            let wc = Wc { wr_id: front.request.id, ..wc };
            match self.complete(cq, (&wc, false), front.next_tail, || true) {
                Ok(_) => {}
                Err(Unwritten::Busy) => return false,
                Err(Unwritten::Broken) => self.clear(),
            }
        }
        true
    }
}
