//! `cargo xtask api`: holds each published library to its listing in `api/`.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use xtask::cache;
use xtask::process::{Run, cargo, workspace};

/// The Rust that made the listings. Rustdoc's JSON is unstable, so another's would differ.
const TOOLCHAIN: &str = "1.95";

/// Unlocks the JSON for rustdoc alone: in cargo's environment, this would rebuild everything.
const RUSTDOC: &str = r#"#!/bin/sh
RUSTC_BOOTSTRAP=1 exec rustdoc "$@"
"#;

#[derive(clap::Args, Default)]
pub(crate) struct Args {
    /// Rewrite the listings from the code
    #[arg(long)]
    update: bool,
}

pub(crate) fn check_toolchain() -> Result<()> {
    let version = Command::new("rustdoc").arg("--version").read()?;
    ensure!(
        version.starts_with(&format!("rustdoc {TOOLCHAIN}.")),
        "the API's listings can be compared only on Rust {TOOLCHAIN}, and this is {}; run \
         `cargo +{TOOLCHAIN} xtask api`",
        version.trim()
    );
    Ok(())
}

pub(crate) fn run(args: &Args) -> Result<()> {
    check_toolchain()?;
    // The whole workspace's features, so that what the other steps have built will do.
    cargo(["build", "--workspace", "--all-features", "--bin", "api-snapshot"]).run()?;
    let lister = env::current_exe()?.with_file_name("api-snapshot");
    let target = lister.ancestors().nth(2).context("xtask is not in a target directory")?;

    let mut changed = Vec::new();
    for json in document(&target.join("doc"))? {
        let name = json.file_stem().unwrap_or_default().to_string_lossy().replace('_', "-");
        let listing = Command::new(&lister).arg(&json).read()?;
        let listing = format!("// The public API of {name}, from `cargo xtask api`.\n{listing}");
        let kept = workspace().join(format!("api/{name}.txt"));
        if args.update {
            fs::write(&kept, listing)?;
        } else if !fs::read_to_string(&kept).is_ok_and(|text| text == listing) {
            let fresh = json.with_extension("txt");
            fs::write(&fresh, listing)?;
            // Only to show the change: its status says that the files differ.
            let _ = Command::new("diff").arg("-uN").args([&kept, &fresh]).status();
            changed.push(name);
        }
    }
    if !changed.is_empty() {
        bail!(
            "the public API of {} has changed; if that is meant and breaks no user, run \
             `cargo xtask api --update`",
            changed.join(", ")
        );
    }
    Ok(())
}

/// Has rustdoc describe every published library in `output`, and returns its files.
fn document(output: &Path) -> Result<Vec<PathBuf>> {
    let wrapper = cache::entry(&cache::keyed("rustdoc", RUSTDOC), |dir| {
        fs::write(dir.join("rustdoc"), RUSTDOC)?;
        Ok(fs::set_permissions(dir.join("rustdoc"), fs::Permissions::from_mode(0o755))?)
    })?;
    cargo(["doc", "--workspace", "--all-features", "--no-deps", "--lib", "--quiet"])
        .env("RUSTDOC", wrapper.join("rustdoc"))
        .env("RUSTDOCFLAGS", "-Z unstable-options --output-format json")
        .run()?;
    let libraries = crate::package::published()?.into_iter();
    Ok(libraries
        .filter(|member| member.directory.join("src/lib.rs").exists())
        .map(|member| output.join(member.name.replace('-', "_")).with_extension("json"))
        .collect())
}
