//! The device's end of a completion queue, which several processes write to in turn.
//!
//! Completing a receive moves two rings: the receive ring's tail and this ring's head. The writer
//! fills the slots, stores both new indices in the CQ's journal as one word, and then carries them
//! out. If it dies, the next holder of the lock finds the word and does that instead.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use ib_provider::ring::Cursor;
use ib_uverbs::abi::{EventType, WcStatus};

use super::view::View;
use crate::format::{CqWriter, Cqe, DeviceEnd, RingFormat};
use crate::member::{Held, Member};
use crate::shared::{ARMED, ARMED_SOLICITED, BRIEFLY, CqRecord, FIRED, Kind, MIRRORED, RingRecord};

/// Why a completion was not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unwritten {
    /// Another process holds the lock.
    Busy,
    /// The CQ has overflowed, now or before, or has been destroyed.
    Broken,
}

/// A decision to move two rings: which receive queue, to which tail, and this CQ's head.
#[derive(Clone, Copy)]
struct Decision {
    rq: u32,
    tail: u32,
    head: u32,
}

/// The journal's word is a set top bit, the receive queue (16 bits), its tail (20) and the head (24).
impl Decision {
    #[inline(always)]
    fn pack(self) -> u64 {
        1 << 63 | u64::from(self.rq) << 44 | u64::from(self.tail) << 24 | u64::from(self.head)
    }

    fn unpack(word: u64) -> Self {
        let field = |shift: u32, bits: u32| (word >> shift) as u32 % (1 << bits);
        Self { rq: field(44, 16), tail: field(24, 20), head: field(0, 24) }
    }
}

/// CQEs that are in their slots, and that the program cannot see yet.
pub(super) struct Staged<F: RingFormat> {
    pub(super) writer: F::Cq,
    /// Whether one of them would fire a CQ that is armed for solicited completions only.
    solicited: bool,
}

impl<F: RingFormat> Staged<F> {
    /// `None` if the ring is full.
    #[inline(always)]
    pub(super) fn add(&mut self, cqe: Cqe<'_>) -> Option<()> {
        self.writer.stage(cqe)?;
        self.solicited |= cqe.solicited || cqe.wc.status != WcStatus::SUCCESS;
        Some(())
    }
}

pub(crate) struct LockedCq<'a, F> {
    view: View<'a>,
    index: u32,
    record: &'a CqRecord,
    /// Taken by the drop, so that the owner is woken outside the lock.
    held: Option<Held<'a>>,
    owes_wake: bool,
    format: PhantomData<F>,
}

impl<'a, F: RingFormat> LockedCq<'a, F> {
    #[inline(always)]
    pub(crate) fn new(view: View<'a>, index: u32, patience: Duration) -> Option<Self> {
        let record = view.tables().cq(index);
        let held = view.member.acquire(&record.ring.lock, patience)?;
        let unfinished = record.journal.load(Acquire);
        let owes_wake = unfinished != 0 && recover::<F>(view, record, unfinished);
        Some(Self { view, index, record, held: Some(held), owes_wake, format: PhantomData })
    }

    /// Starts to write CQEs, unless the CQ has overflowed or been destroyed. They must be committed
    /// or dropped before it is unlocked.
    #[inline(always)]
    pub(super) fn stage(&self) -> Option<Staged<F>> {
        let ring = Some(&self.record.ring).filter(|_| self.record.overflowed.load(Relaxed) == 0)?;
        Some(Staged { writer: self.view.open(ring, ring.cursor())?, solicited: false })
    }

    /// Stages one CQE. If that does not fit, the CQ has overflowed.
    #[inline(always)]
    pub(super) fn stage_one(&mut self, cqe: Cqe<'_>) -> Result<Staged<F>, Unwritten> {
        if let Some(mut staged) = self.stage()
            && staged.add(cqe).is_some()
        {
            return Ok(staged);
        }
        let CqRecord { ring, overflowed, .. } = self.record;
        if ring.place.load(Relaxed) != 0 && overflowed.swap(1, Relaxed) == 0 {
            self.view.tables().events(Kind::Cq, self.index).insert(EventType::CQ_ERR);
            self.owes_wake = true;
        }
        Err(Unwritten::Broken)
    }

    /// Shows the program the staged CQEs.
    #[inline(always)]
    pub(super) fn commit(&mut self, staged: &Staged<F>) {
        publish(&staged.writer, &self.record.ring);
        self.owes_wake |= notify(self.record, staged.solicited);
    }

    /// Likewise, and takes the receives that they are for, which `reader` has passed, off queue `rq`.
    #[inline(always)]
    pub(super) fn commit_receives(&mut self, staged: &Staged<F>, rq: u32, reader: &F::Rq) {
        let (queue, journal) = (self.view.tables().rq(rq), &self.record.journal);
        let decision = Decision { rq, tail: reader.cursor().own, head: staged.writer.cursor().own };
        queue.journalled_in.store(self.index + 1, Release);
        // Pairs with the load in `new`: whoever finds the decision also finds the slots written.
        journal.store(decision.pack(), Release);
        // The tail goes first, so that a program which sees a completion can post again.
        publish(reader, &queue.ring);
        self.commit(staged);
        journal.store(0, Release);
        queue.journalled_in.store(0, Release);
    }
}

/// Shows the program what an end has done, and leaves its cursor for the lock's next holder.
#[inline(always)]
pub(super) fn publish(end: &impl DeviceEnd, ring: &RingRecord) {
    let cursor = end.cursor();
    end.publish();
    ring.save(cursor);
}

/// Carries out the decision of a writer that has died, and says whether the owner must be woken.
/// It may be done twice: no one else moves either ring while the decision stands.
#[cold]
fn recover<F: RingFormat>(view: View<'_>, cq: &CqRecord, decision: u64) -> bool {
    fn finish<E: DeviceEnd>(view: View<'_>, ring: &RingRecord, own: u32) {
        let cursor = Cursor { own, seen: u32::MAX };
        view.open::<E>(ring, cursor).inspect(|end| end.publish());
        ring.save(cursor);
    }
    let Decision { rq, tail, head } = Decision::unpack(decision);
    finish::<F::Rq>(view, &view.tables().rq(rq).ring, tail);
    finish::<F::Cq>(view, &cq.ring, head);
    cq.journal.store(0, Release);
    notify(cq, true)
}

/// Fires the CQ if it is armed for such a completion, and says whether the owner must be woken.
#[inline(always)]
fn notify(record: &CqRecord, solicited: bool) -> bool {
    #[cold]
    fn fire(record: &CqRecord, solicited: bool) -> bool {
        let wanted = ARMED | if solicited { ARMED_SOLICITED } else { 0 };
        let fired = |notify: u32| (notify & wanted != 0).then_some(FIRED);
        let (Ok(notify) | Err(notify)) = record.notify.fetch_update(AcqRel, Relaxed, fired);
        notify & (wanted | FIRED | MIRRORED) != 0
    }
    record.notify.load(Relaxed) != 0 && fire(record, solicited)
}

impl<F> Drop for LockedCq<'_, F> {
    #[inline(always)]
    fn drop(&mut self) {
        self.held = None;
        if self.owes_wake {
            self.view.flag(Kind::Cq, self.index);
        }
    }
}

/// Adds the completion of a send to one of this process's CQs.
#[inline]
pub(super) fn complete<F: RingFormat>(
    member: &Member,
    cq: u32,
    cqe: Cqe<'_>,
) -> Result<(), Unwritten> {
    let mut cq = LockedCq::<F>::new(View::own(member), cq, BRIEFLY).ok_or(Unwritten::Busy)?;
    cq.stage_one(cqe).map(|staged| cq.commit(&staged))
}

/// Arms one of this process's CQs.
pub(crate) fn arm<F: RingFormat>(member: &Member, cq: u32, solicited_only: bool) {
    let notify = &member.tables().cq(cq).notify;
    if notify.load(Relaxed) & FIRED != 0 {
        member.collect(Kind::Cq, cq);
    }
    notify.fetch_or(if solicited_only { ARMED_SOLICITED } else { ARMED }, AcqRel);
    // A writer after this lock sees the arming, and the program's next poll sees one before it.
    // If the lock cannot be had, a needless event is better than a lost one.
    if LockedCq::<F>::new(View::own(member), cq, Duration::from_millis(100)).is_none() {
        notify.store(FIRED, Release);
        member.collect(Kind::Cq, cq);
    }
}
