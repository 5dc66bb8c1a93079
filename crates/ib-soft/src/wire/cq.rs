//! The device's end of a completion queue, which several processes write to in turn.
//!
//! Completing a receive moves two rings: the receive ring's tail and this ring's head. The writer
//! fills the slot, stores both new indices in the CQ's journal as one word, and then carries them
//! out. If it dies, the next holder of the lock finds the word and does that instead.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use ib_verbs::abi::{EventType, Wc, WcStatus};
use ib_verbs::ring::Ring;

use super::visit::Host;
use super::{BRIEFLY, rq};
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

/// The receive that a completion consumes: its queue, and that ring's tail without it.
#[derive(Clone, Copy)]
pub(super) struct Consumed {
    pub(super) rq: u32,
    pub(super) tail: u32,
}

/// The journal's word: a set top bit, the receive queue (16 bits), its tail (20) and the head (24).
fn journal_entry(Consumed { rq, tail }: Consumed, head: u32) -> u64 {
    1 << 63 | u64::from(rq) << 44 | u64::from(tail) << 24 | u64::from(head)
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
    #[inline]
    pub(crate) fn new(host: Host<'a>, index: u32, patience: Duration) -> Option<Self> {
        let record = host.tables.cq(index);
        let held = Some(host.node.acquire(&record.lock, patience)?);
        let mut cq = Self { host, index, record, held, owes_wake: false };
        let unfinished = record.journal.load(Acquire);
        if unfinished != 0 {
            cq.carry_out(unfinished);
            cq.notify(true);
        }
        Some(cq)
    }

    /// The ring, unless the CQ has been destroyed.
    #[inline]
    pub(crate) fn ring(&self) -> Option<Ring> {
        let geometry = ipath::cq::geometry(self.record.entries.load(Relaxed));
        self.host.ring(self.record.ring.load(Relaxed), geometry)
    }

    /// Adds a completion, and takes the receive that it is for off its ring.
    #[inline]
    pub(super) fn push(
        &mut self,
        wc: &Wc,
        solicited: bool,
        consumed: Option<Consumed>,
    ) -> Result<(), Unwritten> {
        let ring = self.ring().filter(|_| self.record.overflowed.load(Relaxed) == 0);
        // SAFETY: the lock makes this the only producer, and the program only consumes.
        let writer = unsafe { ipath::cq::Writer::new(ring.ok_or(Unwritten::Broken)?) };
        let Ok(head) = writer.and_then(|mut writer| writer.stage(wc)) else {
            self.record.overflowed.store(1, Relaxed);
            self.host.tables.events(Kind::Cq, self.index).insert(EventType::CQ_ERR);
            self.owes_wake = true;
            return Err(Unwritten::Broken);
        };
        match consumed {
            Some(consumed) => {
                let entry = journal_entry(consumed, head);
                // Pairs with the load in `new`: whoever finds the entry also finds the slot written.
                self.record.journal.store(entry, Release);
                self.carry_out(entry);
            }
            None => self.publish(head),
        }
        self.notify(solicited || wc.status != WcStatus::SUCCESS);
        Ok(())
    }

    /// It may be done twice: no one moves either ring while the entry stands.
    #[inline]
    fn carry_out(&self, entry: u64) {
        // The tail goes first, so that a program which sees the completion finds room to post again.
        rq::set_tail(self.host, (entry >> 44) as u16 as u32, (entry >> 24) as u32 & 0xf_ffff);
        self.publish(entry as u32 & 0xff_ffff);
        self.record.journal.store(0, Release);
    }

    #[inline]
    fn publish(&self, head: u32) {
        self.host.set_index(self.record.ring.load(Relaxed), ipath::cq::geometry(0).head, head);
    }

    #[inline]
    fn notify(&mut self, solicited: bool) {
        let wanted = ARMED | if solicited { ARMED_SOLICITED } else { 0 };
        let fire = |notify: u32| (notify & wanted != 0).then_some(FIRED);
        let (Ok(notify) | Err(notify)) = self.record.notify.fetch_update(AcqRel, Relaxed, fire);
        self.owes_wake |= notify & (wanted | FIRED) != 0;
    }
}

impl Drop for LockedCq<'_> {
    #[inline]
    fn drop(&mut self) {
        self.held = None;
        if self.owes_wake {
            self.host.node.flag(self.host.slot, self.host.tables, (Kind::Cq, self.index));
        }
    }
}

impl Host<'_> {
    /// The ring at `place`, which is 0 for none. The caller must hold the lock of its queue for as
    /// long as it uses the ring.
    #[inline]
    pub(crate) fn ring(&self, place: u64, geometry: ib_verbs::ring::Geometry) -> Option<Ring> {
        let sound = place != 0 && place.is_multiple_of(8) && geometry.slots != 0;
        let start = self.node.space.bytes(self.slot, place, geometry.size().filter(|_| sound)?)?;
        // SAFETY: the bytes are aligned and stay mapped while the node lives, which every caller
        // borrows for longer than it keeps the ring. The geometry is one of `ipath`'s.
        Some(unsafe { Ring::at(start, geometry) })
    }

    /// Stores the index at `offset` in the ring at `place`.
    #[inline]
    pub(super) fn set_index(&self, place: u64, offset: usize, value: u32) {
        if place != 0
            && let Some(index) = self.node.space.word(self.slot, place + offset as u64)
        {
            // Pairs with the program's acquire of that index.
            index.store(value, Release);
        }
    }

    /// Adds the completion of a send.
    #[inline]
    pub(super) fn complete(self, cq: u32, wc: &Wc) -> Result<(), Unwritten> {
        LockedCq::new(self, cq, BRIEFLY).ok_or(Unwritten::Busy)?.push(wc, false, None)
    }

    /// Arms one of this process's CQs.
    pub(crate) fn arm(self, cq: u32, solicited_only: bool) {
        let notify = &self.tables.cq(cq).notify;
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
        let cq_index = host.tables.qp(index).recv_cq.load(Relaxed);
        let rq = LockedRq::new(host, index, BRIEFLY).unwrap();
        let cq = LockedCq::new(host, cq_index, BRIEFLY).unwrap();
        let mut reader = rq.reader().unwrap();
        let front = reader.front()?.unwrap();
        let wc =
            Wc { wr_id: front.request.id, opcode: WcOpcode::RECV, byte_len: 8, ..Wc::default() };
        // SAFETY: the CQ is locked.
        let head = unsafe { ipath::cq::Writer::new(cq.ring().unwrap()) }?.stage(&wc)?;
        rq.record.journalled_in.store(cq_index + 1, Relaxed);
        if step >= Step::Journalled {
            let consumed = Consumed { rq: index, tail: front.next_tail };
            cq.record.journal.store(journal_entry(consumed, head), Relaxed);
        }
        if step >= Step::TailMoved {
            rq::set_tail(host, index, front.next_tail);
        }
        if step >= Step::HeadMoved {
            cq.publish(head);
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
