//! Running a closure in a forked child, so that its crash, hang or credentials stay there.

use std::fs::File;
use std::io::{Read, Write};
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, pipe};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::verdict::{Outcome, Stop};

/// A child process that is working out a `T`. It is killed if its parent ends.
pub(super) struct Child<T> {
    pid: Pid,
    answer: File,
    value: PhantomData<T>,
}

/// Runs `work` in a child process and waits for it, as [`Child::join`] does.
pub(super) fn in_child<T: Serialize + DeserializeOwned>(
    limit: Duration,
    work: impl FnOnce() -> T,
) -> Outcome<T> {
    spawn(work)?.join(limit)
}

pub(super) fn spawn<T: Serialize>(work: impl FnOnce() -> T) -> Outcome<Child<T>> {
    let (reader, writer) = pipe().map_err(|errno| {
        Stop::Failed(format!("cannot make a pipe: {:#}", crate::limits::explain(errno.into())))
    })?;
    // SAFETY: the runner has one thread. A case may have the embedded device's thread too, whose
    // objects the library keeps a child from touching, and libc keeps its allocator usable.
    let forked = unsafe { fork() }.map_err(|errno| {
        Stop::Failed(format!("cannot start a process: {:#}", crate::limits::explain(errno.into())))
    });
    match forked? {
        ForkResult::Child => serve(writer.into(), work),
        ForkResult::Parent { child } => {
            Ok(Child { pid: child, answer: reader.into(), value: PhantomData })
        }
    }
}

impl<T: DeserializeOwned> Child<T> {
    /// What the work returned. A panic, a signal or passing `limit` is a failure.
    pub(super) fn join(self, limit: Duration) -> Outcome<T> {
        let answer = read_until(self.answer, Instant::now() + limit);
        if !matches!(answer, Ok(Some(_))) {
            kill(self.pid, Signal::SIGKILL)?;
            // A process that is stuck in the kernel may never end, so it is not waited for.
            answer?;
            let seconds = limit.as_secs_f32();
            return Err(Stop::Failed(format!("it was still running after {seconds} s")));
        }
        let answer = serde_json::from_slice::<Result<T, String>>(&answer?.unwrap_or_default());
        Err(Stop::Failed(match (waitpid(self.pid, None)?, answer) {
            (WaitStatus::Signaled(_, signal, _), _) => format!("it was ended by {signal}"),
            (_, Ok(Ok(value))) => return Ok(value),
            (_, Ok(Err(panic))) => format!("it {panic}"),
            (status, Err(_)) => format!("it ended without a result: {status:?}"),
        }))
    }
}

/// The child's side: it answers with the value or with the text of a panic.
fn serve<T: Serialize>(answer: File, work: impl FnOnce() -> T) -> ! {
    fn leave(mut answer: &File, result: Result<impl Serialize, String>) -> ! {
        let _ = answer.write_all(&serde_json::to_vec(&result).unwrap_or_default());
        // SAFETY: it takes no pointer. Unlike `exit`, it runs none of the parent's handlers.
        unsafe { nix::libc::_exit(0) }
    }
    let _ = set_pdeathsig(Signal::SIGKILL);
    if let Ok(answer) = answer.try_clone() {
        panic::set_hook(Box::new(move |info| leave(&answer, Err::<(), _>(info.to_string()))));
    }
    // Nothing may unwind into the copy of the parent's stack.
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    leave(&answer, result.map_err(|_| "panicked".into()))
}

/// Everything up to the end of the pipe, unless the deadline comes first.
fn read_until(mut pipe: File, deadline: Instant) -> Outcome<Option<Vec<u8>>> {
    let (mut all, mut chunk) = (Vec::new(), [0; 4096]);
    loop {
        let left = PollTimeout::try_from(deadline.saturating_duration_since(Instant::now()))?;
        match poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], left) {
            Ok(0) => return Ok(None),
            Err(Errno::EINTR) => continue,
            ready => ready?,
        };
        match pipe.read(&mut chunk)? {
            0 => return Ok(Some(all)),
            count => all.extend(&chunk[..count]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::verdict::PATIENCE;
    use super::*;

    /// One test, because a child would hold open the pipe of a test on another thread.
    #[test]
    fn a_child_gives_its_value_or_says_how_it_ended() {
        let failure = |limit, work: fn()| match in_child(limit, work) {
            Err(Stop::Failed(text)) => text,
            other => panic!("not a failure: {other:?}"),
        };
        let long = "x".repeat(200_000);
        assert_eq!(in_child(PATIENCE, || long.clone()), Ok(long));

        let panicked = failure(PATIENCE, || panic!("no luck"));
        assert!(panicked.starts_with("it panicked at ") && panicked.ends_with("no luck"));
        let signalled = failure(PATIENCE, || nix::sys::signal::raise(Signal::SIGTERM).unwrap());
        assert_eq!(signalled, "it was ended by SIGTERM");
        let hung = failure(Duration::from_millis(50), || std::thread::sleep(PATIENCE));
        assert_eq!(hung, "it was still running after 0.05 s");
    }
}
