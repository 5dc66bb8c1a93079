//! Copies to and from memory that is mapped only in another process, through a
//! [gate](crate::shared::gate).

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use nix::errno::Errno;

use super::Stop;
use super::copy::REMOTE_FAULT;
use super::visit::Visit;

impl Visit<'_> {
    /// Copies `len` bytes to the host's address `there`, or from it if it `reads`. False if that
    /// takes an errand, since the system does not let this process into the host's memory.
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
        let (node, slot) = (self.host.node, self.host.slot());
        let member = node.space.member(slot);
        let (Some(thread), Some(gate)) = (node.thread_of(slot), member.gates.get(self.index()))
        else {
            return Ok(false);
        };
        let call = |here: *mut u8, there, len: usize, reads| {
            let part =
                |start, iov_len| libc::iovec { iov_base: here.wrapping_add(start).cast(), iov_len };
            // The last word goes apart and last, as in `write_in_order`.
            let body = len.saturating_sub(8);
            let (local, (remote, count)) =
                ([part(0, body), part(body, len - body)], gate.list(there, len));
            let call = if reads { libc::process_vm_readv } else { libc::process_vm_writev };
            // SAFETY: each call below has a valid local range, the seat makes the gate's list this
            // visit's own, and the kernel checks the remote range.
            let moved = unsafe { call(thread.as_raw(), local.as_ptr(), 2, remote, count as _, 0) };
            if Errno::result(moved)? as usize == len { Ok(()) } else { Err(Errno::EFAULT) }
        };
        // A fault is the range's only if the gate lets a byte of the host's own records through.
        let is_open = || call(&mut 0, member.life.link.load(Relaxed), 1, true).is_ok();
        match call(here.as_ptr(), there, len, reads) {
            Ok(()) => Ok(true),
            Err(Errno::EFAULT) if is_open() => Err(REMOTE_FAULT),
            Err(_) if !node.is_alive(slot) => Err(Stop::Dead),
            Err(_) => {
                node.note_refusal(slot);
                Ok(false)
            }
        }
    }
}
