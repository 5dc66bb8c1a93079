//! How long the watcher sleeps between two looks at the doorbells.
//!
//! It never spins: the program that it serves does, and may need the same processor.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use ib_fabric::Member;

/// The shortest sleep. A thread that took more than its share of a busy processor would no longer
/// preempt the program.
const SHORTEST: Duration = Duration::from_micros(15);
/// The longest, which bounds both an idle process's cost and the delay of its next post.
const LONGEST: Duration = Duration::from_millis(16);
/// Between those, it sleeps for this share of the time that it has been idle.
const SHARE: u32 = 8;
/// A sleep up to this is not worth a wake-up.
const BRIEF: Duration = Duration::from_micros(50);

#[derive(Debug, Default)]
pub(crate) struct Pace {
    thread: OnceLock<Thread>,
    is_expecting: AtomicBool,
    sleeps_long: AtomicBool,
}

impl Pace {
    /// Makes the calling thread the one that sleeps.
    pub(super) fn adopt_thread(&self) {
        self.thread.get_or_init(thread::current);
    }

    /// Says that a post is likely soon, as it is after a command or a completion.
    pub(crate) fn expect_work(&self) {
        self.is_expecting.store(true, SeqCst);
        if self.sleeps_long.load(SeqCst) {
            self.thread.get().inspect(|thread| thread.unpark());
        }
    }

    /// Sleeps, after being idle `since` then. With nothing to watch, that is until work is expected.
    pub(super) fn sleep(&self, member: &Member, since: &mut Instant, has_doorbells: bool) {
        if self.is_expecting.swap(false, SeqCst) {
            *since = Instant::now();
            // The caller may have looked before there was anything to watch, or a reason to stop.
            if !has_doorbells {
                return;
            }
        }
        let time = has_doorbells.then(|| (since.elapsed() / SHARE).clamp(SHORTEST, LONGEST));
        self.sleeps_long.store(time.is_none_or(|time| time > BRIEF), SeqCst);
        match time {
            Some(time) if time <= BRIEF => member.poll_after(|| thread::park_timeout(time)),
            _ if self.is_expecting.load(SeqCst) => {}
            Some(time) => thread::park_timeout(time),
            None => thread::park(),
        }
    }
}
