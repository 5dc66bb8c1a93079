//! A simulated InfiniBand subnet under a real subnet manager: Debian's `ibsim` and `opensm`.
//!
//! The hosts `alpha` and `beta` have a port on each of two switches; `gamma` and `manager` have one
//! port. The LMC is 2. A program sees its host's first port as `ibsim0`.
//!
//! The simulator carries only the first 224 bytes of a message, so a service lacks its last 8
//! bytes. The manager's tables reach a program whole, by way of files.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::needs::Missing;
use crate::process::Run;

/// The Debian packages that a subnet needs.
pub const PACKAGES: &[&str] = &["ibsim-utils", "libumad2sim0", "opensm", "infiniband-diags"];

/// Tells a test that [`on_host`] has started it again, and where the subnet's files are.
const DIRECTORY: &str = "IBKIT_TEST_SUBNET";

/// Checks that the simulator, the manager and `saquery` are installed.
pub fn available() -> Result<(), Missing> {
    crate::needs::unless_quick("a simulated subnet")?;
    for program in ["ibsim", "opensm", "saquery", "setpriv"] {
        crate::needs::program(program)?;
    }
    preload_library().map(drop)
}

fn preload_library() -> Result<PathBuf, Missing> {
    let machine = env::consts::ARCH;
    crate::needs::file(format!("/usr/lib/{machine}-linux-gnu/umad2sim/libumad2sim.so"))
}

/// Runs `test` as a program on `host` of a fresh subnet, by starting the calling test again there.
pub fn on_host(host: &str, test: impl FnOnce(&Subnet) -> Result<()>) -> Result<()> {
    if let Some(directory) = env::var_os(DIRECTORY) {
        return test(&Subnet { directory: directory.into(), servers: Vec::new(), _files: None });
    }
    crate::require!(available(), Ok(()));
    let (subnet, thread) = (Subnet::start()?, thread::current());
    let name = thread.name().context("the test's thread has no name")?;
    let mut again = subnet.command(host, env::current_exe()?)?;
    again.args(["--exact", name, "--nocapture"]);
    let report = again.env(DIRECTORY, &subnet.directory).read()?;
    ensure!(report.contains(" 1 passed"), "{report}");
    Ok(())
}

/// A subnet on a socket and in a directory of its own. It ends on drop, or with the thread that
/// started it.
#[derive(Debug)]
pub struct Subnet {
    directory: PathBuf,
    /// The simulator, and then the manager.
    servers: Vec<Child>,
    _files: Option<TempDir>,
}

impl Subnet {
    /// Starts the simulator and the manager, and waits until the subnet is up.
    pub fn start() -> Result<Self> {
        let mut subnet = Self::unmanaged()?;
        subnet.start_manager()?;
        Ok(subnet)
    }

    /// Starts the simulator alone.
    pub fn unmanaged() -> Result<Self> {
        let files = tempfile::Builder::new().prefix("ibsim-").tempdir()?;
        let mut subnet =
            Self { directory: files.path().into(), servers: Vec::new(), _files: Some(files) };
        fs::write(subnet.file("topology"), include_str!("topology"))?;
        fs::write(subnet.file("partitions"), "Default=0x7fff,ipoib:ALL=full;\n")?;
        let shims = [("adapter", include_str!("adapter.c")), ("tables", include_str!("tables.c"))];
        for (name, text) in shims {
            let (source, object) = (format!("{name}.c"), format!("{name}.so"));
            fs::write(subnet.file(&source), text)?;
            subnet
                .program("cc")?
                .args(["-shared", "-fPIC", &source, "-ldl", "-o", &object])
                .read()?;
        }
        subnet.program("mkfifo")?.arg("console").read()?;

        // Open for writing too, so that the simulator never reads the end of it.
        let console = File::options().read(true).write(true).open(subnet.file("console"))?;
        let mut simulator = subnet.program("ibsim")?;
        subnet.serve(simulator.args(["-s", "topology"]).stdin(console), "ibsim.out")?;
        let socket = format!("@{}:ctl", subnet.socket().display());
        subnet.wait_for(Path::new("/proc/net/unix"), &socket)?;
        Ok(subnet)
    }

    /// Starts the manager, and waits until the subnet is up.
    pub fn start_manager(&mut self) -> Result<()> {
        let mut manager = self.stock("manager", "opensm")?;
        manager.env("OSM_CACHE_DIR", &self.directory).env("OSM_TMP_DIR", &self.directory);
        // `-d2` flushes the log, and `-s 1` sweeps every second, in case a trap goes astray.
        manager.args(["-F", "/dev/null", "-f", "opensm.log", "-P", "partitions"]);
        self.serve(manager.args(["-l", "2", "-d2", "-s", "1"]).stdin(Stdio::null()), "opensm.out")?;
        self.wait_for(&self.file("opensm.log"), "SUBNET UP")
    }

    /// Freezes the manager, which leaves the ports active and their requests unanswered.
    pub fn freeze_manager(&self) -> Result<()> {
        let manager = self.servers.get(1).context("no manager was started here")?;
        let mut stop = Command::new("sh");
        stop.args(["-c", "kill -STOP $0"]).arg(manager.id().to_string());
        stop.read().map(drop)
    }

    /// Cuts the cable at a host's port. The manager notices a little later.
    pub fn cut(&self, host: &str, port: u8) -> Result<()> {
        let mut console = File::options().write(true).open(self.file("console"))?;
        Ok(console.write_all(format!("Unlink \"{host}\"[{port}]\n").as_bytes())?)
    }

    /// A program of ours, on `host`.
    pub fn command(&self, host: &str, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = self.stock(host, program)?;
        let libraries = [self.file("adapter.so"), self.file("tables.so"), preload_library()?];
        command.env("LD_PRELOAD", env::join_paths(libraries)?);
        Ok(command)
    }

    /// A program that uses libibumad, such as `saquery`, on `host`.
    pub fn stock(&self, host: &str, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = self.program(program)?;
        let libraries = [self.file("tables.so"), preload_library()?];
        command.env("LD_PRELOAD", env::join_paths(libraries)?).env("SIM_HOST", host);
        command.env("SIM_TABLES", &self.directory);
        Ok(command)
    }

    fn program(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = Command::new(crate::needs::program("setpriv")?);
        let found = program.as_ref().to_str().and_then(|it| crate::needs::program(it).ok());
        command.args(["--pdeathsig", "KILL"]);
        command.arg(found.as_deref().map_or(program.as_ref(), Path::as_os_str));
        command.current_dir(&self.directory).env_remove("LD_PRELOAD");
        command.env("IBSIM_SOCKNAME", self.socket());
        Ok(command)
    }

    fn serve(&mut self, command: &mut Command, log: &str) -> Result<()> {
        let log = File::create(self.file(log))?;
        let server = command.stdout(log.try_clone()?).stderr(log).spawn()?;
        self.servers.push(server);
        Ok(())
    }

    fn wait_for(&mut self, file: &Path, text: &str) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(120);
        let read =
            |file: &Path| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
        while !read(file).contains(text) {
            let has_died = self.servers.iter_mut().any(|it| !matches!(it.try_wait(), Ok(None)));
            if has_died || Instant::now() > deadline {
                let logs = ["ibsim.out", "opensm.out", "opensm.log"].map(|it| read(&self.file(it)));
                bail!("{text:?} never appeared in {}:\n{}", file.display(), logs.concat());
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn socket(&self) -> &OsStr {
        self.directory.file_name().unwrap_or_default()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }
}

impl Drop for Subnet {
    fn drop(&mut self) {
        for server in self.servers.iter_mut().rev() {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}
