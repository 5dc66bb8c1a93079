//! Packages from conda-forge, installed into the cache.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::needs::{self, Missing};
use crate::process::Run;
use crate::{apt, cache};

const RDMA_CORE: &str = "rdma-core";
const MIDDLEWARE: &str = "rdma-core ucx libfabric openmpi";
const RATTLER: &str = "py-rattler==0.30.0";

/// For [`crate::require!`]: [`rdma_core`] is cached, or this is `cargo xtask test`, which may
/// download it.
pub fn rdma_core_available() -> Result<(), Missing> {
    needs::download(&entry(RDMA_CORE), "conda-forge's rdma-core")
}

/// The prefix of conda-forge's newest rdma-core, with `bin`, `lib` and `include` below it.
///
/// Its programs find its libraries and providers by themselves. Any other program takes them
/// given `LD_LIBRARY_PATH=PREFIX/lib`. A guest needs the prefix
/// [shared](crate::guest::Builder::share).
pub fn rdma_core() -> Result<PathBuf> {
    install(RDMA_CORE)
}

/// For [`crate::require!`]: [`middleware`] is cached, or may be downloaded.
pub fn middleware_available() -> Result<(), Missing> {
    needs::download(&entry(MIDDLEWARE), "conda-forge's UCX, libfabric and Open MPI")
}

/// As [`rdma_core`], with the newest UCX, libfabric and Open MPI beside it.
pub fn middleware() -> Result<PathBuf> {
    install(MIDDLEWARE)
}

/// The prefix that holds the packages in `spec`, such as `rust-src=1.89.0`, and what they depend
/// on. Several have spaces between them.
pub(crate) fn install(spec: &str) -> Result<PathBuf> {
    let dir = cache::entry(&entry(spec), |dir| {
        eprintln!("downloading {spec} from conda-forge");
        // Packages hold the path that they were installed at, which is also where guests see them.
        let dir = dir.canonicalize()?;
        let mut clients = ["micromamba", "mamba", "conda"].into_iter().flat_map(needs::program);
        match clients.next() {
            Some(client) => with_client(&client, spec, &dir),
            None => with_rattler(spec, &dir),
        }
    })?;
    Ok(dir.join("env").canonicalize()?)
}

fn with_client(client: &Path, spec: &str, dir: &Path) -> Result<()> {
    Command::new(client)
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge"])
        .env("MAMBA_ROOT_PREFIX", dir.join("root"))
        .arg("--prefix")
        .arg(dir.join("env"))
        .args(spec.split(' '))
        .read()
        .map(drop)
}

/// Debian has no client for conda's packages, but pip has the conda project's own library.
fn with_rattler(spec: &str, dir: &Path) -> Result<()> {
    let pip = || {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip"]);
        pip
    };
    if pip().arg("--version").read().is_err() {
        apt::install(&["python3-pip"]).context("conda-forge takes micromamba, conda or pip")?;
    }
    let library = dir.join("rattler");
    pip().args(["install", "--only-binary=:all:", RATTLER, "--target"]).arg(&library).read()?;
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", library).args(["-c", include_str!("conda.py"), spec]);
    python.arg(dir).read().map(drop)
}

fn entry(spec: &str) -> String {
    format!("conda-{}", spec.replace(['=', ' '], "-"))
}
