//! Keeping the machine's scheduler out of a program's results.
//!
//! A program that was written for hardware counts on its threads and its peers being quicker than
//! the adapter's firmware and the network. On a busy machine they may be waiting for a processor.

use std::time::{Duration, Instant};
use std::{fs, mem};

use nix::time::ClockId;
use nix::unistd::{Pid, getpid, gettid};

/// The processor time that makes a turn.
const TURN: Duration = Duration::from_millis(50);
/// The unit of the times in `/proc`.
const TICK_MS: u64 = 10;
/// The most sleep that one look at a [`Reader`] stands for, since the looker may have been held up.
const LOOK: Duration = Duration::from_millis(1);
/// How long a process may wait for a processor before it loses its turn.
const LONGEST: Duration = Duration::from_secs(5);

/// Tells when some processes have had their turn: each is asleep, stopped or dead, or has run for
/// 50 ms since it was first seen to be runnable. The time of the thread that asks does not count.
#[derive(Debug)]
pub struct Turns {
    start: Instant,
    /// Any thread of each process, and its processor time at that first sight.
    processes: Vec<(Pid, Option<Duration>)>,
}

impl Turns {
    /// For the other threads of this process.
    fn of_own_process() -> Self {
        Self::of([getpid()])
    }

    pub(super) fn of(threads: impl IntoIterator<Item = Pid>) -> Self {
        Self {
            start: Instant::now(),
            processes: threads.into_iter().map(|it| (it, None)).collect(),
        }
    }

    /// Whether one of them still waits for its turn, or is taking it.
    pub fn are_owed(&mut self) -> bool {
        let is_owed = |(process, first): &mut (Pid, Option<Duration>)| {
            // A thread that has been passed may be woken by one that then sleeps before its look.
            (is_runnable(*process) || is_runnable(*process))
                && time_used(*process).is_some_and(|now| now < *first.get_or_insert(now) + TURN)
        };
        self.start.elapsed() < LONGEST && self.processes.iter_mut().any(is_owed)
    }
}

/// The thread of this process that last read a queue, and so is likely to be waiting for more.
#[derive(Clone, Copy, Debug)]
pub struct Reader {
    thread: Pid,
    /// Counts its processor time, and cannot be read once it has ended.
    clock: ClockId,
    /// What that showed before the queue became readable, if the thread has not read since.
    before: Option<Duration>,
}

impl Reader {
    /// The calling thread.
    pub fn current() -> Option<Self> {
        let mut clock = 0;
        // SAFETY: the caller's own thread exists, and the call writes only the clock's id.
        let found = unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } == 0;
        found.then(|| Self { thread: gettid(), clock: ClockId::from_raw(clock), before: None })
    }

    /// To be called just before the queue becomes readable.
    pub fn expect_waking(&mut self) {
        self.before = now(self.clock);
    }
}

/// Tells when the other threads of this process have had their chance to read a queue.
///
/// They share one turn, and the [`Reader`] has another, which no other thread can use up. If it has
/// run since the queue became readable it may be on its way to read, so its turn also lasts through
/// 50 ms of sleep.
#[derive(Debug)]
pub struct ReadersTurns {
    others: Turns,
    reader: Option<Reader>,
    /// The reader's processor time at the first look.
    first: Option<Duration>,
    last_look: Instant,
    slept: Duration,
}

impl ReadersTurns {
    /// They start now. A `reader` that is the caller gets none.
    pub fn new(reader: Option<Reader>) -> Self {
        Self {
            others: Turns::of_own_process(),
            reader: reader.filter(|it| it.thread != gettid()),
            first: None,
            last_look: Instant::now(),
            slept: Duration::ZERO,
        }
    }

    /// Whether one of them still waits for its turn, or is taking it.
    pub fn are_owed(&mut self) -> bool {
        self.reader_is_owed() == Some(true) || self.others.are_owed()
    }

    fn reader_is_owed(&mut self) -> Option<bool> {
        let reader = self.reader.filter(|_| self.others.start.elapsed() < LONGEST)?;
        // In this order, a thread that has been woken is either runnable or has used some time.
        let is_runnable =
            Stat::read(format!("/proc/self/task/{}/stat", reader.thread))?.is_runnable;
        let used = now(reader.clock)?;
        let since_last_look = mem::replace(&mut self.last_look, Instant::now()).elapsed();
        if !is_runnable {
            self.slept += since_last_look.min(LOOK);
        }
        let may_come = is_runnable || (reader.before != Some(used) && self.slept < TURN);
        Some(may_come && used < *self.first.get_or_insert(used) + TURN)
    }
}

fn now(clock: ClockId) -> Option<Duration> {
    clock.now().ok().map(Into::into)
}

/// The processor time of the process that has this thread, without the caller's.
fn time_used(thread: Pid) -> Option<Duration> {
    if fs::exists(format!("/proc/self/task/{thread}")).ok()? {
        let all = now(ClockId::CLOCK_PROCESS_CPUTIME_ID)?;
        return Some(all.saturating_sub(now(ClockId::CLOCK_THREAD_CPUTIME_ID)?));
    }
    Stat::read(format!("/proc/{thread}/stat")).map(|it| it.time)
}

/// Whether any thread of the process, but the caller, would use a processor.
fn is_runnable(process: Pid) -> bool {
    let (threads, own) = (fs::read_dir(format!("/proc/{process}/task")), gettid().to_string());
    let mut others = threads.into_iter().flatten().flatten().filter(|it| it.file_name() != *own);
    others.any(|thread| Stat::read(thread.path().join("stat")).is_some_and(|it| it.is_runnable))
}

struct Stat {
    is_runnable: bool,
    time: Duration,
}

impl Stat {
    /// `proc_pid_stat(5)` has the fields. The state is the first after the name, which may hold
    /// anything.
    fn read(path: impl AsRef<std::path::Path>) -> Option<Self> {
        let bytes = fs::read(path).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let mut fields = text.rsplit_once(')')?.1.split_whitespace();
        let is_runnable = matches!(fields.next()?, "R" | "D");
        let ticks: u64 =
            fields.skip(10).take(2).map(|it| it.parse::<u64>().ok()).sum::<Option<_>>()?;
        Some(Self { is_runnable, time: Duration::from_millis(ticks.saturating_mul(TICK_MS)) })
    }
}
