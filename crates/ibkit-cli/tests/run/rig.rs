//! A directory and a fabric of its own for each test, and the programs that run there.

use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ibkit_testing::needs::Missing;
use ibkit_testing::process::Run;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn, sockopt};
use nix::unistd::{Pid, geteuid};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(120);
const NOBODY: u32 = 65534;
const BINARIES: [&str; 2] = [env!("CARGO_BIN_EXE_ibkit"), env!("CARGO_BIN_EXE_ibkit-preload")];

/// Finds these programs, and the provider by which libibverbs drives the device.
pub(crate) fn stock(programs: &[&str]) -> Result<(), Missing> {
    ibkit_testing::needs::file("/etc/libibverbs.d/ipathverbs.driver")?;
    programs.iter().try_for_each(|name| ibkit_testing::needs::program(name).map(drop))
}

/// Finds what the C tests are built with.
pub(crate) fn headers() -> Result<(), Missing> {
    ibkit_testing::needs::file("/usr/include/rdma/rdma_cma.h")
        .and_then(|_| stock(&["cc", "ibv_devinfo"]))
}

pub(crate) struct Rig {
    directory: TempDir,
    /// What starts each program.
    launcher: Vec<PathBuf>,
    leaves_root: bool,
    jobs: AtomicU32,
}

impl Rig {
    /// The binaries are put where any user can reach them, which the checkout may not be.
    pub(crate) fn new() -> Result<Self> {
        Self::with_prefix("ibkit-run-")
    }

    pub(crate) fn with_prefix(prefix: &str) -> Result<Self> {
        let directory = TempDir::with_prefix(prefix)?;
        fs::set_permissions(&directory, Permissions::from_mode(0o777))?;
        let (launcher, leaves_root) = (Vec::new(), geteuid().is_root());
        let rig = Self { directory, launcher, leaves_root, jobs: AtomicU32::new(0) };
        BINARIES.into_iter().try_for_each(|binary| rig.adopt(binary.as_ref()).map(drop))?;
        Ok(rig)
    }

    /// Puts a program into the directory, and returns its path there.
    pub(crate) fn adopt(&self, binary: &Path) -> Result<PathBuf> {
        let place = self.directory.path().join(binary.file_name().context("no name")?);
        if fs::hard_link(binary, &place).is_err() {
            // A file that this process had open for writing could be busy when it is executed.
            Command::new("cp").arg(binary).arg(&place).read()?;
        }
        Ok(place)
    }

    pub(crate) fn launched_by<'a>(self, words: impl IntoIterator<Item = &'a str>) -> Self {
        Self { launcher: words.into_iter().map(Into::into).collect(), ..self }
    }

    pub(crate) fn keeping_user(self) -> Self {
        Self { leaves_root: false, ..self }
    }

    /// One where seccomp refuses `process_vm_readv` and `process_vm_writev`.
    pub(crate) fn confined() -> Result<Self> {
        let rig = Self::new()?;
        Ok(Self { launcher: vec![rig.compile("confine", "")?], ..rig })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) fn compile(&self, name: &str, flags: &str) -> Result<PathBuf> {
        let source = format!("{}/tests/run/c/{name}.c", env!("CARGO_MANIFEST_DIR"));
        let mut cc = Command::new("cc");
        cc.args(["-Wall", "-Wno-psabi", &source, "-o"])
            .arg(self.path(name))
            .args(flags.split_whitespace());
        cc.read().map(|_| self.path(name))
    }

    /// Starts `ibkit` with these words as its arguments.
    pub(crate) fn ibkit(&self, words: &str) -> Result<Job> {
        self.start(words.split_whitespace())
    }

    /// Starts `ibkit run` with these, and its trace in the job's output.
    pub(crate) fn traced(&self, words: &str) -> Result<Job> {
        self.ibkit(&format!("run --trace {words}"))
    }

    pub(crate) fn script(&self, text: &str) -> Result<Job> {
        self.start(["run", "--", "sh", "-ec", text])
    }

    pub(crate) fn start<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Result<Job> {
        let programs: Vec<_> = self.launcher.iter().cloned().chain([self.path("ibkit")]).collect();
        let log = self.path(&format!("job{}.log", self.jobs.fetch_add(1, Relaxed)));
        let output = File::options().append(true).create(true).open(&log)?;
        let fabric = self.directory.path().file_name().context("no name")?;
        let mut command = Command::new(&programs[0]);
        command.args(&programs[1..]).args(arguments).current_dir(&self.directory);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("IBKIT_FABRIC", fabric);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        if self.leaves_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        let name = format!("{:?}", command.get_args().collect::<Vec<_>>());
        Ok(Job { child: command.spawn()?, log, name })
    }
}

/// A running program. Dropping it kills it and its children.
pub(crate) struct Job {
    child: Child,
    log: PathBuf,
    name: String,
}

impl Job {
    /// Both of its streams so far.
    pub(crate) fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.pid(), signal)?)
    }

    /// Waits for `found` to give something, unless the program ends first.
    fn until<T>(&mut self, mut found: impl FnMut(&mut Self) -> Option<T>) -> Result<T> {
        let start = Instant::now();
        loop {
            let ended = self.child.try_wait()?;
            if let Some(found) = found(self) {
                return Ok(found);
            } else if ended.is_some() || start.elapsed() > PATIENCE {
                bail!("waited in vain on {} ({ended:?}):\n{}", self.name, self.output());
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub(crate) fn showing(mut self, text: &str) -> Result<Self> {
        self.until(|job| job.output().contains(text).then_some(())).map(|()| self)
    }

    pub(crate) fn waiting_until(mut self, holds: impl Fn() -> bool) -> Result<Self> {
        self.until(|_| holds().then_some(())).map(|()| self)
    }

    pub(crate) fn listening(self, port: &TcpPort) -> Result<Self> {
        let listener = format!(":{:04X} 00000000:0000 0A", port.number);
        let listener6 = format!(":{:04X} {:032}:0000 0A", port.number, 0);
        let has = |table, line| fs::read_to_string(table).is_ok_and(|it| it.contains(line));
        let listens = || has("/proc/net/tcp", &listener) || has("/proc/net/tcp6", &listener6);
        self.waiting_until(listens)
    }

    pub(crate) fn ended(mut self) -> Result<(ExitStatus, String)> {
        let status = self.until(|job| job.child.try_wait().ok()?)?;
        Ok((status, self.output()))
    }

    /// Waits for it to end with `code`, and to have printed `text`. Returns all that it printed.
    pub(crate) fn exits(self, code: i32, text: &str) -> Result<String> {
        let name = self.name.clone();
        let (status, output) = self.ended()?;
        // When it is done, rping closes a channel that its other thread is about to read again.
        let lost_its_own_race = name.contains("rping") && output.contains("rdma_get_cm_event: ");
        let is_right = (status.code() == Some(code) || lost_its_own_race) && output.contains(text);
        ensure!(is_right, "{name} should give {code} and {text:?}, but gave {status}:\n{output}");
        Ok(output)
    }

    pub(crate) fn prints(self, text: &str) -> Result<String> {
        self.exits(0, text)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Until it is reaped, its number cannot be another's.
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

/// A port that is given to no one else, and that a server with `SO_REUSEADDR` can still listen on.
pub(crate) struct TcpPort {
    pub(crate) number: u16,
    _bound: OwnedFd,
}

impl TcpPort {
    pub(crate) fn reserve() -> Result<Self> {
        let fd =
            socket::socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
        socket::bind(
            fd.as_raw_fd(),
            &SockaddrIn::from(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0)),
        )?;
        socket::setsockopt(&fd, sockopt::ReuseAddr, &true)?;
        Ok(Self { number: socket::getsockname::<SockaddrIn>(fd.as_raw_fd())?.port(), _bound: fd })
    }
}

/// Starts a server and a client that meet over TCP. Each has its own options for `ibkit run`.
pub(crate) fn over_tcp(rig: &Rig, options: [&str; 2], program: &str) -> Result<[Job; 2]> {
    let port = TcpPort::reserve()?;
    let words = |options| format!("run {options} -- {program} -p {}", port.number);
    let server = rig.ibkit(&words(options[0]))?.listening(&port)?;
    Ok([server, rig.ibkit(&format!("{} 127.0.0.1", words(options[1])))?])
}

/// Starts a server, and waits until it listens on the connection manager. Those ports are the
/// fabric's, so a fixed one meets no other test.
pub(crate) fn cm_server(rig: &Rig, words: &str) -> Result<Job> {
    rig.traced(words)?.showing(" LISTEN(")
}
