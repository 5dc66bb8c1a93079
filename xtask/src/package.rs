//! `cargo xtask package`: builds the packages, installs `ibkit` as a user would, and tries it.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ibkit_testing::apt;
use ibkit_testing::process::{Run, cargo, published, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) fn run() -> Result<()> {
    if let Err(error) = apt::install(&["ibverbs-utils"]) {
        eprintln!("warning: {error:#}");
    }
    let target = workspace().join("target/packaging");
    let published = published()?;
    let chosen = published.keys().flat_map(|name| ["--package", name]);
    // Cargo unpacks a version once for each target directory, and would verify against old sources.
    let packaged = tempfile::tempdir()?;
    cargo(["package", "--locked", "--target-dir"]).arg(packaged.path()).args(chosen).run()?;

    let outside = tempfile::tempdir()?;
    let mut sources = Vec::new();
    for name in published.keys() {
        let package = packaged.path().join(format!("package/{name}-{VERSION}.crate"));
        Command::new("tar").arg("-xf").arg(package).current_dir(&outside).run()?;
        let unpacked = outside.path().join(format!("{name}-{VERSION}"));
        for file in ["README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
            ensure!(unpacked.join(file).is_file(), "the package of {name} lacks {file}");
        }
        // Stands in for the registry, which does not have this version yet.
        sources.push(format!("--config=patch.crates-io.{name}.path={unpacked:?}"));
    }
    sources.push(format!("--path=ibkit-cli-{VERSION}"));
    install_and_try(&sources, outside.path(), &target)?;

    let git = format!("--git=file://{}", workspace().display());
    install_and_try(&[git, "--locked".into(), "ibkit-cli".into()], outside.path(), &target)
}

/// Installs from `source` into a fresh directory, and runs `perf` and `run` there.
fn install_and_try(source: &[String], outside: &Path, target: &Path) -> Result<()> {
    let root = tempfile::tempdir()?;
    cargo(["install", "--root"])
        .arg(root.path())
        .arg("--target-dir")
        .arg(target)
        .args(source)
        .current_dir(outside)
        .run()?;
    let ibkit = |args: &[&str]| {
        let mut ibkit = Command::new(root.path().join("bin/ibkit"));
        ibkit.env_clear().env("PATH", env::var_os("PATH").context("PATH is not set")?);
        ibkit.env("IBKIT_FABRIC", format!("package-{}", std::process::id()));
        ibkit.args(["--device", "soft0"]).args(args).current_dir(&root).read()
    };
    print!("{}", ibkit(&["perf", "send-lat", "--iters", "1000"])?);
    let devices = ibkit(&["run", "--", "ibv_devinfo"])?;
    print!("{devices}");
    ensure!(devices.contains("soft0"), "ibv_devinfo did not find the embedded device");
    Ok(())
}
