//! Debian packages.

use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::process::Run;

/// Those of `packages` that are not installed.
pub fn missing<'a>(packages: &[&'a str]) -> Result<Vec<&'a str>> {
    if packages.is_empty() {
        return Ok(Vec::new());
    }
    let known = Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .read()
        .with_context(|| format!("cannot look for the Debian packages {}", packages.join(" ")))?;
    let is_installed = |package| {
        known
            .lines()
            .any(|line| line.strip_prefix("installed ") == Some(package))
    };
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
    apt_get("install")
        .arg("--no-install-recommends")
        .args(missing)
        .read()?;
    Ok(())
}
