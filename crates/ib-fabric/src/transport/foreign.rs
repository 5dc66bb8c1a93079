//! Copies to and from memory that is mapped only in another process, through a
//! [list](crate::shared::remote_iov) that the kernel spoils when that process dies.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use nix::errno::Errno;

use super::guard::PeerGuard;
use super::outcome::{DEAD, REMOTE_FAULT, Stop};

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
        let record = member.space.member(slot);
        let (Some(thread), Some(iov)) =
            (member.thread_of(slot), record.remote_iovs.get(self.index()))
        else {
            return Ok(false);
        };
        let call = |here: *mut u8, there, len: usize, reads| {
            let part =
                |start, iov_len| libc::iovec { iov_base: here.wrapping_add(start).cast(), iov_len };
            // The last word goes apart and last, as in `write_in_order`.
            let body = len.saturating_sub(8);
            let (local, (remote, count)) =
                ([part(0, body), part(body, len - body)], iov.list(there, len));
            let call = if reads { libc::process_vm_readv } else { libc::process_vm_writev };
            // SAFETY: each call below has a valid local range, the hazard slot makes the list this
            // guard's own, and the kernel checks the remote range.
            let moved = unsafe { call(thread.as_raw(), local.as_ptr(), 2, remote, count as _, 0) };
            if Errno::result(moved)? as usize == len { Ok(()) } else { Err(Errno::EFAULT) }
        };
        // A fault is the range's only if the list lets a byte of the peer's own records through.
        let is_open = || call(&mut 0, record.life.link.load(Relaxed), 1, true).is_ok();
        match call(here.as_ptr(), there, len, reads) {
            Ok(()) => Ok(true),
            Err(Errno::EFAULT) if is_open() => Err(REMOTE_FAULT),
            Err(_) if !member.is_alive(slot) => Err(DEAD),
            Err(_) => {
                member.note_refusal(slot);
                Ok(false)
            }
        }
    }
}
