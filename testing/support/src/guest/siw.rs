//! Soft-iWARP, which Debian 12 ships only as source.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::apt::Archive;
use crate::cache;
use crate::kernel::Kernel;
use crate::needs::{self, Missing};
use crate::process::Run;

/// The kernel that the module is built for.
pub(super) const KERNEL: Kernel = Kernel::V6_12;

const SOURCE: &str = "siw-source";

pub(super) fn available() -> Result<(), Missing> {
    needs::download(SOURCE, "Soft-iWARP's source")
}

/// The module, built for `kernel`.
pub(super) fn module(kernel: Kernel) -> Result<PathBuf> {
    ensure!(kernel == KERNEL, "Soft-iWARP is built only for Linux {KERNEL}");
    let release = kernel.unpack()?;
    let source = cache::entry(SOURCE, download)?;
    let dir = cache::entry(&cache::keyed("siw", &release), |dir| {
        Command::new("cp").arg("-RT").arg(source.join("siw")).arg(dir).read()?;
        fs::write(dir.join("Kbuild"), "CONFIG_RDMA_SIW := m\ninclude $(src)/Makefile\n")?;
        release.build_module(dir)
    })?;
    Ok(dir.join("siw.ko").canonicalize()?)
}

/// Takes the driver's directory out of the kernel's source package.
fn download(dir: &Path) -> Result<()> {
    let package = format!("linux-source-{KERNEL}");
    let root = dir.join("package");
    fs::create_dir(&root)?;
    Archive::open()?.unpack(&package, &root)?;

    Command::new("tar")
        .args(["--extract", "--use-compress-program=xz -T0", "--strip-components=4", "--file"])
        .arg(root.join(format!("usr/src/{package}.tar.xz")))
        .arg(format!("{package}/drivers/infiniband/sw/siw"))
        .current_dir(dir)
        .read()?;
    Ok(fs::remove_dir_all(root)?)
}
