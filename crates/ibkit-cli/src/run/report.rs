//! The report of a job's faults, for which `ibkit run` stays as the program's parent.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};
use ibkit::soft::{FaultReport, Script};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, Signal::*, kill, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::arguments::wrong_usage;

/// Like 126 and 127, it is a status that programs leave to what runs them.
const NEVER_FIRED: u8 = 125;
const PASSED_ON: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// When the program has ended, say which faults fired; FILE gets the text that replays them
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true)]
    fault_report: Option<Option<PathBuf>>,
    /// Report the faults, and exit with 125 if the program succeeds but one of them never fired
    #[arg(long)]
    require_faults: bool,
}

impl Args {
    /// `None` if no report is wanted. Without `faults`, the program has those of the environment.
    pub(super) fn prepare(&self, faults: &[String]) -> Result<Option<Reporter>> {
        if self.fault_report.is_none() && !self.require_faults {
            return Ok(None);
        }
        let inherited = || std::env::var(Script::VARIABLE).unwrap_or_default();
        let text = if faults.is_empty() { inherited() } else { faults.join(",") };
        if text.is_empty() {
            let text = "there are no faults to report: give --fault, or set IBKIT_FAULTS";
            wrong_usage(clap::error::ErrorKind::MissingRequiredArgument, text);
        }
        let create = |path: &PathBuf| {
            File::create(path).with_context(|| format!("cannot write {}", path.display()))
        };
        Ok(Some(Reporter {
            asked: text.parse().context(Script::VARIABLE)?,
            replay: self.fault_report.iter().flatten().next().map(create).transpose()?,
            log: NamedTempFile::with_prefix("ibkit-faults-")
                .context("cannot create the log of faults in TMPDIR")?,
            requires_all: self.require_faults,
        }))
    }
}

pub(super) struct Reporter {
    asked: Script,
    replay: Option<File>,
    log: NamedTempFile,
    requires_all: bool,
}

impl Reporter {
    /// Runs the program to its end, and then reports. The inner error is one of starting it.
    pub(super) fn run(self, mut command: Command) -> Result<io::Result<ExitCode>> {
        let awaited = SigSet::from_iter(PASSED_ON) | SIGCHLD;
        let mask = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let signals = SignalFd::with_flags(&awaited, SfdFlags::SFD_CLOEXEC)?;
        // SAFETY: this installs no handler. If the signal were ignored, the status would be lost.
        let on_child = unsafe { signal(SIGCHLD, SigHandler::SigDfl) }?;
        // SAFETY: the three calls are async-signal-safe, and `exec` leaves no handler to restore.
        unsafe {
            command.env(FaultReport::VARIABLE, self.log.path()).pre_exec(move || {
                signal(SIGCHLD, on_child)?;
                Ok(prctl::set_pdeathsig(SIGKILL).and(mask.thread_set_mask())?)
            })
        };
        let status = match command.spawn() {
            Ok(child) => wait(child, &signals)?,
            Err(error) => return Ok(Err(error)),
        };

        // This removes the file, which ending by a signal would not.
        let log = io::read_to_string(self.log.into_file())?;
        let report = FaultReport::from_log(&self.asked, &log)?;
        self.replay.iter().try_for_each(|mut file| writeln!(file, "{}", report.replay()))?;
        report.to_string().lines().try_for_each(|line| writeln!(io::stderr(), "ibkit: {line}"))?;
        Ok(Ok(match status.code() {
            Some(0) if self.requires_all && !report.unfired().is_empty() => NEVER_FIRED.into(),
            Some(code) => (code as u8).into(),
            None => end_by(status.signal().unwrap_or_default()),
        }))
    }
}

fn wait(mut child: Child, signals: &SignalFd) -> Result<ExitStatus> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // What the terminal sends has no sender, and has reached the program too.
        if let Some(info) = signals.read_signal()?.filter(|info| info.ssi_pid != 0) {
            let signal = Signal::try_from(info.ssi_signo as i32)?;
            kill(Pid::from_raw(child.id() as i32), Some(signal).filter(|it| *it != SIGCHLD))?;
        }
    }
}

/// Ends as the program did, but leaves the core dump to that. Failing this, it gives a shell's status.
fn end_by(number: i32) -> ExitCode {
    if let Ok(fatal) = Signal::try_from(number) {
        // SAFETY: this installs no handler.
        let _ = unsafe { signal(fatal, SigHandler::SigDfl) };
        let _ =
            prctl::set_dumpable(false).and(SigSet::from(fatal).thread_unblock()).and(raise(fatal));
    }
    (128 + number as u8).into()
}
