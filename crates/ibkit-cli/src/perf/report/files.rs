//! The files that a session writes at its end.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};

/// Finds out before the runs, and leaves everything as it was.
pub(in crate::perf) fn check_writable(path: &Path) -> Result<()> {
    let tried = match fs::metadata(path) {
        // Opening a pipe would end its reader's input.
        Ok(it) if !it.is_file() && !it.is_dir() => Ok(()),
        Ok(_) => File::options().append(true).open(path).map(drop),
        Err(_) if path.is_symlink() => Ok(()),
        Err(_) => File::create_new(path).and_then(|_| fs::remove_file(path)),
    };
    tried.with_context(|| cannot_write(path))
}

pub(in crate::perf) fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, contents).with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
