//! Keeping the machine's scheduler out of a program's results.
//!
//! A program that was written for hardware counts on its threads and its peers being quicker than
//! the adapter's firmware and the network. On a busy machine they may be waiting for a processor.

use std::fs;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpid, gettid};

/// The processor time that makes a turn, in the hundredths of a second that `/proc` counts.
const TURN: u64 = 5;
/// How long a process may wait for a processor before it loses its turn.
const LONGEST: Duration = Duration::from_secs(5);

/// Tells when some processes have had their turn: each is asleep, stopped or dead, or has run for
/// 50 ms since it was first seen to be runnable.
#[derive(Debug)]
pub struct Turns {
    start: Instant,
    /// Any thread of each process, and its processor time at that first sight.
    processes: Vec<(Pid, Option<u64>)>,
}

impl Turns {
    /// For the other threads of this process.
    pub fn of_own_process() -> Self {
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
        let is_owed = |(process, first): &mut (Pid, Option<u64>)| {
            // A thread that has been passed may be woken by one that then sleeps before its look.
            (is_runnable(*process) || is_runnable(*process))
                && Stat::read(format!("/proc/{process}/stat"))
                    .is_some_and(|now| now.ticks < *first.get_or_insert(now.ticks) + TURN)
        };
        self.start.elapsed() < LONGEST && self.processes.iter_mut().any(is_owed)
    }
}

/// Whether any thread of the process, but the caller, would use a processor.
fn is_runnable(process: Pid) -> bool {
    let (threads, own) = (fs::read_dir(format!("/proc/{process}/task")), gettid().to_string());
    let mut others = threads.into_iter().flatten().flatten().filter(|it| it.file_name() != *own);
    others.any(|thread| Stat::read(thread.path().join("stat")).is_some_and(|it| it.is_runnable))
}

struct Stat {
    is_runnable: bool,
    ticks: u64,
}

impl Stat {
    /// `proc_pid_stat(5)` has the fields. The state is the first after the name, which may hold
    /// anything.
    fn read(path: impl AsRef<std::path::Path>) -> Option<Self> {
        let bytes = fs::read(path).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let mut fields = text.rsplit_once(')')?.1.split_whitespace();
        let is_runnable = matches!(fields.next()?, "R" | "D");
        let ticks = fields.skip(10).take(2).map(|it| it.parse::<u64>().ok()).sum::<Option<_>>()?;
        Some(Self { is_runnable, ticks })
    }
}
