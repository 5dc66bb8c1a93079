//! Being to a sanitizer or to valgrind what a kernel and an adapter would be.
//!
//! They check the program. What the device allocates, its threads and its locks are not the
//! program's, and would give false reports. So under one of them, this object's calls are
//! [redirected](crate::objects::Import::redirect) as the process starts. Otherwise nothing changes.

mod heap;
pub(crate) mod order;
mod reachable;
mod threads;

use std::ffi::CStr;
use std::sync::OnceLock;

use ib_sys::valgrind;

use crate::objects::{Object, global, of_c_library};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Checker {
    Memcheck,
    AddressSanitizer,
    /// ThreadSanitizer, or a sanitizer that does not export its name.
    Other,
}

static CHECKER: OnceLock<Checker> = OnceLock::new();

/// Whether the C library's functions are behind a sanitizer's interceptors.
pub(crate) fn intercepts() -> bool {
    CHECKER.get().is_some_and(|it| *it != Checker::Memcheck)
}

/// Whether the checker must see each byte that a peer moves to or from the program's memory.
pub(crate) fn follows_memory() -> bool {
    CHECKER.get().is_some_and(|it| *it != Checker::Other)
}

fn detect() -> Option<Checker> {
    // Other libraries hide one of the two, as jemalloc and Java's signal chaining do.
    let is_hidden = |name| {
        global(name).is_some_and(|it| {
            Object::find(|object| object.is_c_library() && object.holds(it)).is_none()
        })
    };
    if valgrind::is_memcheck() {
        Some(Checker::Memcheck)
    } else if !is_hidden(c"pthread_create") || !is_hidden(c"sigaction") {
        None
    } else if global(c"__asan_init").is_some() {
        Some(Checker::AddressSanitizer)
    } else {
        Some(Checker::Other)
    }
}

/// It must be called before this object has allocated anything or started a thread.
pub(crate) fn start() {
    let Some((checker, own)) = detect().zip(Object::own()) else { return };
    CHECKER.get_or_init(|| checker);
    for import in own.imports() {
        if let Some(function) = replacement(checker, import.name, import.definition) {
            // SAFETY: each has the contract of the function of this name, and the loader runs one
            // constructor at a time. No block is yet out that the old allocator would have to free.
            unsafe { import.redirect(function) };
        }
    }
    if checker == Checker::Other {
        heap::divide_c_library();
        order::start();
    }
}

/// What this object is to call for `name`, which may be a `hook` of its own.
fn replacement(checker: Checker, name: &CStr, hook: Option<usize>) -> Option<usize> {
    match (checker, name.to_bytes()) {
        (_, b"pthread_create") => threads::creator(),
        (Checker::Memcheck, _) => heap::listing(name),
        // This is how it sees the device touch memory that the program has freed.
        (Checker::AddressSanitizer, b"memcpy" | b"memmove") => None,
        // ThreadSanitizer holds a signal back, unless it knows that the thread is waiting.
        (_, b"ppoll") => None,
        // That memory is the program's.
        (_, b"reallocarray") => None,
        _ => hook.or_else(|| of_c_library(name)),
    }
}
