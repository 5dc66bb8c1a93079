//! Threads that a library starts for itself, and their locks.

use std::ffi::{CString, c_void};
use std::mem::{self, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::error::{Error, Result};
use crate::fork::Process;

const LIMIT: &str = "no more threads can be started; raise the limit on threads and processes with \
                     `ulimit -u`, TasksMax= in a systemd unit, or `docker run --pids-limit`";

/// That of std's threads. The C library's own default is 128 KiB in musl.
const STACK_BYTES: usize = 2 << 20;

/// A thread from [`spawn_service`]. Dropping this leaves it running, and in a forked child, which
/// has no such thread, does nothing.
///
/// ```
/// let (sender, receiver) = std::sync::mpsc::channel();
/// ib_sys::spawn_service("my-watcher", move || sender.send(7).unwrap())?.join();
/// assert_eq!(receiver.try_recv(), Ok(7));
/// # Ok::<(), ib_sys::Error>(())
/// ```
#[derive(Debug)]
pub struct ServiceThread {
    /// Neither joined nor detached, and so valid in `process`.
    id: libc::pthread_t,
    process: Process,
}

// SAFETY: musl's `pthread_t` is a pointer, but only the C library follows it, and any thread may
// join or detach another.
unsafe impl Send for ServiceThread {}
// SAFETY: a shared reference can only print it.
unsafe impl Sync for ServiceThread {}

impl ServiceThread {
    /// Waits for it to return or panic. The thread itself does not wait, nor does a forked child.
    pub fn join(self) {
        // SAFETY: in its process the id is valid, and a join that has used it up prevents the drop.
        let has_joined = unsafe {
            self.process.is_current()
                && libc::pthread_equal(self.id, libc::pthread_self()) == 0
                && libc::pthread_join(self.id, ptr::null_mut()) == 0
        };
        if has_joined {
            mem::forget(self);
        }
    }
}

impl Drop for ServiceThread {
    fn drop(&mut self) {
        if self.process.is_current() {
            // SAFETY: in its process the id is valid, and this is its last use.
            unsafe { libc::pthread_detach(self.id) };
        }
    }
}

/// Starts a thread with every signal blocked, since signals are meant for the program's own.
///
/// It works in a forked child, where [`std::thread::spawn`] may not: std's threads take a global
/// lock as they start and end, and a child can inherit that from a thread that it does not have.
/// The kernel knows the thread by `name`, but std does not.
///
/// # Errors
///
/// `EAGAIN` at a limit on threads, with a text that says how to raise it, and `EINVAL` if `name`
/// holds a NUL.
#[doc(alias = "pthread_create")]
pub fn spawn_service(name: &str, run: impl FnOnce() + Send + 'static) -> Result<ServiceThread> {
    let name = CString::new(name).map_err(|_| Errno::EINVAL)?;
    spawn(Box::new(move || {
        let _ = prctl::set_name(&name);
        run();
    }))
}

type Body = Box<dyn FnOnce() + Send>;

fn spawn(body: Body) -> Result<ServiceThread> {
    let process = Process::current();
    // A thread inherits the mask, so there is no moment at which it could take one.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let body = Box::into_raw(Box::new(body));
    // SAFETY: `body` is a leaked box, which the second call gets only if the first has left it.
    let created = unsafe {
        match create(body, Some(STACK_BYTES)) {
            // glibc takes the program's thread-locals out of the stack, and its default has room.
            Err(Errno::EINVAL) => create(body, None),
            created => created,
        }
    };
    let _ = mask.thread_set_mask();
    created.map(|id| ServiceThread { id, process }).map_err(|errno| {
        // SAFETY: no thread has started, so the box is still this one's.
        drop(unsafe { Box::from_raw(body) });
        if errno == Errno::EAGAIN { Error::new(libc::EAGAIN, LIMIT) } else { errno.into() }
    })
}

/// # Safety
///
/// `body` must be a leaked box. On success it belongs to the new thread.
unsafe fn create(body: *mut Body, stack_bytes: Option<usize>) -> nix::Result<libc::pthread_t> {
    extern "C" fn start(body: *mut c_void) -> *mut c_void {
        // SAFETY: only `create` names this function, and it hands over its box.
        let body = unsafe { Box::from_raw(body.cast::<Body>()) };
        // The hook has reported a panic, which must not unwind into the C library.
        let _ = catch_unwind(AssertUnwindSafe(body));
        ptr::null_mut()
    }
    let check = |code| if code == 0 { Ok(()) } else { Err(Errno::from_raw(code)) };
    let (mut id, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the attributes stay in place, and are used only between their initialisation and their
    // destruction. A creation that succeeds has written the id. A `Body` is `Send` and `'static`.
    unsafe {
        check(libc::pthread_attr_init(attributes))?;
        let sized = stack_bytes.map_or(0, |it| libc::pthread_attr_setstacksize(attributes, it));
        let created = check(sized).and_then(|()| {
            check(libc::pthread_create(id.as_mut_ptr(), attributes, start, body.cast()))
        });
        libc::pthread_attr_destroy(attributes);
        created.map(|()| id.assume_init())
    }
}

/// Has the calling thread, which does a little work now and then, run soon after it wakes although
/// the processors are busy. It needs no privilege, and gets no larger share of them.
///
/// Since Linux 6.12 a thread that asks for a short time slice preempts those with longer ones.
pub fn wake_promptly() {
    const SLICE_NS: u64 = 100_000;
    // By default the kernel lengthens each sleep by 50 µs.
    let _ = prctl::set_timerslack(1);
    // SAFETY: the record is all integers, and both calls are given it with its size.
    unsafe {
        let mut attributes: libc::sched_attr = mem::zeroed();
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

/// Runs `work` with `pthread_cancel` put off, for code that C programs call. A cancellation would
/// unwind through frames that hold locks.
#[doc(alias = "pthread_setcancelstate")]
pub fn without_cancellation<T>(work: impl FnOnce() -> T) -> T {
    unsafe extern "C-unwind" {
        // It writes only to `old`.
        safe fn pthread_setcancelstate(state: libc::c_int, old: &mut libc::c_int) -> libc::c_int;
    }

    let mut state = 0;
    pthread_setcancelstate(crate::abi::PTHREAD_CANCEL_DISABLE, &mut state);
    let result = work();
    // A deferred cancellation waits for the next cancellation point.
    pthread_setcancelstate(state, &mut state);
    result
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use nix::sys::signal::Signal;

    use super::*;

    #[test]
    fn a_service_has_its_name_and_takes_no_signal() -> Result<()> {
        let (report, reported) = mpsc::channel();
        let look = move || report.send((prctl::get_name(), SigSet::thread_get_mask())).unwrap();
        spawn_service("more-than-fifteen-bytes", look)?.join();
        let (name, mask) = reported.try_recv().unwrap();
        assert_eq!(&*name?, c"more-than-fifte");
        assert!(mask?.contains(Signal::SIGTERM));
        assert!(!SigSet::thread_get_mask()?.contains(Signal::SIGTERM));
        Ok(())
    }

    #[test]
    fn a_panic_ends_only_its_thread() -> Result<()> {
        spawn_service("panics", || std::panic::resume_unwind(Box::new(()))).map(ServiceThread::join)
    }

    #[test]
    fn a_service_does_not_wait_for_itself() -> Result<()> {
        let ((give, given), (report, reported)) = (mpsc::channel(), mpsc::channel());
        let join = move || report.send(given.recv().map(ServiceThread::join)).unwrap();
        give.send(spawn_service("joins", join)?).unwrap();
        assert_eq!(reported.recv(), Ok(Ok(())));
        Ok(())
    }
}
