//! Building for another target.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{self, Run};
use crate::{cache, conda};

/// `cargo SUBCOMMAND --target TRIPLE`, with that target's standard library provided.
///
/// The library comes from `rustup target add`. Where that fails, or if `IBKIT_BUILD_STD` is set,
/// cargo builds it from source. The caller adds the packages, and a linker and a runner if the
/// subcommand needs them.
pub fn cargo(subcommand: &str, triple: &str) -> Result<Command> {
    let mut cargo = process::cargo([subcommand, "--target", triple]);
    if env::var_os("IBKIT_BUILD_STD").is_none() && add_target(triple) {
        return Ok(cargo);
    }
    let source = library_source()
        .with_context(|| format!("no standard library for {triple}, and no source for one"))?;
    let bare_metal = triple.split('-').any(|part| part == "none");
    cargo
        .arg(if bare_metal { "-Zbuild-std=core" } else { "-Zbuild-std" })
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
    Ok(cargo)
}

/// The environment in which any cargo builds for `triple`, as [`cargo`] does. Of the standard
/// library, `crates` are needed: `core` or `std`.
pub fn environment(triple: &str, crates: &str) -> Result<Vec<(OsString, OsString)>> {
    let cargo = cargo("build", triple)?;
    let set = cargo.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
    let from_source = cargo.get_args().any(|arg| arg == "-Zbuild-std");
    Ok(set.chain(from_source.then(|| ("CARGO_UNSTABLE_BUILD_STD".into(), crates.into()))).collect())
}

fn add_target(triple: &str) -> bool {
    // rustup does not guard its files against a second rustup.
    let _lock = cache::lock("rustup");
    let mut add = Command::new("rustup");
    add.args(["target", "add", triple]);
    rustc(&["--print", "target-libdir", "--target", triple])
        .is_ok_and(|libraries| Path::new(libraries.trim()).is_dir())
        || add.current_dir(process::workspace()).read().is_ok()
}

/// The toolchain's own `rust-src`, or else conda-forge's at the same version.
fn library_source() -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";

    let own = Path::new(rustc(&["--print", "sysroot"])?.trim()).join(LIBRARY);
    if own.is_dir() {
        return Ok(own);
    }
    let banner = rustc(&["--version"])?;
    let version = banner.split(' ').nth(1).context("rustc has no version")?;
    Ok(conda::install(&format!("rust-src={version}"))?.join(LIBRARY))
}

fn rustc(args: &[&str]) -> Result<String> {
    let mut rustc = Command::new("rustc");
    rustc.current_dir(process::workspace()).args(args).read()
}
