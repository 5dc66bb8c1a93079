//! Threads that a library starts for itself, and their locks.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread::{self, Builder, JoinHandle};
use std::time::{Duration, Instant};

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

/// Has the calling thread, which does a little work now and then, run soon after it wakes although
/// the processors are busy. It needs no privilege, and gets no larger share of them.
///
/// Since Linux 6.12 a thread that asks for a short time slice preempts those with longer ones.
pub fn wake_promptly() {
    const SLICE_NS: u64 = 100_000;
    // By default the kernel lengthens each sleep by 50 µs.
    let _ = nix::sys::prctl::set_timerslack(1);
    // SAFETY: the record is all integers, and both calls are given it with its size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let (own, size) = (&raw mut attributes, size_of::<libc::sched_attr>());
        if libc::syscall(libc::SYS_sched_getattr, 0, own, size, 0) == 0
            && (*own).sched_policy == libc::SCHED_OTHER as u32
        {
            (*own).sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, own, 0);
        }
    }
}

/// Locks a mutex whose contents stay valid if a holder panics.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// As [`lock`], but it gives up after `patience`, unless that is `Duration::MAX`.
pub fn lock_within<T>(mutex: &Mutex<T>, patience: Duration) -> Option<MutexGuard<'_, T>> {
    let Some(deadline) = Instant::now().checked_add(patience) else { return Some(lock(mutex)) };
    loop {
        match mutex.try_lock() {
            Ok(guard) => return Some(guard),
            Err(TryLockError::Poisoned(error)) => return Some(error.into_inner()),
            Err(TryLockError::WouldBlock) if Instant::now() > deadline => return None,
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_micros(10)),
        }
    }
}
