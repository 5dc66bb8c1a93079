//! Ending a process whose timed code waits for what cannot come.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

use ib_verbs::Result;

/// A timeout is counted in so many sleeps, so that a process that is stopped for long loses only one.
const TICKS: u32 = 10;

/// Runs `work`, which must call its argument at least once in every `timeout`.
pub(crate) fn watch<T>(timeout: Duration, work: impl FnOnce(&dyn Fn()) -> Result<T>) -> Result<T> {
    let has_moved = &AtomicBool::new(false);
    thread::scope(|scope| {
        // Dropping the sender ends the thread, also if `work` panics.
        let (_working, done) = mpsc::channel::<()>();
        thread::Builder::new().name("ib-bench".into()).spawn_scoped(scope, move || {
            let mut idle = 0;
            while done.recv_timeout(timeout / TICKS) == Err(RecvTimeoutError::Timeout) {
                idle = if has_moved.swap(false, Relaxed) { 0 } else { idle + 1 };
                if idle == TICKS {
                    give_up(timeout);
                }
            }
        })?;
        work(&|| has_moved.store(true, Relaxed))
    })
}

fn give_up(timeout: Duration) -> ! {
    // A test harness would capture what `eprintln!` writes, and never get to show it.
    let _ = writeln!(
        io::stderr(),
        "error: ib-bench: a round has not ended in {timeout:?}. No request completes while the clock \
         runs, so the timed code must not wait for its own posts, for room in a queue, or for more \
         completions than were filled. If it is only slow, raise `Options::timeout`."
    );
    process::exit(1)
}
