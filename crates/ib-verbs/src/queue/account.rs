//! The outstanding requests of one work queue, in the order of their posting.
//!
//! An id is the account's index under a count of its posts. The count goes on when the account is
//! reused, so an id that the device reports either is outstanding or matches nothing.

use std::mem;
use std::sync::Weak;

use ib_types::Qpn;

use super::circle::{Circle, View};
use crate::abi::WcOpcode;
use crate::control::KnownState;
use crate::{Buffer, QpControl};

const INDEX_BITS: u32 = 26;
/// From one id of an account to its next.
const STEP: u64 = 1 << INDEX_BITS;

/// The index of the account that `id` belongs to.
#[inline]
pub(super) fn index_of(id: u64) -> u32 {
    (id % STEP) as u32
}

#[derive(Default)]
pub(super) struct Entry {
    pub(super) buffer: Buffer,
    pub(super) tag: u64,
}

impl Entry {
    #[inline(always)]
    fn take(&mut self) -> Self {
        Self { buffer: self.buffer.take(), tag: self.tag }
    }
}

/// What a send's completion reports, since the device gives none for an unsignalled one.
#[derive(Clone, Copy, Default)]
pub(super) struct SendNote {
    pub(super) opcode: WcOpcode,
    pub(super) len: u32,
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
    entries: Circle<Entry>,
    /// Runs parallel to `entries` in a send queue.
    notes: Option<Circle<SendNote>>,
    /// An SRQ's receives that later ones have overtaken, on other queue pairs.
    passed: Vec<(u64, Entry)>,
    pub(super) owner: Option<Owner>,
    /// Whether the newest send is unsignalled, so that it takes another to release it.
    pub(super) open_ended: bool,
    /// Whether the queue is destroyed, so that the account is reused once it is empty.
    pub(super) closed: bool,
    /// `next` as it was at the last sweep.
    swept: u64,
}

impl Account {
    /// The account at `index`, as it is before its first use.
    pub(super) fn unused(index: u32) -> Self {
        assert_eq!(index, index_of(index.into()), "no device has this many queues");
        Self { due: index.into(), next: index.into(), ..Self::default() }
    }

    /// Starts afresh for another queue. Nothing may be outstanding.
    pub(super) fn open(&mut self, depth: u32, role: Role) {
        let (sends, owner) = match role {
            Role::Sends(owner) => (true, Some(owner)),
            Role::Receives(owner) => (false, Some(owner)),
            Role::SharedReceives => (false, None),
        };
        *self = Self { owner, ..self.emptied() };
        self.set_depth(depth);
        self.notes = sends.then(|| Circle::new(depth));
    }

    /// An account that holds nothing, and goes on with this one's ids.
    fn emptied(&self) -> Self {
        Self { due: self.next, next: self.next, swept: self.next, ..Self::default() }
    }

    /// `depth` must not be below what is outstanding, and the queue must not be for sends.
    pub(super) fn set_depth(&mut self, depth: u32) {
        let mut old = mem::replace(&mut self.entries, Circle::new(depth));
        for id in ids_from(self.due).take(self.queued()) {
            *self.entries.at(id / STEP) = mem::take(old.at(id / STEP));
        }
        if self.owner.is_none() {
            self.passed.reserve(depth as usize);
        }
        self.depth = depth;
    }

    #[inline]
    pub(super) fn is_for_sends(&self) -> bool {
        self.notes.is_some()
    }

    #[inline]
    fn queued(&self) -> usize {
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

    /// The ids that the next requests will get.
    #[inline]
    pub(super) fn next_ids(&self) -> impl Iterator<Item = u64> + use<> {
        ids_from(self.next)
    }

    /// The id that the request after the next `count` will get.
    #[inline(always)]
    pub(super) fn id_after(&self, count: usize) -> u64 {
        self.next.wrapping_add(count as u64 * STEP)
    }

    /// The id of the oldest outstanding request.
    pub(super) fn oldest(&self) -> Option<u64> {
        self.passed.first().map(|(id, _)| *id).or((self.due != self.next).then_some(self.due))
    }

    /// Records a request if `publish` gets the device to accept it under the id given, and otherwise
    /// gives the entry back. There must be room for it.
    #[inline(always)]
    pub(super) fn enter(
        &mut self,
        mut entry: Entry,
        publish: impl FnOnce(u64, &mut Buffer) -> bool,
    ) -> Result<(), Entry> {
        let id = self.next;
        let vacant = self.entries.at(id / STEP);
        if publish(id, &mut entry.buffer) {
            // A vacant entry's buffer is empty, so there is nothing to drop.
            mem::forget(mem::replace(vacant, entry));
            self.next = id.wrapping_add(STEP);
            return Ok(());
        }
        Err(entry)
    }

    /// Records requests that the device has accepted. There must have been room for them.
    #[inline(always)]
    pub(super) fn extend(&mut self, accepted: impl Iterator<Item = Entry>) {
        let (mut id, mut entries) = (self.next, self.entries.view());
        for entry in accepted {
            mem::forget(mem::replace(entries.at(id / STEP), entry));
            id = id.wrapping_add(STEP);
        }
        self.next = id;
    }

    /// Notes what the next request, a send, is.
    #[inline]
    pub(super) fn note_next(&mut self, note: SendNote) {
        if let Some(notes) = &mut self.notes {
            *notes.at(self.next / STEP) = note;
        }
    }

    /// Whether `id` is the oldest request in the ring.
    #[inline(always)]
    pub(super) fn is_due(&self, id: u64) -> bool {
        id == self.due && id != self.next
    }

    /// Whether `id` is in the ring.
    pub(super) fn holds(&self, id: u64) -> bool {
        id.wrapping_sub(self.due) < self.next.wrapping_sub(self.due)
    }

    /// The note of the oldest send.
    #[inline]
    pub(super) fn due_note(&mut self) -> SendNote {
        self.notes.as_mut().map(|notes| *notes.at(self.due / STEP)).unwrap_or_default()
    }

    /// Takes the oldest request out of the ring, which must hold one.
    #[inline(always)]
    pub(super) fn pop(&mut self) -> Entry {
        let entry = self.entries.at(self.due / STEP);
        self.due = self.due.wrapping_add(STEP);
        entry.take()
    }

    /// Starts to take requests out in their order.
    #[inline(always)]
    pub(super) fn run(&mut self) -> Run<'_> {
        let Self { due, next, entries, .. } = self;
        Run { due: *due, next: *next, entries: entries.view(), home: due }
    }

    /// Takes a receive out, in whatever order it has completed.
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

    /// Whether a receive is outstanding that was posted since the last call.
    pub(super) fn sweep(&mut self) -> bool {
        mem::replace(&mut self.swept, self.next) != self.next
            && self.queued() > 0
            && !self.is_for_sends()
    }
}

#[inline]
fn ids_from(first: u64) -> impl Iterator<Item = u64> {
    (0..).map(move |count: u64| first.wrapping_add(count * STEP))
}

/// An account's ring, held so that a loop can keep it in registers. The drop writes it back.
pub(super) struct Run<'a> {
    due: u64,
    next: u64,
    entries: View<'a, Entry>,
    home: &'a mut u64,
}

impl Run<'_> {
    /// Takes the oldest request, if that is `id`.
    #[inline(always)]
    pub(super) fn take(&mut self, id: u64) -> Option<Entry> {
        let due = self.due;
        if id != due || due == self.next {
            return None;
        }
        self.due = due.wrapping_add(STEP);
        Some(self.entries.at(due / STEP).take())
    }
}

impl Drop for Run<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.home = self.due;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(account: &mut Account, tag: u64) -> Option<u64> {
        let id = account.next_ids().next().filter(|_| account.room() > 0)?;
        account.enter(Entry { tag, ..Entry::default() }, |_, _| true).ok().map(|()| id)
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
