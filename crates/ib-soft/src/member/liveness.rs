//! Who is alive, and clearing up after those who are not.
//!
//! A member shows two signs of life. Its robust futex can be read with one load, but is cleared a
//! moment before its last thread has stopped. Its record lock on the file takes a system call to
//! read, and lasts until the process has quite gone. The first decides whether to send to a member,
//! and both together whether to take what it held. A forked child keeps neither.
//!
//! The lock belongs to the member's [own opening](Space::own_opening) of the file, so that two
//! copies of this crate in one process are as separate as two processes.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ib_verbs::{Error, ErrorKind, Result};
use nix::fcntl::{FcntlArg, fcntl};
use nix::unistd::Pid;

use crate::limits;
use crate::shared::futex::OWNER_BITS;
use crate::shared::records::{MemberId, MemberRecord, REMOVED, Slot};
use crate::shared::space::Space;

/// In place of a thread id where there are no robust futexes: only the record lock tells.
pub(super) const UNWATCHED: u32 = OWNER_BITS;

fn byte(slot: Slot, kind: i32) -> libc::flock {
    // SAFETY: it is a C struct of integers, with padding fields on some targets.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_whence) = (kind as _, libc::SEEK_SET as _);
    (lock.l_start, lock.l_len) = (slot.index() as _, 1);
    lock
}

impl MemberRecord {
    /// Whether one load shows that the member lives. Without robust futexes, it never does.
    #[inline(always)]
    pub(crate) fn shows_life(&self) -> bool {
        self.thread().is_some()
    }

    /// Its door thread's id in its own PID namespace, while it shows life.
    #[inline(always)]
    pub(super) fn thread(&self) -> Option<Pid> {
        match self.life.word.load(SeqCst) & OWNER_BITS {
            0 | UNWATCHED => None,
            thread => Some(Pid::from_raw(thread as i32)),
        }
    }
}

impl Space {
    /// Whether another member holds the slot's record lock, or may.
    #[cold]
    fn is_held(&self, slot: Slot) -> bool {
        let mut lock = byte(slot, libc::F_WRLCK);
        let asked = match self.own_opening() {
            Some(opening) => fcntl(opening, FcntlArg::F_OFD_GETLK(&mut lock)),
            None => fcntl(self.file(), FcntlArg::F_GETLK(&mut lock)),
        };
        asked.is_err() || lock.l_type != libc::F_UNLCK as libc::c_short
    }

    /// Whether the slot, which is not this process's own, has a member that can be sent to.
    #[inline(always)]
    pub(super) fn is_alive(&self, slot: Slot) -> bool {
        match self.member(slot).life.word.load(SeqCst) & OWNER_BITS {
            0 => false,
            UNWATCHED => self.is_held(slot),
            _ => true,
        }
    }

    /// Whether `id`, which is not this process's own, will never touch the fabric again.
    pub(super) fn is_gone(&self, id: MemberId) -> bool {
        let slot = id.slot();
        self.member(slot).id.load(SeqCst) != id.0 || (!self.is_alive(slot) && !self.is_held(slot))
    }

    /// The slots that have ever had a member.
    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        (1..=self.hub().last_slot.load(SeqCst).min(limits::PROCESSES)).map(Slot::new)
    }

    /// Takes a slot for this process, having cleared up after any members that died.
    pub(super) fn take_slot(&self) -> Result<MemberId> {
        self.slots().for_each(|slot| self.clear_up(slot, None));
        let join = self.hub().joins.fetch_add(1, SeqCst);
        // Going round keeps a dead member's QP numbers out of use for as long as possible.
        let round =
            (0..limits::PROCESSES).map(|n| Slot::new(1 + join.wrapping_add(n) % limits::PROCESSES));
        for slot in round {
            if self.seize(slot, None) {
                let id = MemberId::new(slot, join);
                self.hub().last_slot.fetch_max(slot.index() as u32, SeqCst);
                let record = self.member(slot);
                record.outage.store(0, SeqCst);
                // Pairs with `Fabric::remove_device`.
                record.outage.fetch_or(REMOVED * self.hub().removed.load(SeqCst), SeqCst);
                record.id.store(id.0, SeqCst);
                return Ok(id);
            }
        }
        let text = "the fabric is full: it takes {} processes";
        Err(Error::with_numbers(ErrorKind::Exhausted, text, [limits::PROCESSES.into(), 0]))
    }

    /// Frees a dead member's memory, if that can be done now. `me` is this process, if it is a
    /// member; only one of its threads may be here at a time.
    pub(super) fn clear_up(&self, slot: Slot, me: Option<MemberId>) {
        if self.member(slot).id.load(SeqCst) != 0 && self.seize(slot, me) {
            self.set_lock(slot, libc::F_UNLCK);
        }
    }

    /// Locks a slot that has no living member, and leaves it empty.
    fn seize(&self, slot: Slot, me: Option<MemberId>) -> bool {
        if self.is_alive(slot) || !self.set_lock(slot, libc::F_WRLCK) {
            return false;
        }
        let record = self.member(slot);
        if record.id.load(SeqCst) == 0 {
            return true;
        }
        // A visitor takes its seat and then looks for life, so from here on none stays.
        record.life.word.store(0, SeqCst);
        let vacant = record.seats.iter().all(|seat| {
            let visitor = MemberId((seat.visitor.load(SeqCst) >> 32) as u32);
            visitor.0 == 0
                || visitor.slot() == slot
                || (Some(visitor) != me && self.is_gone(visitor))
        });
        if !vacant || self.discard_window(slot).is_err() {
            self.set_lock(slot, libc::F_UNLCK);
            return false;
        }
        for seat in &record.seats {
            seat.served.store(seat.asked.load(Relaxed), Relaxed);
        }
        record.id.store(0, SeqCst);
        true
    }

    pub(super) fn set_lock(&self, slot: Slot, kind: i32) -> bool {
        let lock = &byte(slot, kind);
        match self.own_opening() {
            Some(opening) => fcntl(opening, FcntlArg::F_OFD_SETLK(lock)).is_ok(),
            None => fcntl(self.file(), FcntlArg::F_SETLK(lock)).is_ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Node, door};

    /// Nodes that pass the registry by are what two copies of this crate make. Neither comes alive
    /// here, so as under an emulator, only their locks tell.
    #[test]
    fn two_members_in_one_process_have_locks_of_their_own() -> ib_verbs::Result<()> {
        let (file, listener) = door::enter(&format!("copies-{}", std::process::id()))?;
        let join = || Node::new(file.try_clone()?, listener.try_clone()?, None);
        let (first, second, third) = (join()?, join()?, join()?);
        assert!(!third.is_gone(first.id) && !third.is_gone(second.id));

        let gone = second.id;
        drop(second);
        assert!(third.is_gone(gone) && !third.is_gone(first.id));
        Ok(())
    }
}
