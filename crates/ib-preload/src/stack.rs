//! Memory for code that may not allocate, and may be on a small stack.

use std::mem::MaybeUninit;
use std::ptr;

/// The most bytes that [`with_room`] gives.
pub(crate) const MOST: usize = 128 << 10;

/// Calls `work` with zeroed words on the stack. They have `bytes`, up to [`MOST`], rounded up to a
/// power of two.
pub(crate) fn with_room<T, F: FnOnce(&mut [usize]) -> T>(bytes: usize, work: F) -> T {
    #[inline(never)]
    fn frame<const WORDS: usize, T, F: FnOnce(&mut [usize]) -> T>(work: F) -> T {
        work(&mut [0; WORDS])
    }
    macro_rules! smallest {
        ($($words:literal)*) => {
            match bytes.div_ceil(size_of::<usize>()) {
                $(words if words <= $words => frame::<$words, T, F>,)*
                _ => frame::<{ MOST / size_of::<usize>() }, T, F>,
            }
        };
    }
    smallest!(64 128 256 512 1024 2048 4096 8192)(work)
}

/// Whether the caller is a handler on a stack from `sigaltstack`.
pub(crate) fn is_alternate() -> bool {
    let mut stack = MaybeUninit::uninit();
    // SAFETY: this changes nothing, and the record is read only if it has been filled in.
    unsafe {
        libc::sigaltstack(ptr::null(), stack.as_mut_ptr()) == 0
            && stack.assume_init().ss_flags & libc::SS_ONSTACK != 0
    }
}
