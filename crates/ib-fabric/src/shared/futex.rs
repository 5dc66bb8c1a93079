//! Sleeping on shared words, and having the kernel mark one when the process dies.

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};
use std::{hint, thread};

use ib_sys::abi::RobustListHead;
use nix::sys::time::TimeSpec;

/// How long an attempt waits for another process before it leaves the rest to a retry.
pub(crate) const BRIEFLY: Duration = Duration::from_millis(2);
/// How long a call that cannot do without another process waits for it, before it fails.
pub(crate) const PATIENTLY: Duration = Duration::from_secs(1);

/// Sleeps while `word` holds `expected`. It may return early.
pub(crate) fn wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    let timeout = timeout.map(TimeSpec::from);
    let timeout =
        timeout.as_ref().map_or(ptr::null(), |time| time.as_ref() as *const libc::timespec);
    // SAFETY: the kernel reads the word and the timeout, which both outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, expected, timeout) };
}

/// Wakes every thread, of any process, that sleeps on `word`.
pub(crate) fn wake(word: &AtomicU32) {
    // SAFETY: the kernel uses the address only as a key.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}

/// Polls until `ready` holds or `patience` runs out, and says which. It spins, yields, then sleeps.
pub(crate) fn poll_until(patience: Duration, mut ready: impl FnMut() -> bool) -> bool {
    if ready() {
        return true;
    }
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        match waited.as_micros() {
            0..5 => hint::spin_loop(),
            5..100 => thread::yield_now(),
            _ => thread::sleep((waited / 4).min(Duration::from_millis(2))),
        }
        if ready() {
            return true;
        }
        if waited >= patience {
            return false;
        }
    }
}

/// The bits of a robust futex that hold its owner's thread id.
pub(crate) const OWNER_BITS: u32 = libc::FUTEX_TID_MASK;

/// A word that the kernel marks when its owner ends, as an entry of that thread's [`RobustList`].
#[repr(C)]
pub(crate) struct RobustFutex {
    /// The address of the next entry, in the owner's process.
    pub(crate) link: AtomicUsize,
    /// Never written, for a [`RemoteIov`](super::remote_iov::RemoteIov) to lie over.
    _zeroes: [AtomicU8; Self::ZEROES],
    pub(crate) word: AtomicU32,
}

impl RobustFutex {
    pub(super) const ZEROES: usize = 20;
    pub(super) const WORD_AT: usize = std::mem::offset_of!(Self, word);
}

/// The futexes of one thread.
#[repr(transparent)]
pub(crate) struct RobustList(RobustListHead);

impl RobustList {
    /// Stores the calling thread's id in each of the `futexes` in turn, for the kernel to clear
    /// when the thread ends, however that happens. Returns false where the kernel, or an emulator,
    /// cannot do that.
    ///
    /// # Safety
    ///
    /// `self` and the futexes must outlive the thread, which must use no robust mutex.
    pub(crate) unsafe fn watch<'a>(
        &self,
        futexes: impl Iterator<Item = &'a RobustFutex> + Clone,
    ) -> bool {
        let head = self.0.list.as_ptr().addr();
        let first = futexes.clone().fold(head, |next, futex| {
            futex.link.store(next, Relaxed);
            futex.link.as_ptr().addr()
        });
        self.0.list.store(first, Relaxed);
        self.0.futex_offset.store(RobustFutex::WORD_AT, Relaxed);
        self.0.list_op_pending.store(0, Relaxed);
        // SAFETY: the list is well formed and, as the caller promises, there when the kernel walks it.
        let watched =
            unsafe { libc::syscall(libc::SYS_set_robust_list, self, size_of::<Self>()) == 0 };
        if watched {
            let thread = nix::unistd::gettid().as_raw() as u32;
            futexes.for_each(|futex| futex.word.store(thread, SeqCst));
        }
        watched
    }
}
