//! Runs inside a guest, and starts the commands that the host sends over a virtio port.
//!
//! It is linked statically by a bare `rustc`, so it uses only std.

#[path = "../guest/frame.rs"]
mod frame;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{env, thread};

use frame::Kind;

const EINVAL: i32 = 22;
const SIGKILL: i32 = 9;

// SAFETY: this is POSIX's signature, and the call touches no memory.
unsafe extern "C" {
    safe fn kill(pid: i32, signal: i32) -> i32;
}

struct Agent {
    port: Mutex<File>,
    /// The process group of each running job.
    groups: Mutex<HashMap<u32, i32>>,
}

/// Serves until the host hangs up.
fn main() -> io::Result<()> {
    let path = env::args_os().nth(1).ok_or(io::ErrorKind::InvalidInput)?;
    let port = File::options().read(true).write(true).open(path)?;
    let agent = Arc::new(Agent { port: Mutex::new(port.try_clone()?), groups: Mutex::default() });
    // A write waits for the host to connect, where a read would see the end of the file.
    agent.send(0, Kind::Ready, &[]);
    loop {
        let frame::Frame { job, kind, body } = frame::read(&port)?;
        match kind {
            Kind::Start => agent.start(job, &body),
            Kind::Kill => agent.kill(job),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

impl Agent {
    fn start(self: &Arc<Self>, job: u32, request: &[u8]) {
        let command = parse(request).ok_or(io::Error::from_raw_os_error(EINVAL));
        match command.and_then(|mut command| command.spawn()) {
            Ok(child) => {
                self.groups.lock().unwrap().insert(job, child.id() as i32);
                let agent = Arc::clone(self);
                thread::spawn(move || agent.attend(job, child));
            }
            Err(error) => {
                let errno = error.raw_os_error().unwrap_or(EINVAL);
                self.send(job, Kind::NotStarted, &errno.to_le_bytes());
            }
        }
    }

    fn attend(&self, job: u32, mut child: Child) {
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let status = thread::scope(|scope| {
            scope.spawn(|| self.forward(job, Kind::Stdout, stdout));
            scope.spawn(|| self.forward(job, Kind::Stderr, stderr));
            let status = child.wait().expect("only this thread reaps the child");
            // What it left in the background would hold the pipes open.
            self.kill(job);
            status
        });
        self.send(job, Kind::Exited, &status.into_raw().to_le_bytes());
    }

    fn forward(&self, job: u32, kind: Kind, mut pipe: impl Read) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            self.send(job, kind, &buffer[..length]);
        }
    }

    fn kill(&self, job: u32) {
        if let Some(group) = self.groups.lock().unwrap().remove(&job) {
            kill(-group, SIGKILL);
        }
    }

    fn send(&self, job: u32, kind: Kind, body: &[u8]) {
        // If the host has gone, the next read ends the agent.
        let _ = frame::write(&*self.port.lock().unwrap(), job, kind, body);
    }
}

fn parse(request: &[u8]) -> Option<Command> {
    let mut fields = request.strip_suffix(b"\0")?.split(|&byte| byte == 0);
    let user = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
    let directory = OsStr::from_bytes(fields.next()?);
    let variables: Vec<_> = fields.by_ref().take_while(|f| !f.is_empty()).collect();

    let mut command = Command::new(OsStr::from_bytes(fields.next()?));
    command.args(fields.map(OsStr::from_bytes)).env_clear();
    for variable in variables {
        let mut parts = variable.splitn(2, |&b| b == b'=').map(OsStr::from_bytes);
        command.env(parts.next()?, parts.next()?);
    }
    command.current_dir(directory).uid(user).gid(user);
    command.process_group(0).stdin(Stdio::null());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    Some(command)
}
