//! Debian's ibacm, on a host of a [simulated subnet](crate::subnet).
//!
//! The package is unpacked and not installed, which would enable and start a daemon for the whole
//! machine. Each of its programs has a directory of the test's in place of `/run`, where its
//! socket is.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::apt::Archive;
use crate::cache;
use crate::needs::{self, Missing};
use crate::process::Run;
use crate::subnet::{self, Subnet};

const PACKAGE: &str = "ibacm";
const NAMESPACE: [&str; 2] = ["--map-root-user", "--mount"];

/// For [`crate::require!`]: the package is cached, or may be downloaded.
pub fn unpacked() -> Result<(), Missing> {
    needs::download(PACKAGE, PACKAGE)
}

/// For [`crate::require!`]: all that an [`Ibacm`] needs.
pub fn available() -> Result<(), Missing> {
    subnet::available().and_then(|()| unpacked())?;
    needs::file("/usr/include/infiniband/umad.h")?;
    let mut trial = Command::new("unshare");
    trial.args(NAMESPACE).arg("true").env_remove("LD_PRELOAD");
    trial.read().map(drop).map_err(|_| Missing::new("mount namespaces"))
}

/// The directory that holds the package's `usr`.
pub fn root() -> Result<PathBuf> {
    cache::entry(PACKAGE, |root| Archive::open()?.unpack(PACKAGE, root))
}

/// A running daemon. It ends on drop, or with the thread that started it.
#[derive(Debug)]
pub struct Ibacm {
    daemon: Child,
    directory: TempDir,
}

impl Ibacm {
    /// Starts it on `host`, whose IP addresses are `own`. `hosts` has an IP address and a GID on
    /// each line. It returns once the daemon has a path to its first address.
    pub fn start(subnet: &Subnet, host: &str, own: &[&str], hosts: &str) -> Result<Self> {
        let (root, directory) = (root()?, TempDir::with_prefix("ibacm-")?);
        let file = |name| directory.path().join(name);
        let providers = root.join(format!("usr/lib/{}-linux-gnu/ibacm", env::consts::ARCH));
        let options = "log_file stderr\nlog_level 1\nserver_mode unix\nacme_plus_kernel_only no\n\
             provider_lib_path /run/providers\nsupport_ips_in_addr_cfg 1\ntimeout 20000\n\
             addr_preload acm_hosts\naddr_data_file /run/hosts\n";
        std::os::unix::fs::symlink(providers, file("providers"))?;
        fs::write(file("options"), options)?;
        fs::write(file("hosts"), hosts)?;
        let addresses = own.iter().map(|ip| format!("{ip} ibsim0 1 default\n"));
        fs::write(file("addresses"), String::from_iter(addresses))?;
        fs::write(file("verbs.c"), include_str!("verbs.c"))?;
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "verbs.c", "-libumad", "-ldl", "-o", "verbs.so"]);
        cc.current_dir(&directory).env_remove("LD_PRELOAD").read()?;

        let simulated = subnet.stock(host, "true")?;
        let variables = simulated.get_envs().filter_map(|(name, value)| {
            let own = if name == "LD_PRELOAD" { "/run/verbs.so:" } else { "" };
            Some(format!("{}={own}{}", name.to_str()?, value?.to_str()?))
        });
        let mut command = isolated(directory.path())?;
        command.args(variables).arg(root.join("usr/sbin/ibacm"));
        command.args(["-P", "-O", "/run/options", "-A", "/run/addresses"]);
        let log = File::create(file("log"))?;
        let daemon = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;

        let (mut started, start) = (Self { daemon, directory }, Instant::now());
        let first = own.first().context("the host needs an address")?;
        while !started
            .acme(&["-f", "i", "-s", first, "-d", first])
            .is_ok_and(|it| it.contains("dlid"))
        {
            let is_hopeful = started.daemon.try_wait()?.is_none() && start.elapsed().as_secs() < 60;
            let log = fs::read_to_string(started.directory.path().join("log"))?;
            ensure!(is_hopeful, "ibacm did not come up:\n{log}");
            thread::sleep(Duration::from_millis(50));
        }
        Ok(started)
    }

    /// The socket that it listens on.
    pub fn socket(&self) -> PathBuf {
        self.directory.path().join("ibacm.sock")
    }

    /// What `ib_acme` prints with these arguments, as a client of this daemon.
    pub fn acme(&self, arguments: &[&str]) -> Result<String> {
        isolated(self.directory.path())?.arg(root()?.join("usr/bin/ib_acme")).args(arguments).read()
    }

    /// Stops the daemon, which leaves its socket open and its clients unanswered.
    pub fn freeze(&self) -> Result<()> {
        let mut stop = Command::new("sh");
        stop.args(["-c", "kill -STOP $0"]).arg(self.daemon.id().to_string());
        stop.env_remove("LD_PRELOAD").read().map(drop)
    }

    /// Kills the daemon, which leaves its socket's file behind.
    pub fn kill(&mut self) {
        let _ = self.daemon.kill();
        let _ = self.daemon.wait();
    }
}

impl Drop for Ibacm {
    fn drop(&mut self) {
        self.kill();
    }
}

/// `env`, with `directory` as its `/run`.
fn isolated(directory: &Path) -> Result<Command> {
    let mut command = Command::new("unshare");
    command.args(NAMESPACE).arg(needs::program("setpriv")?).args(["--pdeathsig", "KILL"]);
    command.args(["sh", "-ec", r#"mount -n --bind . /run; exec env "$@""#, "sh"]);
    command.current_dir(directory).env_remove("LD_PRELOAD");
    Ok(command)
}
