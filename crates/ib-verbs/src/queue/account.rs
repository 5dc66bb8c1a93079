//! The outstanding requests of one work queue, in the order of their posting.
//!
//! An id is the account's index under a count of its posts. The count goes on when the account is
//! reused, so an id that the device reports either is outstanding or matches nothing.

use std::collections::VecDeque;
use std::sync::Weak;
use std::{mem, slice};

use ib_types::Qpn;

use super::Attachment;
use super::circle::{Circle, View};
use super::note::SendNote;
use crate::abi::{QpState, Wc, WcOpcode, WcStatus};
use crate::control::KnownState;
use crate::ring::rarely;
use crate::{Buffer, QpControl};

const INDEX_BITS: u32 = 26;
/// From one id of an account to its next.
const STEP: u64 = 1 << INDEX_BITS;

/// The index of the account that `id` belongs to.
#[inline]
pub(super) fn index_of(id: u64) -> u32 {
    (id % STEP) as u32
}

/// The id of the request that is posted `count` after `id`.
#[inline]
pub(super) fn id_after(id: u64, count: usize) -> u64 {
    id.wrapping_add(count as u64 * STEP)
}

/// A number of requests, scaled as ids are. The default is none.
#[derive(Clone, Copy, Default)]
pub(super) struct Limit(u64);

#[derive(Default)]
pub(super) struct Entry {
    pub(super) buffer: Buffer,
    pub(super) tag: u64,
}

impl Entry {
    /// Gives a receive's buffer the length of the message that `wc` reports.
    #[inline(always)]
    pub(super) fn received(mut self, wc: &Wc) -> Self {
        if wc.status == WcStatus::SUCCESS && wc.opcode == WcOpcode::RECV {
            self.buffer.set_received(wc.byte_len as usize);
        } else {
            rarely();
            self.buffer.set_received(0);
        }
        self
    }

    #[inline(always)]
    fn take(&mut self) -> Self {
        Self { buffer: self.buffer.take(), tag: self.tag }
    }
}

/// A place in an account's ring. A vacant one has an empty buffer.
#[derive(Default)]
#[repr(align(32))]
struct Place {
    entry: Entry,
    note: SendNote,
}

impl Place {
    #[inline(always)]
    fn fill(&mut self, entry: Entry) {
        // There is nothing to drop, and this spares the test.
        mem::forget(mem::replace(&mut self.entry, entry));
    }
}

/// The queue pair of an account. An SRQ has none.
#[derive(Clone)]
pub(super) struct Owner {
    pub(super) number: Qpn,
    pub(super) state: KnownState,
    pub(super) reliable: bool,
    pub(super) control: Weak<QpControl>,
}

/// Which sort of queue an account is for.
pub(super) enum Role {
    Sends(Owner),
    Receives(Owner),
    SharedReceives,
}

#[derive(Default)]
pub(super) struct Account {
    /// The id of the oldest request in `entries`, and that of the next to be posted.
    due: u64,
    next: u64,
    depth: u32,
    /// Indexed by an id's count.
    entries: Circle<Place, INDEX_BITS>,
    for_sends: bool,
    /// How many sends in `entries` have [ended](SendNote::has_ended), plus how many are in `attached`.
    unusual: u32,
    /// By id, in order. Declared after `entries`, whose memory these keep for themselves.
    attached: VecDeque<(u64, Attachment)>,
    /// An SRQ's receives that later ones have overtaken, on other queue pairs.
    passed: Vec<(u64, Entry)>,
    pub(super) owner: Option<Owner>,
    /// Whether the newest send is unsignalled, so that it takes another to release it.
    pub(super) open_ended: bool,
    /// Whether the queue is destroyed, so that the account is reused once it is empty.
    pub(super) closed: bool,
    /// Its [`activity`](Self::activity) at the last sweep that took it in, and at the last of any.
    swept: (u64, bool),
    seen: (u64, bool),
}

impl Account {
    /// The account at `index`, as it is before its first use.
    pub(super) fn unused(index: u32) -> Self {
        assert_eq!(index, index_of(index.into()), "no device has this many queues");
        Self { due: index.into(), next: index.into(), ..Self::default() }
    }

    /// Starts afresh for another queue. Nothing may be outstanding.
    pub(super) fn open(&mut self, depth: u32, role: Role) {
        let (for_sends, owner) = match role {
            Role::Sends(owner) => (true, Some(owner)),
            Role::Receives(owner) => (false, Some(owner)),
            Role::SharedReceives => (false, None),
        };
        *self = Self { owner, for_sends, ..self.emptied() };
        self.set_depth(depth);
    }

    /// An account that holds nothing, and goes on with this one's ids.
    fn emptied(&self) -> Self {
        Self { due: self.next, next: self.next, ..Self::default() }
    }

    /// `depth` must not be below what is outstanding.
    pub(super) fn set_depth(&mut self, depth: u32) {
        let mut old = mem::replace(&mut self.entries, Circle::new(depth));
        for id in (0..self.queued()).map(|count| id_after(self.due, count)) {
            *self.entries.at(id) = mem::take(old.at(id));
        }
        if self.owner.is_none() {
            self.passed.reserve(depth as usize);
        }
        self.depth = depth;
    }

    #[inline]
    pub(super) fn is_for_sends(&self) -> bool {
        self.for_sends
    }

    #[inline]
    pub(super) fn queued(&self) -> usize {
        (self.next.wrapping_sub(self.due) / STEP) as usize
    }

    #[inline]
    pub(super) fn outstanding(&self) -> usize {
        self.queued() + self.passed.len()
    }

    /// How many more requests it takes.
    #[inline]
    pub(super) fn room(&self) -> usize {
        self.depth as usize - self.outstanding()
    }

    /// The id that the next request will get.
    #[inline(always)]
    pub(super) fn next_id(&self) -> u64 {
        self.next
    }

    /// The id of the oldest outstanding request.
    pub(super) fn oldest(&self) -> Option<u64> {
        self.passed.first().map(|(id, _)| *id).or((self.due != self.next).then_some(self.due))
    }

    /// Starts to record requests that the device has accepted. There must be room for them.
    #[inline(always)]
    pub(super) fn intake(&mut self) -> Intake<'_> {
        Intake { id: self.next, places: self.entries.view(), home: &mut self.next }
    }

    /// Whether `id` is the oldest request in the ring.
    #[inline(always)]
    pub(super) fn is_due(&self, id: u64) -> bool {
        id == self.due && id != self.next
    }

    /// Whether it would have no more than `limit` requests in the ring, with `count` more.
    #[inline(always)]
    pub(super) fn stays_within(&self, limit: Limit, count: usize) -> bool {
        let more = |count| u64::from(count) * STEP;
        u32::try_from(count)
            .is_ok_and(|count| self.next.wrapping_sub(self.due) + more(count) <= limit.0)
    }

    /// The limit that leaves room for `room` more.
    #[inline]
    pub(super) fn limit(&self, room: usize) -> Limit {
        Limit((self.queued() + room) as u64 * STEP)
    }

    /// Whether `id` is in the ring.
    pub(super) fn holds(&self, id: u64) -> bool {
        id.wrapping_sub(self.due) < self.next.wrapping_sub(self.due)
    }

    /// The note of the oldest send.
    #[inline]
    pub(super) fn due_note(&mut self) -> SendNote {
        self.entries.at(self.due).note
    }

    /// Whether the completion of the send `id` releases the oldest one, and that is all there is to do.
    #[inline(always)]
    pub(super) fn releases_due(&mut self, id: u64) -> bool {
        self.unusual == 0
            && self.holds(id)
            && (id == self.due || self.due_note().ends_with_a_later_one())
    }

    /// Records the end of the send that `wc` completes, and the success of the unsignalled ones
    /// before it. Says whether that send was under way.
    pub(super) fn hold(&mut self, wc: &Wc) -> bool {
        let mut id = wc.wr_id;
        if !self.holds(id) || self.has_ended(id) {
            return false;
        }
        self.entries.at(id).note.end(wc.status, wc.vendor_err);
        self.unusual += 1;
        // Whichever send has ended already has dealt with those before it.
        while id != self.due && !self.has_ended(id.wrapping_sub(STEP)) {
            id = id.wrapping_sub(STEP);
            let note = &mut self.entries.at(id).note;
            if note.ends_with_a_later_one() {
                note.end(WcStatus::SUCCESS, 0);
                self.unusual += 1;
            }
        }
        true
    }

    fn has_ended(&mut self, id: u64) -> bool {
        self.entries.at(id).note.has_ended()
    }

    /// Whether the oldest send has ended.
    pub(super) fn due_has_ended(&mut self) -> bool {
        self.due != self.next && self.has_ended(self.due)
    }

    /// Takes the oldest send that is not hidden out of the ring, with its completion, if it has
    /// ended. It counts `hidden` down for those that it passes.
    pub(super) fn pop_ended(&mut self, hidden: &mut u32) -> Option<(Wc, Entry)> {
        loop {
            let mut wc = self.due_has_ended().then(|| self.due_note().completion())?;
            wc.qp_num = self.owner.as_ref().map_or(wc.qp_num, |owner| owner.number);
            let is_attached = self.attached.front().is_some_and(|(id, _)| *id == self.due);
            let mut entry = self.pop();
            self.unusual -= 1 + u32::from(is_attached);
            if is_attached && let Some((_, attachment)) = self.attached.pop_front() {
                if attachment.hidden {
                    *hidden -= 1;
                    continue;
                }
                if attachment.release().is_err() {
                    // Peers may still reach the bytes, which the attachment has leaked.
                    entry.buffer = Buffer::default();
                    if wc.status == WcStatus::SUCCESS {
                        wc.status = WcStatus::GENERAL_ERR;
                    }
                }
            }
            return Some((wc, entry));
        }
    }

    /// `id` must be in the ring, and later than any other with an attachment.
    pub(super) fn attach(&mut self, id: u64, attachment: Attachment) {
        self.attached.push_back((id, attachment));
        self.unusual += 1;
    }

    /// How many of its requests are the library's own.
    pub(super) fn hidden(&self) -> usize {
        self.attached.iter().filter(|(_, attachment)| attachment.hidden).count()
    }

    /// Takes the oldest request out of the ring, which must hold one.
    #[inline(always)]
    pub(super) fn pop(&mut self) -> Entry {
        let id = self.due;
        let entry = self.entries.at(id).entry.take();
        self.due = id.wrapping_add(STEP);
        entry
    }

    /// Starts to take up to `max` requests out in their order. It stops at the end of the array.
    #[inline(always)]
    pub(super) fn run(&mut self, max: usize) -> Run<'_> {
        let max = max.min(self.queued());
        let places = self.entries.from(self.due);
        let len = max.min(places.len());
        let places = places[..len].iter_mut();
        Run { offset: self.due.wrapping_sub(position(&places)), places, home: &mut self.due }
    }

    /// Takes a receive out, in whatever order it has completed.
    #[cold]
    pub(super) fn remove(&mut self, id: u64) -> Option<Entry> {
        if !self.holds(id) {
            let position = self.passed.iter().position(|(passed, _)| *passed == id)?;

            return Some(self.passed.remove(position).1);
        }
        while self.due != id {
            let passed = (self.due, self.pop());
            self.passed.push(passed);
        }
        Some(self.pop())
    }

    /// Changes with a post, and when the queue pair becomes known to have failed.
    fn activity(&self) -> (u64, bool) {
        (self.next, self.owner.as_ref().is_some_and(|owner| owner.state.get() == QpState::ERR))
    }

    /// Whether a request is outstanding, and something has happened that no sweep has taken in.
    pub(super) fn is_unswept(&self) -> bool {
        self.queued() > 0 && self.swept != self.activity()
    }

    /// Whether this sweep takes it in. A `patient` one leaves it while it is being posted to.
    pub(super) fn sweep(&mut self, patient: bool) -> bool {
        let activity = self.activity();
        let is_still = mem::replace(&mut self.seen, activity) == activity;
        let taken = self.is_unswept() && (is_still || !patient);
        if taken {
            self.swept = activity;
        }
        taken
    }
}

/// The end at which requests enter, held so that a loop can keep it in registers. The drop writes
/// it back.
pub(super) struct Intake<'a> {
    id: u64,
    places: View<'a, Place, INDEX_BITS>,
    home: &'a mut u64,
}

impl Intake<'_> {
    /// The id that the next request gets.
    #[inline(always)]
    pub(super) fn id(&self) -> u64 {
        self.id
    }

    #[inline(always)]
    pub(super) fn push(&mut self, entry: Entry) {
        self.step().fill(entry);
    }

    #[inline(always)]
    pub(super) fn push_send(&mut self, entry: Entry, note: SendNote) {
        let place = self.step();
        place.fill(entry);
        place.note = note;
    }

    /// Moves on to the next id, and returns the place of this one.
    #[inline(always)]
    fn step(&mut self) -> &mut Place {
        let id = self.id;
        self.id = id.wrapping_add(STEP);
        self.places.at(id)
    }
}

impl Drop for Intake<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.home = self.id;
    }
}

/// The oldest requests, held likewise.
pub(super) struct Run<'a> {
    /// From the [`position`] of a place to its id. So the loop has one counter, not two.
    offset: u64,
    places: slice::IterMut<'a, Place>,
    home: &'a mut u64,
}

/// A number that grows by a [`STEP`] with each place that is passed.
#[inline(always)]
fn position(places: &slice::IterMut<'_, Place>) -> u64 {
    (places.as_slice().as_ptr().addr() as u64).wrapping_mul(STEP / size_of::<Place>() as u64)
}

impl Run<'_> {
    /// The id of the oldest that is left.
    #[inline(always)]
    fn id(&self) -> u64 {
        position(&self.places).wrapping_add(self.offset)
    }

    /// How many it has left.
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.places.len()
    }

    /// How many it has given.
    #[inline(always)]
    pub(super) fn taken(&self) -> usize {
        (self.id().wrapping_sub(*self.home) / STEP) as usize
    }

    /// Takes the oldest request, if that is `id` and its first buffer holds `len` bytes.
    #[inline(always)]
    pub(super) fn take(&mut self, id: u64, len: u32) -> Option<Entry> {
        if id != self.id() || !self.places.as_slice().first()?.entry.buffer.awaits(len as usize) {
            rarely();
            return None;
        }
        let mut entry = self.places.next()?.entry.take();
        entry.buffer.set_received(len as usize);
        Some(entry)
    }
}

impl Drop for Run<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.home = self.id();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(account: &mut Account, tag: u64) -> Option<u64> {
        let id = (account.room() > 0).then_some(account.next_id())?;
        account.intake().push(Entry { tag, ..Entry::default() });
        Some(id)
    }

    #[test]
    fn receives_come_out_once_in_any_order_across_the_wrap_of_the_count_and_a_resize() {
        let start = (2 * STEP).wrapping_neg() + 5;
        let mut account = Account { due: start, next: start, ..Account::default() };
        account.open(3, Role::SharedReceives);
        let ids = [0, 1, 2].map(|tag| post(&mut account, tag).unwrap());
        assert_eq!((ids.map(index_of), post(&mut account, 9)), ([5; 3], None));

        assert_eq!(account.remove(ids[1]).map(|entry| entry.tag), Some(1));
        assert!(account.remove(ids[1]).is_none() && account.remove(account.next).is_none());
        // The first stays behind while many more pass it.
        let mut last = (ids[2], 2);
        for tag in 3..20 {
            let id = post(&mut account, tag).unwrap();
            assert_eq!((account.room(), post(&mut account, 99)), (0, None));
            assert_eq!(account.remove(last.0).map(|entry| entry.tag), Some(last.1));
            last = (id, tag);
        }
        account.set_depth(9);
        assert_eq!((account.outstanding(), account.room(), account.oldest()), (2, 7, Some(ids[0])));
        assert_eq!([ids[0], last.0].map(|id| account.remove(id).unwrap().tag), [0, 19]);
        assert_eq!((account.room(), account.oldest()), (9, None));
    }
}
