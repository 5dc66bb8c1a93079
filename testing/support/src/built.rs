//! The workspace's binaries and examples, built for the test that runs them.
//!
//! Cargo builds a package's own binaries for its integration tests, and names them in
//! `CARGO_BIN_EXE_*`. It promises neither examples nor another package's binaries, so a test that
//! looked for those in the target directory would find nothing, or an old build.
//!
//! ```no_run
//! let example = ibkit_testing::built::example("ibkit", "rc_pingpong")?;
//! let ibkit = ibkit_testing::built::binary("ibkit-cli", "ibkit")?;
//! # anyhow::Ok(())
//! ```

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};

use crate::process::{Run, cargo};

/// The environment variable with the packages and features of the running `cargo test`, such as
/// `--workspace --all-features`.
///
/// Cargo unifies features over the packages that it is asked for. Asked for the same ones again,
/// it finds every dependency fresh. Without the variable, it is asked for the one package.
pub const SELECTION: &str = "IBKIT_TEST_SELECTION";

/// Builds the binary `name` of `package`, and returns its absolute path.
pub fn binary(package: &str, name: &str) -> Result<PathBuf> {
    build(package, ["--bin", name], Path::new(name))
}

/// Builds the example `name` of `package`, and returns its absolute path.
pub fn example(package: &str, name: &str) -> Result<PathBuf> {
    build(package, ["--example", name], &Path::new("examples").join(name))
}

/// Builds the example `name` of `package` that is a `cdylib`, and returns its absolute path.
pub fn example_library(package: &str, name: &str) -> Result<PathBuf> {
    build(package, ["--example", name], Path::new(&format!("examples/lib{name}.so")))
}

/// Asks cargo once in a process for each `file`.
fn build(package: &str, target: [&str; 2], file: &Path) -> Result<PathBuf> {
    static BUILT: Mutex<BTreeMap<PathBuf, PathBuf>> = Mutex::new(BTreeMap::new());

    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(path) = built.get(file) {
        return Ok(path.clone());
    }
    let test = env::current_exe()?;
    // A test is in the `deps` of a profile's directory, and `xtask` is beside that.
    let output = test.ancestors().skip(1).take(2).find(|dir| dir.join("deps").is_dir());
    let output = output.context("this program is not in a target directory")?;
    let profile = output.file_name().filter(|&name| name != "debug").unwrap_or("dev".as_ref());

    let mut build = cargo(["build", "--quiet"]);
    build.args(target).arg("--profile").arg(profile).arg("--target-dir").arg(output.join(".."));
    match env::var(SELECTION) {
        // Dev-dependencies add their features only where a test or an example is asked for.
        Ok(selection) => build.args(selection.split_whitespace()).arg("--examples"),
        Err(_) => build.args(["--package", package]),
    };
    // These describe the test's package. A build script that watches one would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            build.env_remove(name);
        }
    }
    build.read()?;

    let path = output.join(file);
    ensure!(path.is_file(), "cargo did not put {} in {}", file.display(), output.display());
    built.insert(file.to_owned(), path.clone());
    Ok(path)
}
