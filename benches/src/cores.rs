//! The two cores that everything runs on.

use std::thread;

use anyhow::{Context, Result, bail};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// Two cores, for a client and its server.
#[derive(Clone, Copy, Debug)]
pub struct Cores([usize; 2]);

impl Cores {
    /// The first two that this process may use, so that `taskset` chooses them.
    pub fn choose() -> Result<Self> {
        let set = sched_getaffinity(Pid::from_raw(0))?;
        let mut allowed = (0..CpuSet::count()).filter(|&core| set.is_set(core) == Ok(true));
        match (allowed.next(), allowed.next()) {
            (Some(first), Some(second)) => Ok(Self([first, second])),
            _ => bail!("two cores are needed, but this process may use only one"),
        }
    }

    /// Runs `work` on a thread that is pinned, as any process that it starts will be.
    pub fn on_first<T: Send>(self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on(self.0[0], work)
    }

    /// As [`on_first`](Self::on_first), on the other core.
    pub fn on_second<T: Send>(self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on(self.0[1], work)
    }

    /// Runs both at once, and returns the first's result.
    pub fn on_both<T: Send>(
        self,
        first: impl FnOnce() -> Result<T> + Send,
        second: impl FnOnce() -> Result<()> + Send,
    ) -> Result<T> {
        thread::scope(|scope| {
            let second = scope.spawn(|| self.on_second(second));
            let first = self.on_first(first);
            second.join().expect("its panic has been printed").and(first)
        })
    }
}

fn on<T: Send>(core: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let pinned = || {
        let mut set = CpuSet::new();
        set.set(core)?;
        sched_setaffinity(Pid::from_raw(0), &set).context("cannot pin a thread")?;
        work()
    };
    thread::scope(|scope| scope.spawn(pinned).join().expect("its panic has been printed"))
}
