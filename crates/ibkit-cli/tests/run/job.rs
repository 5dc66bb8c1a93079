//! A program that a test has started: waiting for it, and saying how it stands if that fails.

use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, bail, ensure};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::processes;

const PATIENCE: Duration = Duration::from_secs(120);
/// After this, a job that has not ended is examined for a hang that is known to be its own.
const SUSPICION: Duration = Duration::from_secs(10);
/// How many of a job's last lines a report shows.
const TAIL: usize = 40;

/// The jobs of one rig. One that hangs is often waiting for another.
#[derive(Clone, Default)]
pub(crate) struct Roster(Arc<Mutex<Vec<Weak<Entry>>>>);

struct Entry {
    name: String,
    log: PathBuf,
    pid: u32,
}

impl Entry {
    fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    fn report(&self) -> String {
        let output = self.output();
        let skipped = output.lines().count().saturating_sub(TAIL);
        let tail = output.lines().skip(skipped).map(|line| format!("{line:.300}\n"));
        let threads = processes::family(self.pid).into_iter().map(processes::threads);
        let lines = String::from_iter(tail.chain(threads));
        format!("==> {}, from line {}:\n{lines}", self.name, skipped + 1)
    }
}

/// A running program. Dropping it kills it and its children.
pub(crate) struct Job {
    child: Child,
    entry: Arc<Entry>,
    roster: Roster,
}

impl Job {
    /// The command must write both of its streams to `log`, and lead a process group.
    pub(crate) fn start(mut command: Command, log: PathBuf, roster: &Roster) -> Result<Self> {
        let words = Vec::from_iter(command.get_args().map(|it| it.to_string_lossy()));
        let start = words.iter().position(|it| it.ends_with("/ibkit")).map_or(0, |at| at + 1);
        let name = format!("`{}`", words[start..].join(" "));
        let child = command.spawn()?;
        let entry = Arc::new(Entry { name, log, pid: child.id() });
        roster.0.lock().unwrap().push(Arc::downgrade(&entry));
        Ok(Self { child, entry, roster: roster.clone() })
    }

    /// Leaves it out of the reports of other jobs.
    pub(crate) fn in_background(self) -> Self {
        self.roster.0.lock().unwrap().retain(|it| it.as_ptr() != Arc::as_ptr(&self.entry));
        self
    }

    /// How each job of the rig stands, this one last.
    fn report(&self) -> String {
        let all = Vec::from_iter(self.roster.0.lock().unwrap().iter().filter_map(Weak::upgrade));
        let others = all.iter().filter(|it| !Arc::ptr_eq(it, &self.entry));
        others.chain([&self.entry]).map(|it| it.report()).collect()
    }

    /// Both of its streams so far.
    pub(crate) fn output(&self) -> String {
        self.entry.output()
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.pid(), signal)?)
    }

    /// Waits for `found` to give something, unless the program ends first.
    fn until<T>(&mut self, mut found: impl FnMut(&mut Self) -> Option<T>) -> Result<T> {
        let start = Instant::now();
        loop {
            let ended = self.child.try_wait()?;
            if let Some(found) = found(self) {
                return Ok(found);
            } else if ended.is_some() || start.elapsed() > PATIENCE {
                bail!("waited in vain on {} ({ended:?}):\n{}", self.entry.name, self.report());
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub(crate) fn showing(mut self, text: &str) -> Result<Self> {
        self.until(|job| job.output().contains(text).then_some(())).map(|()| self)
    }

    pub(crate) fn waiting_until(mut self, holds: impl Fn() -> bool) -> Result<Self> {
        self.until(|_| holds().then_some(())).map(|()| self)
    }

    /// Waits for a listener on this TCP port, in its network namespace.
    pub(crate) fn listening(self, port: u16) -> Result<Self> {
        let pid = self.pid();
        let has = |table, zeroes: usize| {
            let line = format!(":{port:04X} {:0zeroes$}:0000 0A", 0);
            let is_there = |it: String| it.contains(&line);
            fs::read_to_string(format!("/proc/{pid}/net/{table}")).is_ok_and(is_there)
        };
        // Until it has started `ibkit`, it may still be in this process's namespace.
        let has_started = || {
            let name = fs::read_to_string(format!("/proc/{pid}/comm"));
            name.is_ok_and(|name| name != "nsenter\n")
        };
        self.waiting_until(|| has_started() && (has("tcp", 8) || has("tcp6", 32)))
    }

    fn wait(&mut self) -> Result<(ExitStatus, String)> {
        let status = self.until(|job| job.child.try_wait().ok()?)?;
        Ok((status, self.output()))
    }

    /// Waits for it to end, or to be [stuck](processes::is_rping_stuck_in_its_own_race).
    fn kill_if_stuck_rping(&mut self) -> Result<bool> {
        let start = Instant::now();
        let is_stuck = self.until(|job| match job.child.try_wait().ok()? {
            Some(_) => Some(false),
            None if start.elapsed() < SUSPICION => None,
            None => processes::is_rping_stuck_in_its_own_race(job.child.id()).then_some(true),
        })?;
        if is_stuck {
            println!("{} has lost its own race, and is killed", self.entry.name);
            self.signal(Signal::SIGKILL)?;
        }
        Ok(is_stuck)
    }

    pub(crate) fn ended(mut self) -> Result<(ExitStatus, String)> {
        self.wait()
    }

    /// Waits for it to end with `code`, and to have printed `text`. Returns all that it printed.
    pub(crate) fn exits(mut self, code: i32, text: &str) -> Result<String> {
        let is_stuck = self.entry.name.contains("rping") && self.kill_if_stuck_rping()?;
        let ((status, output), name) = (self.wait()?, &self.entry.name);
        // When it is done, rping closes a channel that its other thread is about to read again.
        let lost_its_own_race = name.contains("rping") && output.contains("rdma_get_cm_event: ");
        let is_excused = lost_its_own_race || (is_stuck && code == 0);
        let is_right = (status.code() == Some(code) || is_excused) && output.contains(text);
        ensure!(
            is_right,
            "{name} should give {code} and {text:?}, but gave {status}:\n{}",
            self.report()
        );
        Ok(output)
    }

    pub(crate) fn prints(self, text: &str) -> Result<String> {
        self.exits(0, text)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Until it is reaped, its number cannot be another's.
        if let Ok(None) = self.child.try_wait() {
            // mpirun gives each rank a process group of its own.
            for pid in processes::family(self.child.id()) {
                let _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
            }
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
