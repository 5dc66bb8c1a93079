//! Client requests to valgrind. They do nothing in a process that it is not running, or on any
//! target but x86-64.

use crate::abi::{VG_CHANGE_ERR_DISABLEMENT, VG_MAKE_MEM_DEFINED};

/// Returns valgrind's answer, or 0.
#[inline(always)]
fn request(code: usize, [first, second]: [usize; 2]) -> usize {
    #[cfg(all(target_arch = "x86_64", target_pointer_width = "64"))]
    {
        let (block, mut answer) = ([code, first, second, 0, 0, 0], 0);
        // SAFETY: to a processor this turns rdi by 128 bits and swaps rbx with itself. Valgrind
        // reads the block and writes rdx, and the requests of this module change only its records.
        unsafe {
            std::arch::asm!(
                "rol rdi, 3; rol rdi, 13; rol rdi, 61; rol rdi, 51",
                "xchg rbx, rbx",
                in("rax") block.as_ptr(),
                inout("rdx") answer,
                options(nostack),
            );
        }
        answer
    }
    #[cfg(not(all(target_arch = "x86_64", target_pointer_width = "64")))]
    {
        let _ = (code, first, second);
        0
    }
}

/// Whether the process runs under memcheck, and not another of valgrind's tools.
pub fn is_memcheck() -> bool {
    request(VG_MAKE_MEM_DEFINED, [0, 0]) != 0
}

/// Has memcheck take these bytes as initialised, as it must for what another process has written.
#[inline]
pub fn mark_defined(start: *const u8, len: usize) {
    request(VG_MAKE_MEM_DEFINED, [start.addr(), len]);
}

/// Runs `work` with no reports from this thread.
#[inline]
pub fn quietly<T>(work: impl FnOnce() -> T) -> T {
    request(VG_CHANGE_ERR_DISABLEMENT, [1, 0]);
    let result = work();
    request(VG_CHANGE_ERR_DISABLEMENT, [usize::MAX, 0]);
    result
}
