//! Packages from conda-forge, installed into the cache.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache;
use crate::needs::{self, Missing};
use crate::process::Run;

const RDMA_CORE: &str = "rdma-core";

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

/// The prefix that holds the package `spec`, such as `rust-src=1.89.0`, and what it depends on.
pub(crate) fn install(spec: &str) -> Result<PathBuf> {
    let dir = cache::entry(&entry(spec), |dir| {
        eprintln!("downloading {spec} from conda-forge");
        // Packages hold the path that they were installed at, which is also where guests see them.
        let dir = dir.canonicalize()?;
        let client = ["micromamba", "mamba", "conda"].into_iter().flat_map(needs::program).next();
        Command::new(client.context("install micromamba, mamba or conda")?)
            .args(["create", "--yes", "--override-channels", "--channel", "conda-forge"])
            .env("MAMBA_ROOT_PREFIX", dir.join("root"))
            .arg("--prefix")
            .arg(dir.join("env"))
            .arg(spec)
            .read()
            .map(drop)
    })?;
    Ok(dir.join("env").canonicalize()?)
}

fn entry(spec: &str) -> String {
    format!("conda-{}", spec.replace('=', "-"))
}
