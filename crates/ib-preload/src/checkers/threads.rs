//! The device's threads under a checker.
//!
//! A sanitizer does not learn of them. If it did, a program with one thread would have several when
//! it forks, and ThreadSanitizer would stop checking the child, and end it at its first thread.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr;
use std::sync::OnceLock;

use libc::{pthread_attr_t, pthread_t};

use super::reachable;
use crate::objects::{global, of_c_library};

type Body = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
type Create =
    unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Body, *mut c_void) -> c_int;
type Unpoison = unsafe extern "C" fn(usize, usize);

static CREATE: OnceLock<Create> = OnceLock::new();
static UNPOISON: OnceLock<Option<Unpoison>> = OnceLock::new();

thread_local!(static IS_THE_DEVICES: Cell<bool> = const { Cell::new(false) });

pub(super) fn is_the_devices() -> bool {
    IS_THE_DEVICES.get()
}

/// What stands in for `pthread_create`.
pub(super) fn creator() -> Option<usize> {
    let (original, unpoison) = (of_c_library(c"pthread_create")?, c"__asan_unpoison_memory_region");
    // SAFETY: the functions of those names have these signatures.
    unsafe {
        CREATE.get_or_init(|| transmute::<usize, Create>(original));
        UNPOISON.get_or_init(|| global(unpoison).map(|it| transmute::<usize, Unpoison>(it)));
    }
    Some(create as Create as usize)
}

struct Start {
    body: Body,
    argument: *mut c_void,
    stack_bytes: usize,
}

/// # Safety
///
/// As for `pthread_create`, with attributes.
unsafe extern "C" fn create(
    id: *mut pthread_t,
    attributes: *const pthread_attr_t,
    body: Body,
    argument: *mut c_void,
) -> c_int {
    let start = Box::into_raw(Box::new(Start { body, argument, stack_bytes: 0 }));
    // SAFETY: the contract is the same. The box goes to the thread, or else is freed here. The
    // thread's record lasts until the caller joins or detaches it.
    unsafe {
        libc::pthread_attr_getstacksize(attributes, &raw mut (*start).stack_bytes);
        let result = CREATE.wait()(id, attributes, run, start.cast());
        if result != 0 {
            drop(Box::from_raw(start));
        } else if cfg!(target_arch = "x86_64") {
            // glibc has allocated a table for the thread's storage, and points only to its second
            // entry, from the record's second word. Memcheck would call that a possible leak.
            let record = ptr::with_exposed_provenance::<*mut c_void>(*id as usize);
            reachable::add(record.add(1).read().wrapping_byte_sub(16));
        }
        result
    }
}

/// # Safety
///
/// `start` must be the box that [`create`] has made for this thread.
unsafe extern "C" fn run(start: *mut c_void) -> *mut c_void {
    IS_THE_DEVICES.set(true);
    // SAFETY: the caller says so. AddressSanitizer only changes its records.
    unsafe {
        // In a forked child the stack may be that of one of the parent's threads, with the redzones
        // of its frames. glibc keeps the thread's own record at the top.
        if let Some(Some(unpoison)) = UNPOISON.get() {
            let bytes = (*start.cast::<Start>()).stack_bytes;
            unpoison(libc::pthread_self() as usize - bytes, bytes);
        }
        let start = Box::from_raw(start.cast::<Start>());
        (start.body)(start.argument)
    }
}
