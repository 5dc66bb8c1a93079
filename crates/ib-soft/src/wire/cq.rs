//! The device's end of a completion queue, which several processes write to in turn.
//!
//! Completing a receive moves two rings: the receive ring's tail and this ring's head. The writer
//! fills the slots, stores both new indices in the CQ's journal as one word, and then carries them
//! out. If it dies, the next holder of the lock finds the word and does that instead.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use ib_provider::ring::Ring;
use ib_verbs::abi::{EventType, Wc};

use super::BRIEFLY;
use super::Host;
use super::rings::{Draft, Receives};
use crate::member::Held;
use crate::shared::records::{CqRecord, Kind};

/// The bits of [`CqRecord::notify`]. The owner clears `FIRED` when it queues the event, so a writer
/// that dies before it has woken the owner is made up for by the next.
const ARMED_SOLICITED: u32 = 1;
const ARMED: u32 = 2;
pub(crate) const FIRED: u32 = 4;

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

pub(crate) struct LockedCq<'a> {
    host: Host<'a>,
    index: u32,
    pub(crate) record: &'a CqRecord,
    /// Taken by the drop, so that the owner is woken outside the lock.
    held: Option<Held<'a>>,
    owes_wake: bool,
}

impl<'a> LockedCq<'a> {
    #[inline(always)]
    pub(crate) fn new(host: Host<'a>, index: u32, patience: Duration) -> Option<Self> {
        let record = host.tables().cq(index);
        let held = Some(host.node.acquire(&record.lock, patience)?);
        let unfinished = record.journal.load(Acquire);
        let owes_wake = unfinished != 0 && recover(host, record, unfinished);
        Some(Self { host, index, record, held, owes_wake })
    }

    /// The ring, unless the CQ has been destroyed.
    #[inline(always)]
    pub(crate) fn ring(&self) -> Option<Ring> {
        Some(self.host.cq_ring(self.record)?.ring())
    }

    /// Starts to write completions, unless the CQ has overflowed or been destroyed. The draft must
    /// not outlast the lock.
    #[inline(always)]
    pub(super) fn draft(&self) -> Option<Draft<'a>> {
        if self.record.overflowed.load(Relaxed) != 0 {
            return None;
        }
        // SAFETY: the CQ is locked, and each caller commits or drops the draft before it unlocks.
        unsafe { Draft::new(self.host, self.record) }
    }

    /// A draft of one completion. If that does not fit, the CQ has overflowed.
    #[inline]
    pub(super) fn draft_of(&mut self, wc: &Wc, solicited: bool) -> Result<Draft<'a>, Unwritten> {
        if let Some(mut draft) = self.draft()
            && draft.add(wc, solicited).is_some()
        {
            return Ok(draft);
        }
        if self.ring().is_some() && self.record.overflowed.swap(1, Relaxed) == 0 {
            self.host.tables().events(Kind::Cq, self.index).insert(EventType::CQ_ERR);
            self.owes_wake = true;
        }
        Err(Unwritten::Broken)
    }

    /// Shows the program a draft's completions.
    #[inline(always)]
    pub(super) fn commit(&mut self, draft: &Draft<'_>) {
        draft.publish(self.record);
        self.owes_wake |= notify(self.record, draft.solicited);
    }

    /// Likewise, and takes the receives that they are for off queue `rq`, which leaves it the `rest`.
    #[inline(always)]
    pub(super) fn commit_receives(&mut self, draft: &Draft<'_>, rq: u32, rest: Receives<'_>) {
        let (queue, journal) = (self.host.tables().rq(rq), &self.record.journal);
        queue.journalled_in.store(self.index + 1, Release);
        // Pairs with the load in `new`: whoever finds the decision also finds the slots written.
        journal.store(Decision { rq, tail: rest.tail(), head: draft.head() }.pack(), Release);
        // The tail goes first, so that a program which sees a completion finds room to post again.
        rest.release(queue);
        self.commit(draft);
        journal.store(0, Release);
        queue.journalled_in.store(0, Release);
    }
}

/// Carries out the decision of a writer that has died, and says whether the owner must be woken.
/// It may be done twice: no one else moves either ring while the decision stands.
#[cold]
fn recover(host: Host<'_>, cq: &CqRecord, decision: u64) -> bool {
    let Decision { rq, tail, head } = Decision::unpack(decision);
    let rq = host.tables().rq(rq);
    host.rq_ring(rq).inspect(|ring| ring.tail().store(tail, Release));
    host.cq_ring(cq).inspect(|ring| ring.head().store(head, Release));
    rq.bookmark.forget();
    cq.bookmark.forget();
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
        notify & (wanted | FIRED) != 0
    }
    record.notify.load(Relaxed) != 0 && fire(record, solicited)
}

impl Drop for LockedCq<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.held = None;
        if self.owes_wake {
            self.host.flag(Kind::Cq, self.index);
        }
    }
}

impl Host<'_> {
    /// Adds the completion of a send.
    #[inline]
    pub(super) fn complete(self, cq: u32, wc: &Wc) -> Result<(), Unwritten> {
        let mut cq = LockedCq::new(self, cq, BRIEFLY).ok_or(Unwritten::Busy)?;
        cq.draft_of(wc, false).map(|draft| cq.commit(&draft))
    }

    /// Arms one of this process's CQs.
    pub(crate) fn arm(self, cq: u32, solicited_only: bool) {
        let notify = &self.tables().cq(cq).notify;
        if notify.load(Relaxed) & FIRED != 0 {
            self.node.collect(Kind::Cq, cq);
        }
        notify.fetch_or(if solicited_only { ARMED_SOLICITED } else { ARMED }, AcqRel);
        // A writer after this lock sees the arming, and the program's next poll sees one before it.
        // If the lock cannot be had, a needless event is better than a lost one.
        if LockedCq::new(self, cq, Duration::from_millis(100)).is_none() {
            notify.store(FIRED, Release);
            self.node.collect(Kind::Cq, cq);
        }
    }
}

#[cfg(test)]
mod tests {
    use ib_verbs::abi::WcOpcode;
    use ib_verbs::{QpOptions, Receive};

    use super::*;
    use crate::Fabric;
    use crate::member::Member;
    use crate::shared::records::{MemberId, Slot};
    use crate::wire::rq::LockedRq;

    /// How far a writer got with completing the first of two receives before it died.
    #[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
    enum Step {
        Staged,
        Journalled,
        TailMoved,
        HeadMoved,
    }

    /// The tags and lengths of what completes when one more byte is sent afterwards.
    fn completions_after_death(step: Step) -> ib_verbs::Result<Vec<(u64, u32)>> {
        let fabric = Fabric::private()?;
        let (member, pd) = (Member::of(fabric.name())?, fabric.device().open()?.create_pd()?);
        let mut qp = pd.create_connection(&QpOptions::rc())?;
        qp.connect(&qp.address()?)?;
        for tag in [1, 2] {
            qp.recv.post(Receive::new(pd.buffer(8)?).tag(tag))?;
        }

        let (host, (_, index)) = (Host::own(&member.node), Slot::of_qpn(qp.number()));
        let cq_index = host.tables().qp(index).recv_cq.load(Relaxed);
        let rq = LockedRq::new(host, index, BRIEFLY).unwrap();
        let cq = LockedCq::new(host, cq_index, BRIEFLY).unwrap();
        let (front, rest) = rq.receives().and_then(Receives::split_first).unwrap();
        let wc = Wc { wr_id: front.id, opcode: WcOpcode::RECV, byte_len: 8, ..Wc::default() };
        let mut draft = cq.draft().unwrap();
        draft.add(&wc, false).unwrap();
        rq.record.journalled_in.store(cq_index + 1, Relaxed);
        if step >= Step::Journalled {
            let decision = Decision { rq: index, tail: rest.tail(), head: draft.head() };
            cq.record.journal.store(decision.pack(), Relaxed);
        }
        if step >= Step::TailMoved {
            rest.release(rq.record);
        }
        if step >= Step::HeadMoved {
            draft.publish(cq.record);
        }
        for lock in [&rq.record.lock, &cq.record.lock] {
            lock.0.store(MemberId::new(Slot::new(99), 1).0, Relaxed);
        }
        std::mem::forget((rq, cq));

        qp.send.post(pd.buffer(1)?)?;
        qp.send.wait(Duration::from_secs(30))?.finish()?;
        let mut completions = Vec::new();
        qp.recv.poll_batch(8, |it| completions.push((it.tag(), it.byte_len())))?;
        Ok(completions)
    }

    #[test]
    fn a_dead_writers_completion_counts_once_if_it_was_journalled_and_else_not_at_all() {
        assert_eq!(completions_after_death(Step::Staged).unwrap(), [(1, 1)]);
        for step in [Step::Journalled, Step::TailMoved, Step::HeadMoved] {
            assert_eq!(completions_after_death(step).unwrap(), [(1, 8), (2, 1)], "{step:?}");
        }
    }
}
