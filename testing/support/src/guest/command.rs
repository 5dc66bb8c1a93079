//! Commands in a guest.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{error, fmt, mem};

use anyhow::{Result, anyhow, bail, ensure};

use super::frame::Kind;
use super::machine::{Arrival, Machine};

/// Where a guest looks for a program that is named without a directory.
pub const PATH: &str = "/usr/local/bin:/usr/bin:/usr/local/sbin:/usr/sbin";

/// A command to run in a guest. No shell sees its words, and its standard input is empty.
#[derive(Clone, Debug)]
#[must_use]
pub struct Command<'g> {
    machine: &'g Machine,
    words: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    directory: PathBuf,
    user: u32,
    timeout: Duration,
}

impl<'g> Command<'g> {
    pub(super) fn new(machine: &'g Machine, program: &OsStr, directory: &Path) -> Self {
        Self {
            machine,
            words: vec![program.into()],
            variables: vec![("PATH".into(), PATH.into()), ("HOME".into(), "/tmp".into())],
            directory: directory.into(),
            user: 0,
            timeout: Duration::from_secs(300),
        }
    }

    /// Adds an argument.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.words.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets a variable. The environment otherwise holds only `PATH` and `HOME`.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Runs it in this directory of the guest, not in the host's current one.
    pub fn current_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.directory = directory.into();
        self
    }

    /// Runs it with this user and group id and no capabilities, not as root.
    pub fn user(mut self, id: u32) -> Self {
        self.user = id;
        self
    }

    /// Waiting fails with [`TimedOut`] this long after the start. The default is five minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Starts it. If the guest cannot run the program, waiting fails with an [`io::Error`].
    pub fn spawn(self) -> Result<Child<'g>> {
        let (job, frames) = self.machine.start(&self.request()?)?;
        Ok(Child {
            command: self,
            job,
            frames,
            started: Instant::now(),
            stdout: Vec::new(),
            stderr: Vec::new(),
            status: None,
        })
    }

    /// Runs it to its end, whatever its status.
    pub fn output(self) -> Result<Output> {
        self.spawn()?.output()
    }

    /// Runs it and returns its standard output. Failure is an error that quotes both outputs.
    pub fn read(self) -> Result<String> {
        self.spawn()?.read()
    }

    /// The body of a [`Kind::Start`].
    fn request(&self) -> Result<Vec<u8>> {
        let mut fields = vec![self.user.to_string().into(), self.directory.clone().into()];
        for (name, value) in &self.variables {
            let is_name = !name.is_empty() && !name.as_bytes().contains(&b'=');
            ensure!(is_name, "{name:?} cannot name an environment variable");
            fields.push([name.as_os_str(), value].join(OsStr::new("=")));
        }
        fields.push(OsString::new());

        let mut request = Vec::new();
        for field in fields.iter().chain(&self.words) {
            ensure!(!field.as_bytes().contains(&0), "{field:?} holds a NUL byte");
            request.extend(field.as_bytes().iter().chain(&[0]));
        }
        Ok(request)
    }
}

impl fmt::Display for Command<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.words.join(OsStr::new(" ")).display())
    }
}

/// A running command. Its process group is killed when its first process ends, or on drop.
#[derive(Debug)]
#[must_use = "dropping it kills the command"]
pub struct Child<'g> {
    command: Command<'g>,
    job: u32,
    frames: Receiver<Arrival>,
    started: Instant,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    status: Option<ExitStatus>,
}

impl<'g> Child<'g> {
    /// Waits until either output holds `text`.
    pub fn wait_for_text(&mut self, text: &str) -> Result<()> {
        while !self.transcript().contains(text) {
            self.ensure_running(format_args!("printed {text:?}"))?;
            self.receive(Duration::MAX)?;
        }
        Ok(())
    }

    /// Waits until the guest listens on `port`, for TCP or for RDMA connections.
    pub fn wait_for_port(&mut self, port: u16) -> Result<()> {
        let machine = self.command.machine;
        let ask = |program: &str| Command::new(machine, program.as_ref(), Path::new("/"));
        let address = format!(":{port} ");
        let listens = |line: &str| line.contains("LISTEN") && line.contains(&address);
        while !ask("ss").arg("-Hltn").read()?.lines().any(listens) {
            // This fails in a guest without RDMA, and then lists nothing.
            let ids = ask("rdma").args(["resource", "show", "cm_id"]).output()?;
            if String::from_utf8_lossy(&ids.stdout).lines().any(listens) {
                break;
            }
            self.ensure_running(format_args!("listened on port {port}"))?;
            while self.status.is_none() && self.receive(Duration::from_millis(20))? {}
        }
        Ok(())
    }

    /// Sends SIGKILL to its process group.
    pub fn kill(&self) {
        self.command.machine.kill(self.job);
    }

    /// A function that does as [`kill`](Self::kill), for use while another thread waits.
    pub fn killer(&self) -> impl Fn() + Sync + use<'g> {
        let (machine, job) = (self.command.machine, self.job);
        move || machine.kill(job)
    }

    /// Waits for its end, whatever its status.
    pub fn output(mut self) -> Result<Output> {
        Ok(Output {
            status: self.wait()?,
            stdout: mem::take(&mut self.stdout),
            stderr: mem::take(&mut self.stderr),
        })
    }

    /// Waits for its end and returns its standard output. Failure is an error that quotes both
    /// outputs.
    pub fn read(mut self) -> Result<String> {
        let status = self.wait()?;
        let command = &self.command;
        ensure!(status.success(), "{command} failed ({status}):\n{}", self.transcript());
        Ok(String::from_utf8_lossy(&self.stdout).into_owned())
    }

    /// Waits for its end, and passes its output on as it comes.
    pub fn stream(mut self, mut stdout: impl Write, mut stderr: impl Write) -> Result<ExitStatus> {
        loop {
            stdout.write_all(&mem::take(&mut self.stdout))?;
            stdout.flush()?;
            stderr.write_all(&mem::take(&mut self.stderr))?;
            match self.status {
                Some(status) => return Ok(status),
                None => self.receive(Duration::MAX)?,
            };
        }
    }

    fn wait(&mut self) -> Result<ExitStatus> {
        loop {
            match self.status {
                Some(status) => return Ok(status),
                None => self.receive(Duration::MAX)?,
            };
        }
    }

    /// Takes in one frame, if one comes within `patience`.
    fn receive(&mut self, patience: Duration) -> Result<bool> {
        let left = self.command.timeout.saturating_sub(self.started.elapsed());
        let frame = match self.frames.recv_timeout(patience.min(left)) {
            Ok((arrival, frame)) if arrival - self.started <= self.command.timeout => frame,
            Err(RecvTimeoutError::Timeout) if patience < left => return Ok(false),
            Ok(_) | Err(RecvTimeoutError::Timeout) => return Err(self.time_out()),
            Err(RecvTimeoutError::Disconnected) => {
                let what = format!("the guest stopped during {}", self.command);
                return Err(self.command.machine.failure(&what));
            }
        };
        let number = || frame.body[..].try_into().map(i32::from_le_bytes);
        match frame.kind {
            Kind::Stdout => self.stdout.extend(&frame.body),
            Kind::Stderr => self.stderr.extend(&frame.body),
            Kind::Exited => self.status = Some(ExitStatus::from_raw(number()?)),
            Kind::NotStarted => {
                let cause = anyhow!(io::Error::from_raw_os_error(number()?));
                let (command, directory) = (&self.command, self.command.directory.display());
                return Err(cause.context(format!("the guest cannot run {command} in {directory}")));
            }
            kind => bail!("the guest's agent sent {kind:?} out of turn"),
        }
        Ok(true)
    }

    fn time_out(&self) -> anyhow::Error {
        self.kill();
        let mut what = format!("{} was killed", self.command);
        if !(self.stdout.is_empty() && self.stderr.is_empty()) {
            what += &format!(", having printed\n{}\n", self.transcript().trim_end());
        }
        anyhow!(TimedOut(self.command.timeout)).context(what)
    }

    fn ensure_running(&self, awaited: fmt::Arguments<'_>) -> Result<()> {
        let Some(status) = self.status else {
            return Ok(());
        };
        let command = &self.command;
        bail!("{command} ended ({status}) and never {awaited}:\n{}", self.transcript())
    }

    fn transcript(&self) -> String {
        String::from_utf8_lossy(&[&self.stdout[..], &self.stderr].concat()).into_owned()
    }
}

impl Drop for Child<'_> {
    fn drop(&mut self) {
        if self.status.is_none() {
            self.kill();
        }
    }
}

/// The cause of the error when a command outlasts its timeout.
#[derive(Debug)]
pub struct TimedOut(Duration);

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "timed out after {:?}", self.0)
    }
}

impl error::Error for TimedOut {}
