//! A process for each test, and peers forked from it.

use std::fmt::{Debug, Display};
use std::io::{BufRead, BufReader, Write};
use std::ops::{Deref, DerefMut};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, ptr, thread};

use ib_soft::Fabric;
use ib_verbs::{Buffer, Connection, ProtectionDomain, QpControl, QpOptions, Request};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Gid, Pid, Uid, fork, geteuid, setgid, setuid};

pub(crate) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// For what should happen at once. It is long because the machine may be busy.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
pub(crate) const USER: u32 = 65534;
const INSIDE: &str = "IBKIT_TEST_INSIDE";

/// Runs `test` as an ordinary user, in a process of its own on a fabric of its own.
pub(crate) fn isolated(test: impl FnOnce() -> Outcome) {
    isolated_as_is(|| {
        become_user(USER)?;
        test()
    });
}

/// Likewise, but as whoever runs the tests. The process has no other busy thread, so it may fork.
pub(crate) fn isolated_as_is(test: impl FnOnce() -> Outcome) {
    let name = thread::current().name().expect("tests run on named threads").to_owned();
    if env::var_os(INSIDE).is_some() {
        return test().unwrap();
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", &name, "--nocapture"])
        .env(INSIDE, "1")
        .env(Fabric::VARIABLE, format!("{}-{:?}", std::process::id(), thread::current().id()))
        .output()
        .unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(
        output.status.success() && stdout.contains("1 passed"),
        "{}\n{stdout}{stderr}",
        output.status
    );
    eprint!("{stderr}");
}

pub(crate) fn become_user(id: u32) -> Outcome {
    if geteuid().is_root() {
        setgid(Gid::from_raw(id))?;
        setuid(Uid::from_raw(id))?;
        // As a program started by that user would be.
        prctl::set_dumpable(true)?;
    }
    assert!(!geteuid().is_root());
    Ok(())
}

/// Has seccomp answer `calls` with `action` and all others with `otherwise`, for this thread and
/// all that it starts.
pub(crate) fn filter_system_calls(calls: &[libc::c_long], action: u32, otherwise: u32) -> Outcome {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &call in calls {
        steps.extend([step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 1), step(BPF_RET, action, 0)]);
    }
    steps.push(step(BPF_RET, otherwise, 0));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    prctl::set_no_new_privs()?;
    // SAFETY: the program outlives the call that copies it.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    Ok(Errno::result(status).map(drop)?)
}

/// Makes `process_vm_readv` and `process_vm_writev` fail likewise, as a strict container does.
pub(crate) fn refuse_process_vm() -> Outcome {
    let (calls, none) = ([libc::SYS_process_vm_readv, libc::SYS_process_vm_writev], ptr::null());
    let refusal = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
    filter_system_calls(&calls, refusal, libc::SECCOMP_RET_ALLOW)?;
    // SAFETY: the read names no memory.
    assert_eq!(unsafe { libc::process_vm_readv(libc::getpid(), none, 0, none, 0, 0) }, -1);
    Ok(())
}

pub(crate) fn open() -> Outcome<ProtectionDomain> {
    Ok(ib_soft::device().open()?.create_pd()?)
}

/// Whose memory a buffer is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Memory {
    Device,
    Heap,
}

impl Memory {
    pub(crate) fn buffer(self, pd: &ProtectionDomain, len: usize) -> Outcome<Buffer> {
        Ok(match self {
            Self::Device => pd.buffer(len)?,
            Self::Heap => pd.register(vec![0; len])?,
        })
    }
}

/// Bytes that differ with their position and with `seed`.
pub(crate) fn pattern(seed: u8, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|n: u8| n.wrapping_mul(7) ^ seed).collect();
    let mut bytes = period.repeat(len / period.len() + 1);
    bytes.truncate(len);
    bytes
}

pub(crate) fn word(bytes: &[u8]) -> u64 {
    u64::from_ne_bytes(*bytes.first_chunk().expect("a word's worth"))
}

/// Posts one request and waits for it.
pub(crate) fn finish<'a>(
    connection: &mut Connection,
    request: impl Into<Request<'a>>,
) -> ib_verbs::Result<Buffer> {
    connection.send.post(request)?;
    Ok(connection.send.wait(PATIENCE)?.finish()?)
}

/// Runs `work`, which is to be far quicker than `limit` unless it hangs.
pub(crate) fn within<T>(limit: Duration, what: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    assert!(start.elapsed() < limit, "{what} took {:?}", start.elapsed());
    result
}

/// Lines between a test and a peer.
pub(crate) struct Link(BufReader<UnixStream>);

impl Link {
    pub(crate) fn say(&mut self, what: impl Display) -> Outcome {
        Ok(self.0.get_mut().write_all(format!("{what}\n").as_bytes())?)
    }

    pub(crate) fn hear<T: FromStr<Err: Debug>>(&mut self) -> Outcome<T> {
        let mut line = String::new();
        if self.0.read_line(&mut line)? == 0 {
            return Err("the other side has gone".into());
        }
        line.trim().parse().map_err(|error| format!("heard {line:?}: {error:?}").into())
    }

    /// Waits for a line, whatever it says.
    pub(crate) fn pause(&mut self) -> Outcome {
        self.hear::<String>().map(drop)
    }

    /// Returns once the other side has called this too.
    pub(crate) fn meet(&mut self) -> Outcome {
        self.say("here")?;
        self.pause()
    }

    /// Connects `qp` to the one that the other side passes.
    pub(crate) fn connect(&mut self, qp: &QpControl) -> Outcome {
        self.say(qp.address()?)?;
        qp.connect(&self.hear()?)?;
        self.meet()
    }

    pub(crate) fn connection(
        &mut self,
        pd: &ProtectionDomain,
        options: &QpOptions,
    ) -> Outcome<Connection> {
        let connection = pd.create_connection(options)?;
        self.connect(&connection)?;
        Ok(connection)
    }
}

/// A forked process, which is killed if it is dropped before it has been joined.
pub(crate) struct Peer {
    pid: Option<Pid>,
    link: Link,
}

impl Peer {
    pub(crate) fn fork(run: impl FnOnce(&mut Link) -> Outcome) -> Outcome<Self> {
        let (near, far) = UnixStream::pair()?;
        let link = |stream: UnixStream| {
            stream.set_read_timeout(Some(2 * PATIENCE)).map(|()| Link(BufReader::new(stream)))
        };
        // SAFETY: the only other threads are the harness's, which waits, and the device's, whose
        // locks the child does not use.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { pid: Some(child), link: link(near)? });
        }
        drop(near);
        let ran = catch_unwind(AssertUnwindSafe(|| {
            prctl::set_pdeathsig(Signal::SIGKILL).unwrap();
            run(&mut link(far).unwrap()).unwrap();
        }));
        // SAFETY: the child must not return into the harness, or run its exit handlers.
        unsafe { libc::_exit(ran.is_err().into()) }
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid.expect("it has not been joined")
    }

    /// Sends SIGSTOP, and returns once every thread has stopped.
    pub(crate) fn stop(&self) -> Outcome {
        kill(self.pid(), Signal::SIGSTOP)?;
        let status = waitpid(self.pid(), Some(WaitPidFlag::WUNTRACED))?;
        assert_eq!(status, WaitStatus::Stopped(self.pid(), Signal::SIGSTOP));
        Ok(())
    }

    pub(crate) fn resume(&self) -> Outcome {
        Ok(kill(self.pid(), Signal::SIGCONT)?)
    }

    /// Sends SIGKILL to a peer that must still be running.
    pub(crate) fn kill(self) -> Outcome {
        let pid = self.pid();
        kill(pid, Signal::SIGKILL)?;
        self.expect(WaitStatus::Signaled(pid, Signal::SIGKILL, false))
    }

    pub(crate) fn join(self) -> Outcome {
        let pid = self.pid();
        self.expect(WaitStatus::Exited(pid, 0))
    }

    fn expect(mut self, status: WaitStatus) -> Outcome {
        assert_eq!(waitpid(self.pid.take(), None)?, status);
        Ok(())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if let Some(pid) = self.pid {
            let _ = kill(pid, Signal::SIGKILL).and_then(|()| waitpid(pid, None));
        }
    }
}

impl Deref for Peer {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

impl DerefMut for Peer {
    fn deref_mut(&mut self) -> &mut Link {
        &mut self.link
    }
}

/// The abstract socket of the current fabric, as `/proc/net/unix` lists it, if it exists.
pub(crate) fn fabric_socket() -> Outcome<Option<String>> {
    let suffix = format!("/{}", env::var(Fabric::VARIABLE)?);
    let sockets = String::from_utf8_lossy(&std::fs::read("/proc/net/unix")?).into_owned();
    let path = sockets
        .lines()
        .filter_map(|line| line.split_once(" @"))
        .find(|(_, path)| path.ends_with(&suffix));
    Ok(path.map(|(_, path)| path.to_owned()))
}

/// The memory in use by the fabric whose file this process holds, if it holds one.
pub(crate) fn fabric_bytes() -> Outcome<Option<u64>> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        let path = entry?.path();
        if path.read_link().is_ok_and(|target| target.to_string_lossy().contains("ibkit-fabric")) {
            return Ok(Some(512 * std::os::unix::fs::MetadataExt::blocks(&path.metadata()?)));
        }
    }
    Ok(None)
}
