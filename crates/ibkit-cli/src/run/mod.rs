//! `ibkit run`: becomes a program that has the embedded device in place of the kernel's.

mod object;
mod report;

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail};
use ib_sys::preload::Program;
use ibkit::soft::{Fabric, Script, ServiceEntry, Setup, trace};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::{SIGPIPE, SigHandler, signal};

use crate::arguments::wrong_usage;

/// What `--delayed` stands for, here as in `ibkit check`.
const DELAYED: &str = "delay=100us..2ms";

const FAULTS: &str = "\
Faults, which each process counts for itself:
  chaos[=RATE]            all that correct code must survive, with each failure at RATE [0.01]
  request=N:STATUS        fail the Nth send request, as in request=3:RETRY_EXC_ERR
  lost-ack=N              carry the Nth RC request out, and then fail it
  partial-write=N         land the first packets of the Nth write that has several, and fail it
  packets[=TIME]          move reads and writes packet by packet, TIME apart [100us]
  torn[=TIME]             move them in two parts, split at a cache line [1ms]
  reorder[=TIME]          let unfenced requests pass a read for so long [1ms]
  partition=TIME[..TIME]  cut the process off; partition-in and partition-out go one way
  partition=N[:TIME]      the same from the Nth request, for so long
  adapter-down=DEVICE:N   take one port down at the Nth request, as in adapter-down=soft1:5000
  drop=PROBABILITY        lose UD and UC messages, as in drop=0.05
  delay=TIME[..TIME]      move data late and complete later still, as in delay=1ms..5ms
  late-reads              complete sends and writes before the reads that precede them
  memlock                 charge registrations, and connectx's queues, against `ulimit -l`
  reject=N, timeout=N     fail the Nth attempt to connect
  port-down=TIME[..TIME]  take the process's ports down, so long after it opens the device
  remove=TIME             remove the device from the process

Aims, which follow a fault, as in lost-ack=3@op=cas@peer=server:
  @op=OPCODE              send, write, read, cas, fetch-add or atomic; join several with +
  @qp=N, @qpn=N           the Nth queue pair that the process creates, or the one with that number
  @peer=NAME              requests to a process, by its program's name or its IBKIT_PROCESS
  @process=NAME           only in that process
  @nth=N, @chance=P       only the Nth such request, or each with a probability such as 5%

The exit status is the program's; 126 if it cannot be executed, and 127 if it is not found.";

#[derive(Debug, clap::Args)]
#[command(after_help = FAULTS)]
pub(crate) struct Args {
    /// Start a fabric for this job alone, in place of the one that IBKIT_FABRIC names
    #[arg(long)]
    private: bool,
    /// Give the subnet a service record, for lookups with RAI_SA; may be repeated
    #[arg(long, value_name = "NAME=PORT")]
    service: Vec<ServiceEntry>,
    /// Show each command to the device and its reply, on standard error or in FILE
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "-")]
    trace: Option<PathBuf>,
    /// Make the device fail; may be repeated
    #[arg(long, value_parser = fault)]
    fault: Vec<String>,
    /// Complete requests late, as hardware does; short for --fault delay=100us..2ms
    #[arg(long)]
    delayed: bool,
    /// Decide all that the faults leave to chance [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    report: report::Args,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    pub(crate) setup: crate::setup::Args,
}

/// Rust ignores `SIGPIPE` before `main` and resets it before `exec`, whatever it was at first.
static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_pipe() {
        // SAFETY: ignoring a signal installs no handler, and Rust is about to do the same.
        let before = unsafe { signal(SIGPIPE, SigHandler::SigIgn) };
        PIPE_WAS_IGNORED.store(matches!(before, Ok(SigHandler::SigIgn)), Relaxed);
    }
    note_pipe
};

fn fault(text: &str) -> ibkit::Result<String> {
    text.parse().map(|_: Script| text.into())
}

/// Empties the file. A FIFO waits for its reader, as it does in a shell. The program then inherits
/// it, so that the reader sees its end only when the whole job has ended.
fn start_trace(path: &Path) -> io::Result<()> {
    /// Past the descriptors that a shell script can name.
    const OUT_OF_THE_WAY: i32 = 100;
    let file = File::create(path)?;
    if file.metadata()?.file_type().is_fifo() {
        let inherit = |lowest| fcntl(&file, FcntlArg::F_DUPFD(lowest));
        inherit(OUT_OF_THE_WAY).or_else(|_| inherit(3))?;
    }
    Ok(())
}

/// Refuses a program into which the dynamic loader would put nothing.
fn check_program(name: &OsStr) -> Result<()> {
    let directories = env::var_os("PATH");
    let (name, directories) = (name.as_bytes(), directories.as_deref().map(OsStr::as_bytes));
    let mut room = vec![0; Program::room(name, directories)];
    if let Some(program) = Program::find(name, directories, &mut room)
        && let Some(why) = program.obstacle()
    {
        bail!("{program} cannot use the embedded device: {why}");
    }
    Ok(())
}

/// Unless its faults are to be reported, the program takes this process's place, so that its
/// signals and its exit status need no passing on.
pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let (name, arguments) = args.command.split_first().context("no program is named")?;
    let setup = Setup::from_environment()?;
    for text in &args.fault {
        if let Err(error) = setup.check(text.parse::<Script>()?.faults()) {
            wrong_usage(clap::error::ErrorKind::InvalidValue, &format!("--fault {text}: {error}"));
        }
    }
    check_program(name)?;
    let mut command = Command::new(name);
    // libibverbs would look for its devices there.
    command.args(arguments).env_remove("SYSFS_PATH");
    object::preload(&mut command)?;
    command.envs(args.private.then(|| (Fabric::VARIABLE, Fabric::fresh_name())));
    if !args.service.is_empty() {
        let entries = Vec::from_iter(args.service.iter().map(ToString::to_string));
        command.env(ServiceEntry::VARIABLE, entries.join(","));
    }

    let delay = args.delayed.then(|| DELAYED.into());
    let seed = args.seed.map(|seed| format!("seed={seed}"));
    let faults: Vec<String> = delay.into_iter().chain(args.fault.clone()).chain(seed).collect();
    if !faults.is_empty() {
        command.env(Script::VARIABLE, faults.join(","));
    }
    match &args.trace {
        Some(file) if file.as_os_str() != "-" => {
            start_trace(file).with_context(|| format!("cannot write {}", file.display()))?;
            command.env(trace::VARIABLE, path::absolute(file)?)
        }
        standard_error => command.envs(standard_error.iter().map(|it| (trace::VARIABLE, it))),
    };

    if PIPE_WAS_IGNORED.load(Relaxed) {
        // SAFETY: no fork comes before this, and ignoring a signal installs no handler.
        unsafe { command.pre_exec(|| Ok(signal(SIGPIPE, SigHandler::SigIgn).map(drop)?)) };
    }
    let error = match args.report.prepare(&faults)? {
        Some(reporter) => match reporter.run(command)? {
            Ok(status) => return Ok(status),
            Err(error) => error,
        },
        None => command.exec(),
    };
    writeln!(io::stderr(), "error: cannot run {}: {error}", name.display())?;
    Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }.into())
}
