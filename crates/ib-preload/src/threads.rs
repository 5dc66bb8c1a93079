//! Destructors for this object's thread-locals that leave the dynamic loader's lock alone.
//!
//! A thread registers one as it first uses such a value, and glibc takes that lock to do so. A
//! library that opens or closes the device in its constructor or destructor holds the lock, and waits
//! for the device's threads. This object is never unloaded, so it needs none of what the lock protects.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

type Destructor = unsafe extern "C" fn(*mut c_void);

struct Registered {
    destructor: Destructor,
    value: *mut c_void,
    earlier: *mut Registered,
}

/// Its value in each thread is the last that was registered there.
static LAST: LazyLock<Option<libc::pthread_key_t>> = LazyLock::new(|| {
    let mut key = 0;
    // SAFETY: the key only ever holds what `run_all` expects.
    (unsafe { libc::pthread_key_create(&mut key, Some(run_all)) } == 0).then_some(key)
});

/// # Safety
///
/// `last` must be the value of [`LAST`] in a thread that is ending.
unsafe extern "C" fn run_all(last: *mut c_void) {
    let mut next = last.cast::<Registered>();
    while !next.is_null() {
        // SAFETY: each is a box that only this list has, and whose destructor is due.
        unsafe {
            let Registered { destructor, value, earlier } = *Box::from_raw(next);
            destructor(value);
            next = earlier;
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap___cxa_thread_atexit_impl(
    destructor: Destructor,
    value: *mut c_void,
    _object: *mut c_void,
) -> c_int {
    let Some(key) = *LAST else { return -1 };
    // SAFETY: the key has been made, and gets a box.
    unsafe {
        let earlier = libc::pthread_getspecific(key).cast();
        let last = Box::into_raw(Box::new(Registered { destructor, value, earlier }));
        libc::pthread_setspecific(key, last.cast())
    }
}
