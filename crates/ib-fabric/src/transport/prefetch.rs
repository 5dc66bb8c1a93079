//! Fetching cache lines from the peer's core while the checks run, instead of afterwards.
//!
//! These are hints. Any address will do, since the processor never faults on one.

use std::cell::Cell;
use std::ptr::NonNull;

thread_local! {
    /// From the remote address of this thread's last write to where that lies in this process.
    /// It is the same for nearly all of a peer's memory.
    static SHIFT: Cell<usize> = const { Cell::new(0) };
}

/// Guesses where an RDMA write to `remote` will land, and asks for that cache line. A front end
/// calls it as soon as it has seen such a request.
#[inline(always)]
pub fn prefetch_write_target(remote: u64) {
    to_write(SHIFT.get().wrapping_add(remote as usize));
}

/// Asks for the first lines at both ends of a write, and so for their pages' translations. The
/// processor's own prefetching cannot foresee a jump to another page.
#[inline(always)]
pub(super) fn next_write(local: u64, remote: u64) {
    const LINE: u64 = 64;
    for offset in [0, LINE, 2 * LINE, 3 * LINE] {
        to_read(local.wrapping_add(offset) as usize);
        prefetch_write_target(remote.wrapping_add(offset));
    }
}

/// Improves the next guess.
#[inline(always)]
pub(super) fn note_write(remote: u64, landed: NonNull<u8>) {
    let shift = landed.addr().get().wrapping_sub(remote as usize);
    SHIFT.with(|cell| cell.set(shift));
}

macro_rules! hint {
    ($(#[$doc:meta])* $name:ident: $x86_64:literal, $aarch64:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub(super) fn $name(_address: usize) {
            // SAFETY: the instruction has no effect that a program can see.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                std::arch::asm!($x86_64, in(reg) _address, options(nomem, nostack, preserves_flags))
            }
            // SAFETY: likewise.
            #[cfg(target_arch = "aarch64")]
            unsafe {
                std::arch::asm!($aarch64, in(reg) _address, options(nomem, nostack, preserves_flags))
            }
        }
    };
}

hint! {
    /// Asks for a copy of the line at an address.
    to_read: "prefetcht0 [{}]", "prfm pldl1keep, [{}]"
}
hint! {
    /// Asks to own it.
    to_write: "prefetchw [{}]", "prfm pstl1keep, [{}]"
}
