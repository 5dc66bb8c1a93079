//! The program's memory, reached as the kernel reaches it: a wild address gives `EFAULT`.
//!
//! A page is tried with a futex call, which no sandbox refuses. Only a thread that unmaps the
//! memory in the middle of another's call can still cause a fault.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use ib_sys::valgrind;
use nix::Result;
use nix::errno::Errno;

/// No page is smaller.
const PAGE: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Whether the word that holds `address` allows the access. It leaves errno as it was, and unlike
/// [`check`] it is async-signal-safe.
pub(crate) fn allows(address: usize, access: Access) -> bool {
    let (word, idle, errno) = (address & !3, 0_u32, Errno::last_raw());
    let private = libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel checks `word`. It only compares it, or adds 0 to it atomically; at worst
    // a waiter wakes for nothing, which every user of futexes must expect.
    let result = valgrind::quietly(|| unsafe {
        match access {
            Access::Read => {
                let compare = libc::FUTEX_CMP_REQUEUE | private;
                libc::syscall(libc::SYS_futex, word, compare, 0_usize, 0_usize, &idle, 0_usize)
            }
            Access::Write => {
                let add = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0x7ff);
                let update = libc::FUTEX_WAKE_OP | private;
                libc::syscall(libc::SYS_futex, &idle, update, 0_usize, 0_usize, word, add)
            }
        }
    });
    let faulted = result == -1 && Errno::last() == Errno::EFAULT;
    Errno::set_raw(errno);
    !faulted
}

/// Whether the range lies in the frames of this thread's callers, as libibverbs's commands do.
fn is_on_stack(start: usize, end: usize) -> bool {
    thread_local!(static STACK: Cell<Option<(usize, usize)>> = const { Cell::new(None) });
    let (bottom, top) = STACK.get().unwrap_or_else(stack);
    STACK.set(Some((bottom, top)));
    // A coroutine or a signal handler may be on another stack.
    let here = (&raw const start).addr();
    bottom <= here && here <= start && end <= top
}

#[cold]
fn stack() -> (usize, usize) {
    let (mut attributes, mut bottom, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only if they have been filled in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut bottom, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    (bottom.addr(), bottom.addr() + size)
}

pub(crate) fn check(start: usize, len: usize, access: Access) -> Result<()> {
    let end = start.checked_add(len).ok_or(Errno::EFAULT)?;
    let mut pages = (start / PAGE..end.div_ceil(PAGE)).map(|page| start.max(page * PAGE));
    let sound = len == 0 || is_on_stack(start, end) || pages.all(|page| allows(page, access));
    if sound { Ok(()) } else { Err(Errno::EFAULT) }
}

/// # Safety
///
/// If the range is readable, nothing may change it or unmap it during `'a`.
pub(crate) unsafe fn bytes<'a>(address: usize, len: usize) -> Result<&'a [u8]> {
    check(address, len, Access::Read)?;
    if len == 0 {
        return Ok(&[]);
    }
    // SAFETY: it is readable, and the caller says that it stays as it is.
    Ok(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), len) })
}

/// # Safety
///
/// The program must have given `address` as the place for a `T`, or for so many of them.
pub(crate) unsafe fn store<T: ?Sized>(address: usize, value: &T) -> Result<()> {
    let len = size_of_val(value);
    check(address, len, Access::Write)?;
    let to = ptr::with_exposed_provenance_mut::<u8>(address);
    // SAFETY: the range is writable, and the program wants it written.
    unsafe { to.copy_from(ptr::from_ref(value).cast(), len) };
    Ok(())
}

/// A block that the program will `free`, or null. Under a sanitizer, this object's `malloc` is not
/// the program's.
pub(crate) fn allocate(len: usize) -> *mut c_void {
    // SAFETY: with no block to resize, it only allocates.
    unsafe { libc::reallocarray(ptr::null_mut(), 1, len) }
}

/// The string at `start`, if all of it is readable. It is async-signal-safe.
///
/// # Safety
///
/// As for [`bytes`].
pub(crate) unsafe fn string<'a>(start: *const c_char) -> Option<&'a CStr> {
    let mut next = start;
    while allows(next.addr(), Access::Read) {
        let left = PAGE - next.addr() % PAGE;
        // SAFETY: every page from `start` to the end of this one is readable.
        unsafe {
            if libc::strnlen(next, left) < left {
                return Some(CStr::from_ptr(start));
            }
        }
        next = next.wrapping_add(left);
    }
    None
}
