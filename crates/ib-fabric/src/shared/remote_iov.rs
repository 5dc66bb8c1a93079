//! A list of remote ranges for `process_vm_*` that the kernel itself spoils when the target dies.
//!
//! Those calls name their target by a number, and a requester can be stopped for any time between
//! its last look at the target and the call. So the call must make that check itself:
//!
//! - It names the target's listener thread, not its process. `exec` ends that thread and frees its
//!   number, where the process's number would pass to the new program.
//! - Its list of remote ranges lies in the fabric's file, and starts with an entry that overlaps a
//!   robust futex of that thread. The futex's top byte is the lowest of the entry's length. While
//!   the thread lives, that byte is 0, since thread ids have 22 bits, and the entry is skipped. When
//!   the thread ends, and before its number is free, the kernel writes `FUTEX_OWNER_DIED`. The entry
//!   then asks for 64 bytes at address 0, so the call fails before it reaches the real ranges.
//!
//! The kernel reads the list after the last point at which a signal, a debugger or a freezer can
//! hold the caller. `/proc/PID/mem` would need none of this, but copies five times more slowly.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use libc::iovec;
use zerocopy::IntoBytes;

use super::futex::RobustFutex;

/// How far into the list the futex starts. On a big-endian machine it runs on into the address of
/// the second entry, which is why that is an empty one.
const FUTEX_AT: usize = match cfg!(target_endian = "little") {
    true => size_of::<usize>() - 3,
    false => 2 * size_of::<usize>() - 1,
};
/// Where the list starts in a [`RemoteIov`]. It is misaligned, which the kernel allows.
const LIST_AT: usize = RobustFutex::WORD_AT - FUTEX_AT;
/// The entries that come before the ranges.
const GUARDS: usize = 2;
/// The most ranges in a list. More would share out the cost of a call no better.
pub(crate) const RANGES: usize = 32;
/// Where the first range starts in [`RemoteIov::rest`].
const RANGE_AT: usize = LIST_AT + GUARDS * size_of::<iovec>() - size_of::<RobustFutex>();
const _: () =
    assert!(FUTEX_AT <= RobustFutex::ZEROES && size_of::<iovec>() == size_of::<[usize; 2]>());

/// One hazard slot's list. Only its ranges are ever written by a requester.
#[repr(C, align(64))]
pub(crate) struct RemoteIov {
    pub(crate) futex: RobustFutex,
    rest: [AtomicU8; RANGE_AT + RANGES * size_of::<iovec>()],
}

impl RemoteIov {
    /// Makes the range with this `index` stand for `len` bytes at `address`.
    #[inline]
    pub(crate) fn set(&self, index: usize, address: usize, len: usize) {
        let range = [address, len];
        let places =
            self.rest[RANGE_AT + index * size_of::<iovec>()..][..size_of::<iovec>()].iter();
        places.zip(range.as_bytes()).for_each(|(place, byte)| place.store(*byte, Relaxed));
    }

    /// The list that ends after so many `ranges`, and the count of its entries.
    #[inline]
    pub(crate) fn list(&self, ranges: usize) -> (*const iovec, usize) {
        (std::ptr::from_ref(self).wrapping_byte_add(LIST_AT).cast(), GUARDS + ranges)
    }
}
