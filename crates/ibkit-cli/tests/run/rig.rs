//! A directory and a fabric of its own for each test, and the programs that run there.

use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::{Context, Result};
use ibkit_testing::needs::Missing;
use ibkit_testing::process::Run;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn, sockopt};
use nix::unistd::geteuid;
use tempfile::TempDir;

use crate::job::{Job, Roster};

/// That of an [isolated](Rig::isolated) rig.
pub(crate) const ADDRESS: &str = "192.0.2.1";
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

/// Finds what [`Rig::isolated`] takes.
pub(crate) fn isolation() -> Result<(), Missing> {
    let ip = ibkit_testing::needs::program("ip")?;
    let mut trial = Command::new("unshare");
    trial.args(["--map-user=1000", "--keep-caps", "--net"]).arg(ip);
    let works = trial.args(["link", "add", "type", "veth"]).read().is_ok();
    works.then_some(()).ok_or(Missing::new("network namespaces with veth"))
}

pub(crate) struct Rig {
    directory: TempDir,
    /// What starts each program.
    launcher: Vec<PathBuf>,
    variables: Vec<(String, String)>,
    leaves_root: bool,
    jobs: AtomicU32,
    roster: Roster,
    /// It holds the namespaces of an [isolated](Self::isolated) one.
    _holder: Option<Job>,
}

impl Rig {
    /// The binaries are put where any user can reach them, which the checkout may not be.
    pub(crate) fn new() -> Result<Self> {
        Self::with_prefix("ibkit-run-")
    }

    pub(crate) fn with_prefix(prefix: &str) -> Result<Self> {
        let directory = TempDir::with_prefix(prefix)?;
        fs::set_permissions(&directory, Permissions::from_mode(0o777))?;
        let rig = Self {
            directory,
            launcher: Vec::new(),
            variables: Vec::new(),
            leaves_root: geteuid().is_root(),
            jobs: AtomicU32::new(0),
            roster: Roster::default(),
            _holder: None,
        };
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

    /// Sets a variable for each of its programs.
    pub(crate) fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((name.into(), value.to_string()));
        self
    }

    /// Whether its programs have this value in that variable.
    pub(crate) fn has(&self, name: &str, value: &str) -> bool {
        self.variables.iter().any(|it| it.0 == name && it.1 == value)
    }

    /// Has seccomp refuse `process_vm_readv` and `process_vm_writev` to its programs.
    pub(crate) fn confined(mut self) -> Result<Self> {
        self.launcher.push(self.compile("confine", "")?);
        Ok(self)
    }

    /// Puts its programs in a network namespace, which has loopback and [`ADDRESS`] on `net0`.
    /// They run there as user 1000, with no capability.
    pub(crate) fn isolated(self) -> Result<Self> {
        // An address that the kernel made by itself would join the GID table at some later time.
        let script = format!(
            "PATH=$PATH:/usr/sbin:/sbin; ip link add net0 type veth peer name net1
            for end in net0 net1; do ip link set $end addrgenmode none || :; done
            ip address add {ADDRESS}/24 dev net0
            for link in lo net0 net1; do ip link set $link up; done
            echo ready; exec tail --pid={} -f /dev/null",
            std::process::id()
        );
        let unshare = "unshare --map-user=1000 --map-group=1000 --keep-caps --net sh -ec";
        let holder = self.spawn(unshare.split(' ').chain([&*script]).map(Into::into))?;
        let holder = holder.showing("ready")?.in_background();
        let enter = format!("nsenter --preserve-credentials --user --net -t {}", holder.pid());
        Ok(Self { _holder: Some(holder), ..self.launched_by(enter.split(' ')) })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) fn compile(&self, name: &str, flags: &str) -> Result<PathBuf> {
        self.compile_by("cc", name, flags)
    }

    pub(crate) fn compile_by(&self, compiler: &str, name: &str, flags: &str) -> Result<PathBuf> {
        let source = format!("{}/tests/run/c/{name}.c", env!("CARGO_MANIFEST_DIR"));
        let mut cc = Command::new(compiler);
        cc.args(["-Wall", "-Wno-psabi", &source, "-o"])
            .arg(self.path(name))
            .args(flags.split_whitespace());
        cc.read().map(|_| self.path(name))
    }

    /// A program that is setuid to another user than its programs'. Only root can make one.
    pub(crate) fn setuid_program(&self) -> Result<PathBuf> {
        if !geteuid().is_root() {
            return Ok(ibkit_testing::needs::program("su")?);
        }
        let path = self.path("setuid");
        Command::new("install").args(["--mode=4755", "/bin/true"]).arg(&path).read()?;
        Ok(path)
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
        let programs = self.launcher.iter().cloned().chain([self.path("ibkit")]);
        self.spawn(programs.chain(arguments.into_iter().map(Into::into)))
    }

    fn spawn(&self, mut words: impl Iterator<Item = PathBuf>) -> Result<Job> {
        let log = self.path(&format!("job{}.log", self.jobs.fetch_add(1, Relaxed)));
        let output = File::options().append(true).create(true).open(&log)?;
        let fabric = self.directory.path().file_name().context("no name")?;
        let mut command = Command::new(words.next().context("no program")?);
        command.args(words).current_dir(&self.directory);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("IBKIT_FABRIC", fabric);
        command.env("HOME", self.directory.path()).envs(self.variables.iter().cloned());
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        if self.leaves_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        Job::start(command, log, &self.roster)
    }
}

pub(crate) fn on_both_models(test: impl Fn(Rig) -> Result<()>) -> Result<()> {
    ["ipath", "connectx"].into_iter().try_for_each(|model| {
        test(Rig::new()?.with("IBKIT_MODEL", model)).with_context(|| format!("on {model}"))
    })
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
    let server = rig.ibkit(&words(options[0]))?.listening(port.number)?;
    Ok([server, rig.ibkit(&format!("{} 127.0.0.1", words(options[1])))?])
}

/// Starts a server, and waits until it listens on the connection manager. Those ports are the
/// fabric's, so a fixed one meets no other test.
pub(crate) fn cm_server(rig: &Rig, words: &str) -> Result<Job> {
    rig.traced(words)?.showing(" LISTEN(")
}
