//! Which cores threads run on, and what they meet there.

use std::fmt::{self, Display};
use std::fs;
use std::str::FromStr;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use ib_conformance::preflight::explain_limit;
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

/// A list of cores, written as Linux writes them: `0,2-5`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Cores(pub(super) Vec<usize>);

impl Cores {
    /// Those that the calling thread may run on.
    pub(super) fn allowed() -> Result<Self> {
        let set = sched_getaffinity(Pid::from_raw(0))?;
        Ok(Self((0..CpuSet::count()).filter(|&core| set.is_set(core) == Ok(true)).collect()))
    }

    /// The one for a side's thread with this number, unless the list is empty.
    pub(super) fn of_thread(&self, number: usize) -> Option<usize> {
        self.0.get(number.checked_rem(self.0.len())?).copied()
    }
}

impl FromStr for Cores {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |text: &str| text.trim().parse().ok().filter(|&it| it < CpuSet::count());
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(number(first)?..=number(last)?).filter(|it| !it.is_empty())
        };
        let ranges = text.split(',').map(range).collect::<Option<Vec<_>>>();
        let wrong = || format!("expected cores below {}, such as 3 or 0,2-5", CpuSet::count());
        Ok(Self(ranges.ok_or_else(wrong)?.into_iter().flatten().collect()))
    }
}

impl Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |cores: &[usize]| match cores {
            [first, .., last] => format!("{first}-{last}"),
            _ => cores[0].to_string(),
        };
        let ranges = self.0.chunk_by(|a, b| b.checked_sub(*a) == Some(1)).map(range);
        f.write_str(&Vec::from_iter(ranges).join(","))
    }
}

pub(super) fn spawn<'s, T: Send + 's>(
    scope: &'s Scope<'s, '_>,
    work: impl FnOnce() -> Result<T> + Send + 's,
) -> Result<ScopedJoinHandle<'s, Result<T>>> {
    let thread = thread::Builder::new().spawn_scoped(scope, work);
    thread.map_err(explain_limit).context("cannot start a thread")
}

pub(super) fn join<T>(thread: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread has panicked"))?
}

/// Keeps the calling thread on `core`, if there is one.
pub(super) fn pin(core: Option<usize>) -> Result<()> {
    let Some(core) = core else { return Ok(()) };
    let mut set = CpuSet::new();
    let pinned = set.set(core).and_then(|()| sched_setaffinity(Pid::from_raw(0), &set));
    pinned.with_context(|| format!("cannot run on core {core}"))
}

/// On a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Alone<T>(pub(super) T);

/// How a thread has fared.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Scheduling {
    /// Where it was at the end.
    pub(super) core: usize,
    /// The share of its time in which it was ready, but something else had the core.
    pub(super) waited: f64,
}

impl Scheduling {
    /// Watches the calling thread from now until the result is called. A time that is too short to
    /// judge by counts as longer.
    pub(super) fn watch() -> impl FnOnce() -> Self {
        // `Documentation/scheduler/sched-stats.rst`: the second field, in nanoseconds.
        let waited = || {
            let fields = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
            fields.split(' ').nth(1).and_then(|it| it.parse().ok()).unwrap_or(0.0)
        };
        let (before, start): (f64, _) = (waited(), Instant::now());
        move || {
            let time = start.elapsed().max(Duration::from_millis(20)).as_nanos() as f64;
            Self { core: sched_getcpu().unwrap_or(0), waited: (waited() - before) / time }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_and_written_as_in_sysfs() {
        let cores: Cores = "0-2, 8,10-11\n".parse().unwrap();
        assert_eq!(cores.0, [0, 1, 2, 8, 10, 11]);
        assert_eq!(cores.to_string(), "0-2,8,10-11");
        for wrong in ["", "3-1", "a", "0,", "0-99999999999"] {
            assert!(wrong.parse::<Cores>().is_err(), "{wrong}");
        }
    }
}
