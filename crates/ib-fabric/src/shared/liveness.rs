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

use ib_provider::{Error, ErrorKind, Result};
use nix::fcntl::{FcntlArg, fcntl};
use nix::unistd::Pid;

use super::futex::OWNER_BITS;
use super::records::{MemberId, MemberRecord, REMOVED, Slot};
use super::space::Space;
use crate::limits;

/// In place of a thread id where there are no robust futexes: only the record lock tells.
pub(crate) const UNWATCHED: u32 = OWNER_BITS;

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

    /// Its listener thread's id in its own PID namespace, while it shows life.
    #[inline(always)]
    pub(crate) fn thread(&self) -> Option<Pid> {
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
    pub(crate) fn is_alive(&self, slot: Slot) -> bool {
        match self.member(slot).life.word.load(SeqCst) & OWNER_BITS {
            0 => false,
            UNWATCHED => self.is_held(slot),
            _ => true,
        }
    }

    /// Whether `id`, which is not this process's own, will never touch the fabric again.
    pub(crate) fn is_gone(&self, id: MemberId) -> bool {
        let slot = id.slot();
        self.member(slot).id.load(SeqCst) != id.0 || (!self.is_alive(slot) && !self.is_held(slot))
    }

    /// The slots that have ever had a member.
    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        (1..=self.header().last_slot.load(SeqCst).min(limits::PROCESSES)).map(Slot::new)
    }

    /// Takes a slot for this process, having cleared up after any members that died.
    pub(crate) fn take_slot(&self) -> Result<MemberId> {
        self.slots().for_each(|slot| self.clear_up(slot, None));
        let join = self.header().joins.fetch_add(1, SeqCst);
        // Going round keeps a dead member's QP numbers out of use for as long as possible.
        let round =
            (0..limits::PROCESSES).map(|n| Slot::new(1 + join.wrapping_add(n) % limits::PROCESSES));
        for slot in round {
            if self.seize(slot, None) {
                let id = MemberId::new(slot, join);
                self.header().last_slot.fetch_max(slot.index() as u32, SeqCst);
                let record = self.member(slot);
                record.cuts.iter().for_each(|cut| cut.heal());
                record.requires_proxy.store(0, SeqCst);
                record.outage.store(0, SeqCst);
                // Pairs with `Member::remove_device`.
                record.outage.fetch_or(REMOVED * self.header().removed.load(SeqCst), SeqCst);
                record.id.store(id.0, SeqCst);
                return Ok(id);
            }
        }
        let text = "the fabric is full: it takes {} processes";
        Err(Error::with_numbers(ErrorKind::Exhausted, text, [limits::PROCESSES.into(), 0]))
    }

    /// Frees a dead member's memory, if that can be done now. `me` is this process, if it is a
    /// member; only one of its threads may be here at a time.
    pub(crate) fn clear_up(&self, slot: Slot, me: Option<MemberId>) {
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
        // A requester takes its hazard slot and then looks for life, so from here on none stays.
        record.life.word.store(0, SeqCst);
        let vacant = record.hazards.iter().all(|hazard| {
            let holder = MemberId((hazard.holder.load(SeqCst) >> 32) as u32);
            holder.0 == 0 || holder.slot() == slot || (Some(holder) != me && self.is_gone(holder))
        });
        if !vacant || self.discard_window(slot).is_err() {
            self.set_lock(slot, libc::F_UNLCK);
            return false;
        }
        for hazard in &record.hazards {
            hazard.served.store(hazard.asked.load(Relaxed), Relaxed);
        }
        record.id.store(0, SeqCst);
        true
    }

    pub(crate) fn set_lock(&self, slot: Slot, kind: i32) -> bool {
        let lock = &byte(slot, kind);
        match self.own_opening() {
            Some(opening) => fcntl(opening, FcntlArg::F_OFD_SETLK(lock)).is_ok(),
            None => fcntl(self.file(), FcntlArg::F_SETLK(lock)).is_ok(),
        }
    }
}

/// Members that pass the registry by are what two copies of this crate make. None comes alive
/// here, so as under an emulator, only their locks tell.
#[test]
fn two_members_in_one_process_have_locks_of_their_own() {
    let file = Space::create().unwrap();
    let [(_first, first), (second_space, second), (third, _)] = [(); 3].map(|()| {
        let file = super::uninherited::Uninherited::new(|| nix::unistd::dup(&file));
        let space = Space::open(file.unwrap()).unwrap();
        let id = space.take_slot().unwrap();
        (space, id)
    });
    assert!(!third.is_gone(first) && !third.is_gone(second));
    drop(second_space);
    assert!(third.is_gone(second) && !third.is_gone(first));
}
