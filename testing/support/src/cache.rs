//! Downloads and what is built from them, kept in `target/xtask` (or in `$IBKIT_CACHE`).

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{self, Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};

use crate::process::workspace;

/// The absolute path of the entry `name`, which may not exist yet.
pub fn path(name: &str) -> PathBuf {
    let root = match env::var_os("IBKIT_CACHE").map(path::absolute) {
        Some(Ok(root)) => root,
        _ => workspace().join("target/xtask"),
    };
    root.join(name)
}

/// Whether the entry `name` is complete.
pub fn contains(name: &str) -> bool {
    path(name).join(".complete").exists()
}

/// The directory of the entry `name`. On first use `fill` is given it empty.
///
/// Threads and processes that ask at once wait for one `fill`. An entry whose `fill` failed or
/// was interrupted starts afresh.
pub fn entry(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let dir = path(name);
    if contains(name) {
        return Ok(dir);
    }
    let _lock = lock(name)?;
    if !contains(name) {
        match fs::remove_dir_all(&dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed.with_context(|| format!("cannot clear {}", dir.display()))?,
        }
        fs::create_dir(&dir)?;
        fill(&dir).with_context(|| format!("cannot prepare {}", dir.display()))?;
        File::create(dir.join(".complete"))?;
    }
    Ok(dir)
}

/// A name for an entry that must be made again whenever `inputs` change.
pub fn keyed(name: &str, inputs: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    format!("{name}-{:016x}", hasher.finish())
}

/// Excludes every other holder of the lock `name` until the file is dropped.
pub(crate) fn lock(name: &str) -> Result<File> {
    let locks = path("locks");
    fs::create_dir_all(&locks).with_context(|| format!("cannot create {}", locks.display()))?;
    let file = File::create(locks.join(name))?;
    file.lock()?;
    Ok(file)
}
