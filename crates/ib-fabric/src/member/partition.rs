//! Partitions, and the names by which they and other faults pick a process.
//!
//! A partition is kept in the record of the member that asked for it. It ends with the process at
//! either end, so that a death is still an error and never a hang.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use ib_sys::lock;

use super::local::Member;
use crate::shared::{MemberId, OF_PLAN, PARTITIONED, Slot, process_key};

impl Member {
    /// Its place in the order in which the fabric's processes have joined, from 1.
    pub fn number(&self) -> u32 {
        self.id.number()
    }

    /// The name that faults know it by.
    pub fn name(&self) -> String {
        lock(&self.name).clone()
    }

    pub(crate) fn set_name(&self, name: &str) {
        let mut own = lock(&self.name);
        self.record().name.store(process_key(name), Relaxed);
        *own = name.into();
    }

    /// Whether the member in `slot` has this name or number.
    pub(crate) fn is_called(&self, slot: Slot, name: &str) -> bool {
        self.space.member(slot).answers_to(process_key(name))
    }

    /// Starts a partition from `peer` or from all, and returns its index. `None` if there are too
    /// many.
    pub(crate) fn cut(&self, peer: Option<&str>, flags: u32, length: Duration) -> Option<usize> {
        let (_alone, record) = (lock(&self.cutting), self.record());
        let index = record.cuts.iter().position(|cut| !cut.is_in_force())?;
        record.cuts[index].start(peer.map_or(0, process_key), flags, length);
        record.outage.fetch_or(PARTITIONED, SeqCst);
        Some(index)
    }

    /// Ends the partition with this index, or else all those that its faults have started.
    pub(crate) fn heal(&self, index: Option<usize>) {
        let (_alone, record) = (lock(&self.cutting), self.record());
        for (at, cut) in record.cuts.iter().enumerate() {
            if index.map_or(cut.flags.load(Relaxed) & OF_PLAN != 0, |index| index == at) {
                cut.heal();
            }
        }
        if !record.cuts.iter().any(|cut| cut.is_in_force()) {
            record.outage.fetch_and(!PARTITIONED, SeqCst);
        }
    }

    /// Whether no partition loses its packets to the member in `slot`.
    #[inline]
    pub(crate) fn reaches(&self, slot: Slot) -> bool {
        self.record().reaches(self.space.member(slot)) || !self.is_alive(slot)
    }

    /// Whether none loses that member's packets to it.
    #[inline]
    pub(crate) fn hears(&self, slot: Slot) -> bool {
        self.space.member(slot).reaches(self.record()) || !self.is_alive(slot)
    }

    /// Whether no partition loses the packets that `other` sends to it.
    pub fn hears_from(&self, other: MemberId) -> bool {
        self.hears(other.slot())
    }
}
