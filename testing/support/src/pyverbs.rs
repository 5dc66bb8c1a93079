//! rdma-core's Python tests, from Debian's `python3-pyverbs`.
//!
//! The package is unpacked and not installed: it would bring in udev and rdma-core's services, and
//! a container may leave out `/usr/share/doc`, where the tests are.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::apt::Archive;
use crate::cache;
use crate::needs::{self, Missing};
use crate::process::Run;

const PACKAGE: &str = "python3-pyverbs";

/// The Python that the package is built for. It needs `libpython3.11`.
pub const PYTHON: &str = "/usr/bin/python3";

/// For [`crate::require!`]: the [`suite`] is cached, or may be downloaded.
pub fn available() -> Result<(), Missing> {
    needs::file(PYTHON)?;
    needs::download(PACKAGE, PACKAGE)
}

/// A directory with `pyverbs` and `tests/run_tests.py` in it, to be put on `PYTHONPATH`.
pub fn suite() -> Result<PathBuf> {
    const MODULES: &str = "usr/lib/python3/dist-packages";
    let root = cache::entry(PACKAGE, |root| {
        Archive::open()?.unpack(PACKAGE, root)?;
        let tests = root.join(MODULES).join("tests");
        std::fs::rename(root.join("usr/share/doc/rdma-core/tests"), &tests)?;
        Command::new("gunzip").arg("-r").arg(tests).read().map(drop)
    })?;
    Ok(root.join(MODULES))
}
