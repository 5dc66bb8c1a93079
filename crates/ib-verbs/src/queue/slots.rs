//! Where a CQ keeps the buffers of outstanding requests, and the ids that lead back to them.
//!
//! An id is a slot's index under a stamp that counts the posts. No stamp is repeated while it
//! matters, so an id that the device reports is either its slot's current one or matches nothing.

use std::mem;

use super::Completion;
use crate::Buffer;
use crate::abi::Wc;

const INDEX_BITS: u32 = 24;
/// The most requests that one CQ tracks. This index is no slot's, and ends the free list.
const MAX_SLOTS: u32 = (1 << INDEX_BITS) - 1;

#[derive(Default)]
struct Slot {
    /// In a free slot this is the index of the next free one, so no id that leads here matches.
    id: u64,
    tag: u64,
    buffer: Buffer,
    account: u32,
}

/// The list of free slots.
struct Free {
    first: u32,
    /// How many posts there have been. The low bits are the next id's stamp.
    posts: u64,
    /// The count of posts, modulo 2^32, at which the CQ will be full.
    limit: u32,
}

pub(super) struct Slots {
    slots: Vec<Slot>,
    free: Free,
    capacity: u32,
}

impl Default for Slots {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            free: Free {
                first: MAX_SLOTS,
                posts: 0,
                limit: 0,
            },
            capacity: 0,
        }
    }
}

/// The index of the slot that `id` names.
#[inline]
pub(super) fn index_of(id: u64) -> u32 {
    id as u32 & MAX_SLOTS
}

#[inline]
fn id_of(stamp: u64, index: u32) -> u64 {
    stamp << INDEX_BITS | u64::from(index)
}

impl Free {
    /// Puts `slot`, which is at `index`, at the front.
    #[inline(always)]
    fn push(&mut self, index: u32, slot: &mut Slot) {
        slot.id = mem::replace(&mut self.first, index).into();
    }
}

impl Slots {
    pub(super) fn capacity(&self) -> u32 {
        self.capacity
    }

    /// `capacity` must not be below what is outstanding. Slots are kept when it shrinks.
    pub(super) fn set_capacity(&mut self, capacity: u32) {
        let old = mem::replace(&mut self.capacity, capacity.min(MAX_SLOTS));
        let growth = self.capacity.wrapping_sub(old);
        self.free.limit = self.free.limit.wrapping_add(growth);
        let added = self.slots.len() as u32..self.capacity;
        self.slots.extend(added.clone().map(|_| Slot::default()));
        for index in added.rev() {
            self.free.push(index, &mut self.slots[index as usize]);
        }
    }

    /// How many more requests may be posted. At least that many slots are free.
    #[inline]
    pub(super) fn credits(&self) -> u32 {
        self.free.limit.wrapping_sub(self.free.posts as u32)
    }

    /// The stamp that the next id will have, with no index under it.
    pub(super) fn stamp(&self) -> u64 {
        id_of(self.free.posts, 0)
    }

    /// How many posts there have been since a stamp, or an id's, was the next.
    pub(super) fn age(&self, id: u64) -> u64 {
        id_of(self.free.posts, MAX_SLOTS).wrapping_sub(id) >> INDEX_BITS
    }

    /// The id and the account of each outstanding request.
    pub(super) fn outstanding(&self) -> impl Iterator<Item = (u64, u32)> {
        let slots = (0..).zip(&self.slots);
        slots.filter_map(|(index, slot)| {
            (index_of(slot.id) == index).then_some((slot.id, slot.account))
        })
    }

    /// The ids that the next requests will get, as far as there are slots.
    #[inline]
    pub(super) fn next_ids(&self) -> impl Iterator<Item = u64> {
        let mut index = self.free.first;
        (self.free.posts..).map_while(move |stamp| {
            let next = self.slots.get(index as usize)?.id as u32;
            Some(id_of(stamp, mem::replace(&mut index, next)))
        })
    }

    /// The first free slot, if more than `spare` credits are left, for a request of `account`.
    /// Filling it adds one to `outstanding`.
    #[inline(always)]
    pub(super) fn vacancy<'a>(
        &'a mut self,
        spare: u32,
        account: u32,
        outstanding: &'a mut u32,
    ) -> Option<Vacancy<'a>> {
        let (id, credits) = (id_of(self.free.posts, self.free.first), self.credits());
        let (slot, free) = (
            self.slots.get_mut(self.free.first as usize)?,
            &mut self.free,
        );
        (credits > spare).then_some(Vacancy {
            id,
            slot,
            free,
            account,
            outstanding,
        })
    }

    /// The outstanding request with this id.
    #[inline(always)]
    pub(super) fn find(&mut self, id: u64) -> Option<Occupant<'_>> {
        let (index, free) = (index_of(id), &mut self.free);
        match self.slots.get_mut(index as usize) {
            Some(slot) if slot.id == id => Some(Occupant { index, slot, free }),
            _ => None,
        }
    }

    /// The request in the slot at `index`, which must be in use.
    pub(super) fn at(&mut self, index: u32) -> Occupant<'_> {
        let (slot, free) = (&mut self.slots[index as usize], &mut self.free);
        Occupant { index, slot, free }
    }
}

/// The first free slot, on offer to one request.
pub(super) struct Vacancy<'a> {
    pub(super) id: u64,
    slot: &'a mut Slot,
    free: &'a mut Free,
    account: u32,
    outstanding: &'a mut u32,
}

impl Vacancy<'_> {
    /// Records the request, which the device has accepted.
    #[inline(always)]
    pub(super) fn fill(self, buffer: Buffer, tag: u64) {
        let (id, account) = (self.id, self.account);
        self.free.first = self.slot.id as u32;
        self.free.posts += 1;
        *self.outstanding += 1;
        // A free slot's buffer is empty, so there is nothing to drop.
        mem::forget(mem::replace(
            self.slot,
            Slot {
                id,
                tag,
                buffer,
                account,
            },
        ));
    }
}

/// An outstanding request.
pub(super) struct Occupant<'a> {
    pub(super) index: u32,
    slot: &'a mut Slot,
    free: &'a mut Free,
}

impl Occupant<'_> {
    #[inline]
    pub(super) fn account(&self) -> u32 {
        self.slot.account
    }

    /// Frees the slot and its credit, takes one off `outstanding`, and completes the request as `wc` says.
    #[inline(always)]
    pub(super) fn release(self, outstanding: &mut u32, wc: Wc) -> Completion {
        let (wr_id, buffer) = (self.slot.tag, mem::take(&mut self.slot.buffer));
        self.free.push(self.index, self.slot);
        self.free.limit = self.free.limit.wrapping_add(1);
        *outstanding -= 1;
        Completion {
            wc: Wc { wr_id, ..wc },
            buffer,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credits_and_ids_survive_the_wrap_of_the_stamp() {
        let (mut slots, mut count) = (Slots::default(), 0);
        (slots.free.posts, slots.free.limit) = ((u64::MAX >> INDEX_BITS) - 2, u32::MAX - 2);
        slots.set_capacity(2);
        for round in 0..4 {
            let ids: Vec<_> = slots.next_ids().collect();
            for &id in &ids {
                assert!(slots.find(id).is_none());
                let vacancy = slots.vacancy(0, 0, &mut count).unwrap();
                assert_eq!(vacancy.id, id);
                vacancy.fill(Buffer::default(), round);
            }
            assert_eq!((slots.credits(), slots.outstanding().count()), (0, 2));
            assert_eq!([slots.age(ids[0]), slots.age(ids[1])], [2, 1]);
            for id in ids {
                let completion = slots.find(id).unwrap().release(&mut count, Wc::default());
                assert_eq!(completion.tag(), round);
                assert!(slots.find(id).is_none());
            }
            assert_eq!((slots.credits(), slots.outstanding().count()), (2, 0));
        }
    }
}
