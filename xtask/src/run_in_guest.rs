//! `cargo xtask guest`: one command in a guest, or two in a pair of guests.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Context, Result, bail};
use clap::value_parser;
use ibkit_testing::apt;
use ibkit_testing::guest::{self, Builder, Child, Guest, Loopback, TimedOut};
use ibkit_testing::kernel::Kernel;

/// Separates the two commands of `--pair`.
const SEPARATOR: &str = ":::";

/// Variables with these prefixes are passed on, since test binaries read them.
const INHERITED: &[&str] = &["CARGO_BIN_EXE_", "CARGO_MANIFEST_", "CARGO_PKG_", "IBKIT_", "RUST_"];

// The statuses of timeout(1).
const TIMED_OUT: u8 = 124;
const GUEST_FAILED: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The series of Linux to boot
    #[arg(long, default_value = "6.12")]
    kernel: Kernel,
    /// Add loopback rdmavt devices, beside Soft-RoCE's rxe0
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    loopback: Vec<Loopback>,
    /// Have Soft-iWARP's siw0 in place of rxe0
    #[arg(long)]
    siw: bool,
    /// Load no RDMA module at all
    #[arg(long, conflicts_with_all = ["loopback", "siw"])]
    no_rdma: bool,
    /// Boot linked guests at 192.0.2.1 and 192.0.2.2; COMMAND is `FIRST... ::: SECOND...`
    #[arg(long)]
    pair: bool,
    /// Start the second command once the first guest listens on this TCP or RDMA port
    #[arg(long, value_name = "PORT", requires = "pair")]
    wait_port: Option<u16>,
    /// Kill the command after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u32,
    /// Run as this user id, not as root
    #[arg(long, value_name = "ID", default_value_t = 0, hide_default_value = true)]
    user: u32,
    /// Set a variable
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    /// Show another file or directory of the host, read-only
    #[arg(long, value_name = "PATH")]
    share: Vec<PathBuf>,
    /// The number of CPUs
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u8).range(1..=64))]
    cpus: u8,
    /// The size of memory
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = value_parser!(u32).range(256..))]
    memory: u32,
    /// The program and its arguments, which no shell sees
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, value) = parts.ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

pub(crate) fn run(args: &Args) -> ExitCode {
    let status = args.boot_and_run().unwrap_or_else(|error| report(&error, GUEST_FAILED));
    ExitCode::from(status)
}

impl Args {
    fn boot_and_run(&self) -> Result<u8> {
        let mut builder = self.builder()?;
        let mut commands = Vec::new();
        for words in self.commands()? {
            let program = match locate(&words[0]) {
                Ok(program) => program,
                Err(error) => return Ok(report(&error, NOT_FOUND)),
            };
            builder = builder.share_program(&program.canonicalize()?);
            commands.push((program, &words[1..]));
        }
        apt::install(guest::PACKAGES)?;
        let guests = match self.pair {
            true => builder.boot_pair()?.into(),
            false => vec![builder.boot()?],
        };

        let mut children: Vec<Child<'_>> = Vec::new();
        for (guest, (program, args)) in guests.iter().zip(commands) {
            if let (Some(first), Some(port)) = (children.first_mut(), self.wait_port) {
                first.wait_for_port(port)?;
            }
            children.push(self.spawn(guest, &program, args)?);
        }
        Ok(finish(children))
    }

    fn builder(&self) -> Result<Builder> {
        let mut builder = Guest::builder(self.kernel)
            .cpus(self.cpus)
            .memory_mib(self.memory)
            .loopback(self.loopback.iter().copied())
            .share_writable(env::current_dir()?);
        if self.siw {
            builder = builder.siw();
        }
        if self.no_rdma {
            builder = builder.without_rdma();
        }
        Ok(self.share.iter().fold(builder, Builder::share))
    }

    fn commands(&self) -> Result<Vec<&[OsString]>> {
        if !self.pair {
            return Ok(vec![&self.command]);
        }
        let commands: Vec<_> = self.command.splitn(2, |word| word == SEPARATOR).collect();
        match commands[..] {
            [[_, ..], [_, ..]] => Ok(commands),
            _ => bail!("--pair takes two commands, with `{SEPARATOR}` between them"),
        }
    }

    fn spawn<'g>(&self, guest: &'g Guest, program: &Path, args: &[OsString]) -> Result<Child<'g>> {
        let is_inherited = |name: &OsStr| {
            INHERITED.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
        };
        let inherited = env::vars_os().filter(|(name, _)| is_inherited(name));
        let given = self.env.iter().map(|(name, value)| (name.into(), value.into()));
        let command = guest.command(program).args(args).user(self.user);
        inherited
            .chain(given)
            .fold(command, |command, (name, value)| command.env(name, value))
            .timeout(Duration::from_secs(self.timeout.into()))
            .spawn()
    }
}

/// The path by which the guest can run `program`.
fn locate(program: &OsStr) -> Result<PathBuf> {
    let not_found = || format!("cannot find the program `{}`", program.display());
    if program.as_bytes().contains(&b'/') {
        return Path::new(program).canonicalize().with_context(not_found);
    }
    let search = |dirs: &OsStr| {
        env::split_paths(dirs).map(|dir| dir.join(program)).find(|path| path.is_file())
    };
    // The guest sees links in its own PATH, and a program may go by the link's name.
    search(guest::PATH.as_ref())
        .or_else(|| search(&env::var_os("PATH")?)?.canonicalize().ok())
        .with_context(not_found)
}

/// Passes the output on, and returns the first status that is not 0. That failure kills the other
/// command, which may be waiting for its peer.
fn finish(children: Vec<Child<'_>>) -> u8 {
    let killers: Vec<_> = children.iter().map(Child::killer).collect();
    let failure = OnceLock::new();
    thread::scope(|scope| {
        for child in children {
            scope.spawn(|| {
                let status = status(child.stream(io::stdout(), io::stderr()));
                if status != 0 && failure.set(status).is_ok() {
                    killers.iter().for_each(|kill| kill());
                }
            });
        }
    });
    failure.into_inner().unwrap_or(0)
}

fn status(outcome: Result<ExitStatus>) -> u8 {
    const SIGPIPE: u8 = 13;

    let error = match outcome {
        Ok(status) => {
            return status.code().or(status.signal().map(|n| 128 + n)).unwrap_or(1) as u8;
        }
        Err(error) => error,
    };
    match error.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::BrokenPipe) => 128 + SIGPIPE,
        Some(io::ErrorKind::NotFound) => report(&error, NOT_FOUND),
        Some(_) => report(&error, CANNOT_RUN),
        None if error.is::<TimedOut>() => report(&error, TIMED_OUT),
        None => report(&error, GUEST_FAILED),
    }
}

fn report(error: &anyhow::Error, status: u8) -> u8 {
    eprintln!("error: {error:#}");
    status
}
