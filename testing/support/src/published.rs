//! Other people's crates, as the registry has them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::cache;
use crate::needs::{self, Missing};
use crate::process::{self, Run};

/// For [`crate::require!`]: the crate is cached, or this run may download it.
pub fn available(name: &str, version: &str) -> Result<(), Missing> {
    needs::download(&format!("crate-{name}-{version}"), format_args!("the crate {name}"))
}

/// The directory of the crate's source, which must not be changed.
pub fn source(name: &str, version: &str) -> Result<PathBuf> {
    let fill = |root: &Path| {
        let manifest = format!(
            "[workspace]\n[package]\nname = 'user'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n\
             [dependencies]\n{name} = '={version}'\n"
        );
        fs::write(root.join("Cargo.toml"), manifest)?;
        process::cargo(["vendor", "--respect-source-config"]).current_dir(root).read().map(drop)
    };
    Ok(cache::entry(&format!("crate-{name}-{version}"), fill)?.join("vendor").join(name))
}
