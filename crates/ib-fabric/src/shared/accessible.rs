//! Asking the kernel whether this process's memory allows an access.

use std::ops::Range;

use super::space::page_size;

/// Whether all of `range` is mapped in this process, and writable if that is asked.
pub fn is_accessible(range: &Range<u64>, writable: bool) -> bool {
    // Faulting pages in is quick for a small range, and succeeds only where the access would.
    const SMALL: u64 = 1 << 20;
    let start = range.start / page_size() * page_size();
    let advice = if writable { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    let len = range.end - start;
    // SAFETY: this advice changes no contents.
    if len <= SMALL && unsafe { libc::madvise(start as *mut _, len as usize, advice) } == 0 {
        return true;
    }
    // Without /proc there is no telling, and the caller has promised that the memory is good.
    let Ok(maps) = std::fs::read("/proc/self/maps") else { return true };
    let mut reached = range.start;
    for line in String::from_utf8_lossy(&maps).lines() {
        let mut fields = line.split(['-', ' ']);
        let mut number = || u64::from_str_radix(fields.next()?, 16).ok();
        if let (Some(start), Some(end)) = (number(), number())
            && fields.next().is_some_and(|it| it.starts_with(if writable { "rw" } else { "r" }))
            && (start..end).contains(&reached)
        {
            reached = end;
        }
    }
    reached >= range.end
}
