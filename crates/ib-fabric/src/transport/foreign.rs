//! Copies to and from memory that is mapped only in another process, through a
//! [list](crate::shared::remote_iov) that the kernel spoils when that process dies.

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use libc::iovec;
use nix::errno::Errno;
use nix::unistd::Pid;

use super::guard::PeerGuard;
use super::outcome::{DEAD, REMOTE_FAULT, Stop};
use crate::shared::remote_iov::{RANGES, RemoteIov};

/// The copies of one system call, which makes them in order and stops at the first fault.
///
/// A guard has one list, so it can have only one of these in hand.
pub(super) struct Copies<'g> {
    thread: Pid,
    remote: &'g RemoteIov,
    /// Two entries for each copy. The first `count` pairs are set.
    local: [MaybeUninit<[iovec; 2]>; RANGES],
    count: usize,
}

impl<'g> Copies<'g> {
    /// `None` if the member that `guard` is on can be reached only by proxy, or has died.
    #[inline]
    pub(super) fn new(guard: &'g PeerGuard<'_>) -> Option<Self> {
        let (member, slot) = (guard.view.member, guard.view.slot());
        let remote = member.space.member(slot).remote_iovs.get(guard.index())?;
        let local = [const { MaybeUninit::uninit() }; RANGES];
        Some(Self { thread: member.thread_of(slot)?, remote, local, count: 0 })
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.count == RANGES
    }

    /// Adds a copy between `len` bytes `here` and as many at the peer's address `there`. There must
    /// be room.
    #[inline]
    pub(super) fn add(&mut self, here: NonNull<u8>, there: usize, len: usize) {
        let part =
            |start, iov_len| iovec { iov_base: here.as_ptr().wrapping_add(start).cast(), iov_len };
        // The last word goes apart and last, as in `write_in_order`.
        let body = len.saturating_sub(8);
        self.local[self.count].write([part(0, body), part(body, len - body)]);
        self.remote.set(self.count, there, len);
        self.count += 1;
    }

    /// Copies to the peer, or from it if it `reads`, and says how many bytes have moved.
    ///
    /// # Safety
    ///
    /// Each local range must be valid for this access.
    #[inline]
    pub(super) unsafe fn make(&self, reads: bool) -> Result<usize, Errno> {
        let (local, (remote, entries)) = (self.local.as_ptr().cast(), self.remote.list(self.count));
        let call = if reads { libc::process_vm_readv } else { libc::process_vm_writev };
        // SAFETY: `add` has set so many local entries, and the caller answers for their ranges. The
        // hazard slot makes the list this guard's own, and the kernel checks the remote ranges.
        let moved = unsafe {
            call(self.thread.as_raw(), local, (2 * self.count) as _, remote, entries as _, 0)
        };
        Errno::result(moved).map(|moved| moved as usize)
    }
}

impl PeerGuard<'_> {
    /// Copies `len` bytes to the peer's address `there`, or from it if it `reads`. False if that
    /// takes a proxy, since the system does not let this process into the peer's memory.
    ///
    /// # Safety
    ///
    /// `here` must be valid for this access to `len` bytes.
    #[inline(never)]
    pub(super) unsafe fn copy_foreign(
        &self,
        here: NonNull<u8>,
        there: usize,
        len: usize,
        reads: bool,
    ) -> Result<bool, Stop> {
        let (member, slot) = (self.view.member, self.view.slot());
        let Some(mut copies) = Copies::new(self) else { return Ok(false) };
        let mut call = |here, there, len, reads| {
            copies.count = 0;
            copies.add(here, there, len);
            // SAFETY: each call below has a valid local range.
            if unsafe { copies.make(reads) }? == len { Ok(()) } else { Err(Errno::EFAULT) }
        };
        let records = || member.space.member(slot).life.link.load(Relaxed);
        match call(here, there, len, reads) {
            Ok(()) => Ok(true),
            // A fault is the range's only if the list lets a byte of the peer's own records through.
            Err(Errno::EFAULT) if call(NonNull::from(&mut 0), records(), 1, true).is_ok() => {
                Err(REMOTE_FAULT)
            }
            Err(_) if !member.is_alive(slot) => Err(DEAD),
            Err(_) => {
                member.note_refusal(slot);
                Ok(false)
            }
        }
    }
}
