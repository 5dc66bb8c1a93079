//! One QEMU process, and the connection to the agent inside it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};

use super::frame::{self, Frame, Kind};

pub(super) const QEMU: &str = "qemu-system-x86_64";

/// Generous, since an emulated boot slows with the host's load.
const BOOT_TIMEOUT: Duration = Duration::from_secs(300);

/// How much of the console an error quotes.
const CONSOLE_LINES: usize = 60;

/// A frame and when it came, so that a timeout does not depend on when it is read.
pub(super) type Arrival = (Instant, Frame);

/// Where each job's frames go; `None` once the guest has stopped.
type Jobs = Mutex<Option<HashMap<u32, Sender<Arrival>>>>;

#[derive(Debug)]
pub(super) struct Machine {
    qemu: Child,
    agent: Mutex<UnixStream>,
    jobs: Arc<Jobs>,
    next_job: AtomicU32,
    console: Mutex<Receiver<String>>,
}

impl Machine {
    /// Adds the console and the agent's port to `qemu`, starts it and waits for the agent.
    ///
    /// The port is QEMU's standard input. When this process ends, however abruptly, the agent sees
    /// the end of the file and the guest powers off.
    pub(super) fn boot(mut qemu: Command) -> Result<Self> {
        let (agent, port) = UnixStream::pair()?;
        let mut child = qemu
            .args(["-chardev", "socket,id=agent,fd=0"])
            .args(["-device", "virtio-serial-pci,max_ports=2"])
            .args(["-device", "virtserialport,chardev=agent,nr=1"])
            .args(["-serial", "file:/dev/stderr"])
            .stdin(OwnedFd::from(port))
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {QEMU}"))?;
        // It holds QEMU's ends of the sockets, which would hide QEMU's exit.
        drop(qemu);

        let (lines, console) = mpsc::channel();
        let stderr = BufReader::new(child.stderr.take().expect("stderr is piped"));
        thread::spawn(move || {
            for line in stderr.split(b'\n').map_while(Result::ok) {
                let _ = lines.send(String::from_utf8_lossy(&line).trim_end().to_owned());
            }
        });

        let (ready, is_ready) = mpsc::channel();
        let machine = Self {
            qemu: child,
            agent: Mutex::new(agent.try_clone()?),
            jobs: Arc::new(Mutex::new(Some(HashMap::from([(0, ready)])))),
            next_job: AtomicU32::new(1),
            console: Mutex::new(console),
        };
        let jobs = Arc::clone(&machine.jobs);
        thread::spawn(move || dispatch(&agent, &jobs));
        match is_ready.recv_timeout(BOOT_TIMEOUT) {
            Ok(_) => Ok(machine),
            Err(_) => Err(machine.failure("the guest did not boot")),
        }
    }

    /// Starts a job, and returns its number and its frames.
    pub(super) fn start(&self, request: &[u8]) -> Result<(u32, Receiver<Arrival>)> {
        let job = self.next_job.fetch_add(1, Ordering::Relaxed);
        let (sender, frames) = mpsc::channel();
        if let Some(jobs) = self.jobs.lock().unwrap().as_mut() {
            jobs.insert(job, sender);
        }
        frame::write(&*self.agent.lock().unwrap(), job, Kind::Start, request)
            .map_err(|_| self.failure("the guest has stopped"))?;
        Ok((job, frames))
    }

    /// Kills a job, if it and the guest are still running.
    pub(super) fn kill(&self, job: u32) {
        let _ = frame::write(&*self.agent.lock().unwrap(), job, Kind::Kill, &[]);
    }

    /// An error that quotes the last words of the guest's kernel and of QEMU.
    pub(super) fn failure(&self, what: &str) -> Error {
        let console = self.console.lock().unwrap();
        let pending = || console.recv_timeout(Duration::from_millis(200)).ok();
        let lines: Vec<_> = std::iter::from_fn(pending).take(100_000).collect();
        let tail = &lines[lines.len().saturating_sub(CONSOLE_LINES)..];
        anyhow!("{what}; its console ends:\n{}", tail.join("\n"))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

fn dispatch(agent: &UnixStream, jobs: &Jobs) {
    while let Ok(frame) = frame::read(agent) {
        let mut jobs = jobs.lock().unwrap();
        let jobs = jobs.as_mut().expect("only this thread ends the jobs");
        let (job, is_last) = (frame.job, !matches!(frame.kind, Kind::Stdout | Kind::Stderr));
        let is_heard = jobs.get(&job).is_some_and(|to| to.send((Instant::now(), frame)).is_ok());
        if is_last || !is_heard {
            jobs.remove(&job);
        }
    }
    *jobs.lock().unwrap() = None;
}

/// A QEMU option that ends in a path, whose commas must be doubled.
pub(super) fn option(prefix: &str, path: &Path) -> OsString {
    let parts: Vec<_> = path.as_os_str().as_bytes().split(|&b| b == b',').collect();
    OsString::from_vec([prefix.as_bytes(), &parts.join(&b",,"[..])].concat())
}
