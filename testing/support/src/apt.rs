//! Debian packages.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::cache;
use crate::process::Run;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Those of `packages` that are not installed.
pub fn missing<'a>(packages: &[&'a str]) -> Result<Vec<&'a str>> {
    if packages.is_empty() {
        return Ok(Vec::new());
    }
    let known = Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .read()
        .with_context(|| format!("cannot look for the Debian packages {}", packages.join(" ")))?;
    let is_installed =
        |package| known.lines().any(|line| line.strip_prefix("installed ") == Some(package));
    let packages = packages.iter().copied();
    Ok(packages.filter(|&package| !is_installed(package)).collect())
}

/// Installs those of `packages` that are missing. Without root or passwordless `sudo`, the error
/// names them.
pub fn install(packages: &[&str]) -> Result<()> {
    let missing = missing(packages)?;
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    let as_root: &[&str] = if Command::new("id").arg("-u").read()?.trim() == "0" {
        &["env"]
    } else if Command::new("sudo").args(["-n", "true"]).read().is_ok() {
        &["sudo", "-n", "env"]
    } else {
        bail!("packages are missing; install them with\n    sudo apt-get install {names}");
    };
    let apt_get = |action| {
        let mut command = Command::new(as_root[0]);
        command.args(&as_root[1..]);
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-q", "-y"]);
        command.args(["-o", "DPkg::Lock::Timeout=300", action]);
        command
    };
    eprintln!("installing {names}");
    // One unreachable source fails the update, yet the others may well have what is wanted.
    if let Err(error) = apt_get("update").read() {
        eprintln!("warning: {error:#}");
    }
    apt_get("install").arg("--no-install-recommends").args(missing).read()?;
    Ok(())
}

/// Package sources, read through lists in the cache: no root, and nothing installed.
#[derive(Debug)]
pub struct Archive {
    dir: PathBuf,
    /// Whether `dir` has a list of sources, to be used in place of the system's.
    has_sources: bool,
    _lock: File,
}

impl Archive {
    /// The system's sources, refreshed. Only one such `Archive` is open at a time.
    pub fn open() -> Result<Self> {
        let archive = Self::lock("apt", false)?;
        if let Err(error) = archive.tool("apt-get").arg("update").read() {
            eprintln!("warning: {error:#}");
        }
        Ok(archive)
    }

    /// Another of Debian's suites, on the mirror that the system takes its own from. The system's
    /// configuration is not changed.
    pub fn open_suite(suite: &str) -> Result<Self> {
        let mut targets = Self::open()?.tool("apt-get");
        targets.args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]);
        let mirrors = targets.read()?;
        let mirror = mirrors.lines().next().context("apt has no Debian mirror in its sources")?;

        let archive = Self::lock(&format!("apt-{suite}"), true)?;
        let source = format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n");
        fs::write(archive.dir.join("sources.list"), source)?;
        archive.tool("apt-get").args(["update", "--error-on=any"]).read().with_context(|| {
            format!("cannot read {suite}; is the package debian-archive-keyring up to date?")
        })?;
        Ok(archive)
    }

    fn lock(name: &str, has_sources: bool) -> Result<Self> {
        let archive = Self { dir: cache::path(name), has_sources, _lock: cache::lock(name)? };
        fs::create_dir_all(archive.dir.join("lists/partial"))?;
        Ok(archive)
    }

    /// The names of the packages that `package` depends on.
    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let listing = self.tool("apt-cache").args(["depends", package]).read()?;
        let names = listing.lines().filter_map(|l| l.split_once("Depends: "));
        Ok(names.map(|(_, name)| name.to_owned()).collect())
    }

    /// Downloads `package` and unpacks it under `root`.
    pub fn unpack(&self, package: &str, root: &Path) -> Result<()> {
        eprintln!("downloading {package}");
        let downloads = root.join("downloads");
        fs::create_dir(&downloads)?;
        self.tool("apt-get").args(["download", package]).current_dir(&downloads).read()?;
        for deb in fs::read_dir(&downloads)? {
            let deb = deb?.path();
            Command::new("dpkg-deb").arg("-x").arg(deb).arg(root).read()?;
        }
        Ok(fs::remove_dir_all(downloads)?)
    }

    fn tool(&self, program: &str) -> Command {
        let dir = &self.dir;
        let mut tool = Command::new(program);
        tool.env("LC_ALL", "C");
        tool.arg(format!("-oDir::State::Lists={}/lists", dir.display()));
        tool.arg(format!("-oDir::Cache={}", dir.display()));
        tool.args(["-oDir::Cache::pkgcache=pkgcache.bin", "-oAcquire::Retries=3"]);
        if self.has_sources {
            tool.arg(format!("-oDir::Etc::SourceList={}/sources.list", dir.display()));
            tool.arg("-oDir::Etc::SourceParts=-");
        }
        tool
    }
}
