//! Running a benchmark's server and client.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::cores::Cores;

const PATIENCE: Duration = Duration::from_secs(60);

/// A process that is killed if it is dropped before it ends.
#[derive(Debug)]
pub struct Running {
    child: Child,
    name: String,
}

impl Running {
    /// Starts it, with pipes for its output.
    pub fn start(command: &mut Command) -> Result<Self> {
        let name = command.get_program().display().to_string();
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(Self { child: command.spawn().with_context(|| format!("cannot start {name}"))?, name })
    }

    /// Asks `done` every 10 ms, for up to a minute.
    pub fn wait_until(&mut self, mut done: impl FnMut(&mut Child) -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        while !done(&mut self.child)? {
            ensure!(start.elapsed() < PATIENCE, "{} hung for {PATIENCE:?}", self.name);
            thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The first line of its standard error.
    pub fn first_message(&mut self) -> Result<String> {
        let mut line = String::new();
        BufReader::new(self.child.stderr.as_mut().context("it has no output")?)
            .read_line(&mut line)?;
        Ok(line)
    }

    /// Its output, which must fit a pipe.
    pub fn finish(mut self) -> Result<String> {
        self.wait_until(|child| Ok(child.try_wait()?.is_some()))?;
        let (mut output, mut errors) = (String::new(), String::new());
        self.child.stdout.take().context("it has no output")?.read_to_string(&mut output)?;
        self.child.stderr.take().context("it has no output")?.read_to_string(&mut errors)?;
        let status = self.child.wait()?;
        ensure!(status.success(), "{} failed ({status}):\n{output}{errors}", self.name);
        Ok(output)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Starts a server on the second core, and then the client that `meet` makes for it on the first.
pub fn converse(
    cores: Cores,
    server: &mut Command,
    meet: impl FnOnce(&mut Running) -> Result<Command>,
) -> Result<String> {
    let mut server = cores.on_second(|| Running::start(server))?;
    let mut client = meet(&mut server)?;
    let output = cores.on_first(|| Running::start(&mut client))?.finish()?;
    server.finish().map(|_| output)
}
