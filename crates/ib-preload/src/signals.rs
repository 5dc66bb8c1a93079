//! Meeting signals and cancellation as a system call does.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr;

use ib_sys::without_cancellation;
use nix::Result;
use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use crate::own;

/// What a fault raises. None of these interrupts a wait, and to block one is fatal.
const FAULTS: [Signal; 6] = {
    use Signal::*;
    [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS]
};

unsafe extern "C-unwind" {
    // Unlike the libc crate's, this declaration lets a cancelled thread unwind.
    fn ppoll(
        fds: *mut libc::pollfd,
        count: libc::nfds_t,
        timeout: *const libc::timespec,
        mask: *const libc::sigset_t,
    ) -> c_int;
}

/// Keeps handlers off this thread until it is dropped.
pub(crate) struct Blocked(Result<SigSet>);

impl Blocked {
    pub(crate) fn new() -> Self {
        let mut blocked = SigSet::all();
        FAULTS.into_iter().for_each(|signal| blocked.remove(signal));
        Self(blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK))
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let _ = self.0.and_then(|mask| mask.thread_set_mask());
    }
}

thread_local! {
    /// The program's own mask, while the thread is [`uninterrupted`].
    static INSIDE: Cell<Option<SigSet>> = const { Cell::new(None) };
    static IS_SERVING: Cell<bool> = const { Cell::new(false) };
}

/// Whether the caller is [`uninterrupted`], or only [`interruptible`] for a while.
pub(crate) fn is_serving() -> bool {
    IS_SERVING.get()
}

/// Whether the caller is [`uninterrupted`], and so is not the program.
pub(crate) fn is_inside() -> bool {
    INSIDE.get().is_some()
}

/// Runs `work` with no handler and no cancellation in the middle of it, since either could leave
/// or meet one of the device's locks held.
pub(crate) fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    let blocked = Blocked::new();
    without_cancellation(|| {
        let was_inside = INSIDE.get();
        INSIDE.set(was_inside.or(blocked.0.ok()));
        let was_serving = IS_SERVING.replace(true);
        let result = work();
        IS_SERVING.set(was_serving);
        INSIDE.set(was_inside);
        result
    })
}

/// Lets the program's handlers run during `work`, for a caller that is [`uninterrupted`] and holds
/// no lock.
pub(crate) fn interruptible(work: impl FnOnce()) {
    let Some(mask) = INSIDE.take() else { return work() };
    let blocked = Blocked(mask.thread_swap_mask(SigmaskHow::SIG_SETMASK));
    work();
    drop(blocked);
    INSIDE.set(Some(mask));
}

/// The status flags of `fd`, if it is open.
pub(crate) fn status_flags(fd: RawFd) -> Option<c_int> {
    // SAFETY: this command takes no address.
    Errno::result(unsafe { libc::fcntl(fd, libc::F_GETFL) }).ok()
}

pub(crate) fn is_blocking(fd: RawFd) -> bool {
    status_flags(fd).is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
}

/// Sleeps until `fd`, if any, is readable or a handler has run, and fails if that handler lacks
/// `SA_RESTART`. It is a cancellation point, so no caller may hold anything that needs dropping.
///
/// `ppoll` fails after any handler, and does not say which. So the signals that should restart the
/// call are blocked in it, and end it through a signalfd instead.
pub(crate) fn wait_for(fd: Option<RawFd>) -> Result<()> {
    let mut mask = *SigSet::thread_get_mask()?.as_ref();
    let mut restarting = *SigSet::empty().as_ref();
    let (mut some_restart, mut some_interrupt) = (false, false);
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: both sets are initialised.
        unsafe {
            match (libc::sigismember(&mask, signal) == 0).then(|| restarts(signal)).flatten() {
                Some(true) => some_restart |= libc::sigaddset(&mut restarting, signal) == 0,
                Some(false) => some_interrupt = true,
                None => {}
            }
        }
    }
    let mut signals = -1;
    if some_restart && some_interrupt {
        // SAFETY: both sets are initialised.
        unsafe {
            signals = libc::signalfd(-1, &restarting, libc::SFD_CLOEXEC);
            (1..=libc::SIGRTMAX())
                .filter(|&signal| signals >= 0 && libc::sigismember(&restarting, signal) == 1)
                .for_each(|signal| _ = libc::sigaddset(&mut mask, signal));
        }
    }
    let mut watched =
        [fd.unwrap_or(-1), signals].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    // SAFETY: the array has two entries.
    let woken = Errno::result(unsafe { ppoll(watched.as_mut_ptr(), 2, ptr::null(), &mask) });
    if signals >= 0 {
        own::close(signals);
    }
    match woken {
        Err(Errno::EINTR) if !some_interrupt => Ok(()),
        woken => woken.map(drop),
    }
}

/// Whether the signal's handler has `SA_RESTART`, if it has a handler that can interrupt a wait.
fn restarts(signal: c_int) -> Option<bool> {
    if FAULTS.iter().any(|fault| *fault as c_int == signal) {
        return None;
    }
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: this only reads the action; and if it fails, zeroes are the default action.
    let action = unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init()
    };
    let handled = !matches!(action.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN);
    handled.then_some(action.sa_flags & libc::SA_RESTART != 0)
}
