//! Threads that a library starts for itself, and their locks.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::error::{Error, Result};

const LIMIT: &str = "no more threads can be started; raise the limit on threads and processes with \
                     `ulimit -u`, TasksMax= in a systemd unit, or `docker run --pids-limit`";

/// Starts a thread with every signal blocked, since signals are meant for the program's own.
pub fn spawn_service(name: &str, run: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    // A thread inherits the mask, so there is no moment at which it could take one.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = Builder::new().name(name.into()).spawn(run);
    let _ = mask.thread_set_mask();
    thread.map_err(|error| match error.raw_os_error() {
        Some(libc::EAGAIN) => Error::new(libc::EAGAIN, LIMIT),
        _ => Error::explaining(&error, error.to_string()),
    })
}

/// Locks a mutex whose contents stay valid if a holder panics.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
