//! Holding up the process's exit for connections that are closing.
//!
//! The kernel delivers what a socket still holds when its process exits. It destroys a queue pair at
//! once, so a program that writes, drops its stream and returns from `main` would lose the end.

use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{process, thread};

use ib_sys::Deadline;

/// A process's id in the upper half, and its count of [`Closing`]s in the lower. A forked child has
/// no thread that would finish its parent's, and this needs no lock that it could inherit.
static CLOSING: AtomicU64 = AtomicU64::new(0);

/// The longest linger so far, in milliseconds.
static LONGEST: AtomicU64 = AtomicU64::new(0);

/// The process's exit waits while one exists, for at most its linger.
#[derive(Debug)]
pub(crate) struct Closing(());

impl Closing {
    pub(crate) fn new(linger: Duration) -> Self {
        static HANDLER: Once = Once::new();
        // SAFETY: the handler takes no argument and cannot unwind. Handlers run in the reverse order
        // of their registration, so a device that is open by now still works while this one waits.
        HANDLER.call_once(|| _ = unsafe { libc::atexit(wait_for_all) });
        LONGEST.fetch_max(linger.as_millis().try_into().unwrap_or(u64::MAX), SeqCst);
        add(1);
        Self(())
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        add(-1);
    }
}

fn own_count(word: u64) -> u32 {
    if (word >> 32) as u32 == process::id() { word as u32 } else { 0 }
}

fn add(change: i32) {
    let owner = u64::from(process::id()) << 32;
    let changed = |word| Some(owner | u64::from(own_count(word).saturating_add_signed(change)));
    let _ = CLOSING.fetch_update(SeqCst, SeqCst, changed);
}

/// It has a limit of its own, since other threads may go on closing connections.
extern "C" fn wait_for_all() {
    let deadline = Deadline::after(Duration::from_millis(LONGEST.load(SeqCst)));
    while own_count(CLOSING.load(SeqCst)) > 0 && !deadline.has_passed() {
        thread::sleep(Duration::from_micros(200));
    }
}
