//! Running a job apart from its caller: in a forked child, in a rerun of the calling test, or on a
//! thread. A child answers through a socket, in JSON.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, fs, thread};

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::preflight::explain_limit;
use crate::verdict::{Outcome, Stop};

/// Names the job for which a test is being rerun.
const JOB: &str = "IBKIT_CONFORMANCE_JOB";

/// Proof that no thread of the caller's is running, so that the process may fork. A case that is
/// given one also has the process to itself.
#[derive(Clone, Copy)]
pub(crate) struct Alone(());

/// A child process that is working out a `T`. It is killed if its parent ends.
pub(crate) struct Child<T>(Pid, UnixStream, PhantomData<T>);

impl Alone {
    /// Looks whether the process has one thread. Only that one could start another.
    pub(crate) fn check() -> Option<Self> {
        (fs::read_dir("/proc/self/task").ok()?.count() == 1).then_some(Self(()))
    }

    pub(crate) fn fork<T: Serialize>(self, work: impl FnOnce() -> T) -> Outcome<Child<T>> {
        let (near, far) = UnixStream::pair().map_err(cannot_start)?;
        // SAFETY: `self` shows that any other thread is the provider's, whose objects the library
        // keeps a child from touching, or is a test runner that waits. libc keeps its allocator
        // usable.
        match unsafe { fork() }.map_err(cannot_start)? {
            ForkResult::Child => serve(far, work),
            ForkResult::Parent { child } => Ok(Child(child, near, PhantomData)),
        }
    }
}

/// Executes the calling test again, to [serve](serve_rerun) `job`. libtest names a test's thread
/// after it.
pub(crate) fn rerun<T>(job: &str) -> Outcome<Child<T>> {
    let (near, far) = UnixStream::pair().map_err(cannot_start)?;
    let mut test = Command::new(env::current_exe()?);
    test.args(thread::current().name()).args(["--exact", "--include-ignored"]).env(JOB, job);
    let child = test.stdin(OwnedFd::from(far)).stdout(Stdio::null()).spawn();
    Ok(Child(Pid::from_raw(child.map_err(cannot_start)?.id() as i32), near, PhantomData))
}

/// If this process is a [`rerun`], does its job and exits. Else it fails unless a rerun of the
/// calling thread's test would come to this very call.
pub(crate) fn serve_rerun<T: Serialize>(
    work: impl FnOnce(&str, Alone) -> serde_json::Result<T>,
) -> io::Result<()> {
    thread_local!(static HAS_RUN: Cell<bool> = const { Cell::new(false) });
    if HAS_RUN.replace(true) || matches!(thread::current().name(), None | Some("main")) {
        return Err(io::Error::other("`rerun_test` needs a #[test]'s own thread, and works once"));
    }
    let Ok(job) = env::var(JOB) else { return Ok(()) };
    serve(io::stdin().as_fd().try_clone_to_owned()?.into(), || work(&job, Alone(())).ok())
}

/// Runs `work` on a thread, which is left behind if it passes `limit`.
pub(crate) fn on_thread<T: Send + 'static>(
    name: &str,
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Outcome<T> {
    let (sender, receiver) = mpsc::channel();
    let run = move || _ = sender.send(work());
    let thread = thread::Builder::new().name(name.into()).spawn(run).map_err(cannot_start)?;
    receiver.recv_timeout(limit).map_err(|error| {
        if error == RecvTimeoutError::Timeout {
            return still_running(limit);
        }
        let panic = thread.join().expect_err("it has not answered");
        let text = panic.downcast_ref().map(String::as_str).or(panic.downcast_ref().copied());
        Stop::Failed(format!("it panicked: {}", text.unwrap_or_default()))
    })
}

impl<T: DeserializeOwned> Child<T> {
    /// What the work returned. A panic, a signal or passing `limit` is a failure.
    pub(crate) fn join(self, limit: Duration) -> Outcome<T> {
        let (Self(pid, mut socket, _), mut answer) = (self, Vec::new());
        // The child writes only as it ends, so the limit on one read is that on the work.
        if socket
            .set_read_timeout(Some(limit))
            .and_then(|()| socket.read_to_end(&mut answer))
            .is_err()
        {
            // A process that is stuck in the kernel may never end, so it is not waited for.
            kill(pid, Signal::SIGKILL)?;
            return Err(still_running(limit));
        }
        let answer = serde_json::from_slice::<Result<T, String>>(&answer);
        Err(Stop::Failed(match (waitpid(pid, None)?, answer) {
            (WaitStatus::Signaled(_, signal, _), _) => format!("it was ended by {signal}"),
            (_, Ok(Ok(value))) => return Ok(value),
            (_, Ok(Err(panic))) => format!("it {panic}"),
            (status, Err(_)) => format!("it ended without a result: {status:?}"),
        }))
    }
}

/// The child's side: it answers with the value or with the text of a panic.
fn serve<T: Serialize>(answer: UnixStream, work: impl FnOnce() -> T) -> ! {
    fn leave(mut answer: &UnixStream, result: Result<impl Serialize, String>) -> ! {
        let _ = answer.write_all(&serde_json::to_vec(&result).unwrap_or_default());
        // SAFETY: it takes no pointer. Unlike `exit`, it runs none of the parent's handlers.
        unsafe { nix::libc::_exit(0) }
    }
    let _ = set_pdeathsig(Signal::SIGKILL);
    if let Ok(answer) = answer.try_clone() {
        panic::set_hook(Box::new(move |info| leave(&answer, Err::<(), _>(info.to_string()))));
    }
    // Nothing may unwind into the caller's frames.
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    leave(&answer, result.map_err(|_| "panicked".into()))
}

fn cannot_start(error: impl Into<io::Error>) -> Stop {
    Stop::Failed(format!("it cannot be started: {}", explain_limit(error.into())))
}

fn still_running(limit: Duration) -> Stop {
    Stop::Failed(format!("it was still running after {} s", limit.as_secs_f32()))
}
