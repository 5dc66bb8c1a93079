//! Waiting for callbacks, and running them.
//!
//! A thread's cancellation or a callback's exception unwinds through these frames, so none of them
//! holds anything that must be dropped.

use std::ffi::{c_int, c_void};
use std::time::Duration;
use std::{mem, ptr};

use ib_sys::Deadline;
use ibkit::at::abi::{EventGet, EventResp};
use ibkit::at::codec::Command;

use crate::library::{execute, returned};

type Callback = unsafe extern "C-unwind" fn(req_id: u64, context: *mut c_void, rec_num: c_int);

unsafe extern "C-unwind" {
    /// A cancellation point, which `libc` declares as never unwinding.
    fn poll(fds: *mut libc::pollfd, count: libc::nfds_t, timeout_ms: c_int) -> c_int;
}

/// Waits for a request to end, and runs its callback.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ib_at_callback_get() -> c_int {
    ib_at_callback_get_timed(-1)
}

/// As [`ib_at_callback_get`], for at most `timeout_ms` unless that is negative.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ib_at_callback_get_timed(timeout_ms: c_int) -> c_int {
    let timeout = timeout_ms.try_into().map_or(Duration::MAX, Duration::from_millis);
    let (deadline, mut event) = (Deadline::after(timeout), EventResp::default());
    loop {
        let response = ptr::from_mut(&mut event).expose_provenance() as u64;
        // SAFETY: the command's one pointer leads to a response.
        match unsafe { execute(Command::Event(EventGet { response })) } {
            Ok(_) => break,
            Err(libc::EAGAIN) if deadline.has_passed() => return returned(Err(libc::ETIMEDOUT)),
            Err(libc::EAGAIN) => sleep(deadline.left()),
            failure => return returned(failure),
        }
    }
    let function = ptr::with_exposed_provenance::<c_void>(event.callback as usize);
    // SAFETY: it is the `fn` of a completion, which the header gives this type, or null.
    if let Some(callback) = unsafe { mem::transmute::<*const c_void, Option<Callback>>(function) } {
        let context = ptr::with_exposed_provenance_mut(event.context as usize);
        // SAFETY: the program asked for this call when it made the request.
        unsafe { callback(event.req_id, context, event.rec_num) };
    }
    0
}

/// Sleeps until a callback is due. It may return early.
fn sleep(time: Duration) {
    let mut due = libc::pollfd { fd: crate::ib_at_get_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: there is one entry.
    unsafe { poll(&mut due, 1, time.as_micros().div_ceil(1000).try_into().unwrap_or(-1)) };
}
