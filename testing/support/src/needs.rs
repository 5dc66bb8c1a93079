//! Skips for tests that need more than Rust and a C compiler.
//!
//! Under plain `cargo test`, a test whose prerequisite is missing prints one numbered `SKIPPED`
//! line and returns. `cargo xtask test` installs every prerequisite and sets [`STRICT`], which
//! turns a skip into a failure. `cargo xtask test --quick` sets [`QUICK`], which also skips what is
//! [`slow`], and counts the skips. Only `cargo xtask test --long` runs what is [`long`], and any other
//! run may skip that.
//!
//! ```
//! fn the_shell_runs() {
//!     let shell = ibkit_testing::require!(ibkit_testing::needs::program("sh"));
//!     assert!(std::process::Command::new(shell).args(["-c", ":"]).status().unwrap().success());
//! }
//! # the_shell_runs();
//! ```

use std::fmt::{self, Display};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, io, thread};

/// The environment variable that makes a skip a failure, when set to `1`.
pub const STRICT: &str = "IBKIT_TEST_STRICT";

/// The environment variable that makes [`slow`] skip, when set to `1`.
pub const QUICK: &str = "IBKIT_TEST_QUICK";

/// The environment variable that makes [`is_long`] true, when set to `1`.
pub const LONG: &str = "IBKIT_TEST_LONG";

/// How the report of a skip starts, and how the command at its end does.
const REPORT: [&str; 2] = ["SKIPPED #", " (`cargo xtask test"];

/// What a [`long`] test needs.
const LONG_RUN: &str = "a long run";

/// Names something that a test needs and this machine lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing(String);

impl Missing {
    /// `what` completes the sentence "this test needs ...".
    pub fn new(what: impl Display) -> Self {
        Self(what.to_string())
    }

    /// What is needed.
    pub fn what(&self) -> &str {
        &self.0
    }

    /// What a line of a test's standard error reports as missing, if [`skip`] wrote it.
    pub fn from_report(line: &str) -> Option<Self> {
        let (_test, what) = line.split_once(REPORT[0])?.1.split_once(" needs ")?;
        what.rsplit_once(REPORT[1]).map(|(what, _command)| Self::new(what))
    }
}

impl Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "needs {}", self.0)
    }
}

impl std::error::Error for Missing {}

/// Unwraps a `Result<T, Missing>`, or records a [`skip`](crate::needs::skip) and returns from the test.
///
/// A test that returns a value gives it as the second argument: `require!(file(path), Ok(()))`.
#[macro_export]
macro_rules! require {
    ($found:expr $(, $otherwise:expr)? $(,)?) => {
        match $found {
            Ok(found) => found,
            Err(missing) => {
                $crate::needs::skip(&missing);
                return $($otherwise)?;
            }
        }
    };
}

/// Finds a program on `PATH`, or in the `sbin` directories that an ordinary user's `PATH` omits.
pub fn program(name: &str) -> Result<PathBuf, Missing> {
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|dir| dir.join(name))
        .find(is_executable)
        .ok_or_else(|| Missing::new(format_args!("the program `{name}`")))
}

/// Finds a file or a directory.
pub fn file(path: impl AsRef<Path>) -> Result<PathBuf, Missing> {
    let path = path.as_ref();
    path.exists()
        .then(|| path.to_owned())
        .ok_or_else(|| Missing::new(format_args!("the file {}", path.display())))
}

/// Marks a test that takes seconds, which `cargo xtask test --quick` leaves out.
///
/// A guest or a subnet implies it.
pub fn slow() -> Result<(), Missing> {
    unless_quick("more time than a quick run has")
}

/// Marks a test that only `cargo xtask test --long` runs. Even a strict run may skip it.
pub fn long() -> Result<(), Missing> {
    is_long().then_some(()).ok_or_else(|| Missing::new(LONG_RUN))
}

/// Says that `what` is missing, if this is a quick run.
pub(crate) fn unless_quick(what: &str) -> Result<(), Missing> {
    match env::var_os(QUICK) {
        Some(value) if value == "1" => Err(Missing::new(what)),
        _ => Ok(()),
    }
}

/// Whether skips are failures. A test that would have to download something may do so only then.
pub fn is_strict() -> bool {
    env::var_os(STRICT).is_some_and(|value| value == "1")
}

/// Whether a test should try every combination that it knows, and not a sample of them.
pub fn is_long() -> bool {
    env::var_os(LONG).is_some_and(|value| value == "1")
}

/// Whether the cache has `entry`, or this run may download `what` into it.
pub(crate) fn download(entry: &str, what: impl Display) -> Result<(), Missing> {
    (is_strict() || crate::cache::contains(entry))
        .then_some(())
        .ok_or_else(|| Missing::new(format_args!("a download of {what}")))
}

/// Reports the running test as skipped. Skips are numbered within each test binary.
///
/// # Panics
///
/// If [`STRICT`] is set, unless the test is [`long`].
#[track_caller]
pub fn skip(missing: &Missing) {
    static SKIPS: AtomicUsize = AtomicUsize::new(0);

    let is_left_to_long = missing.what() == LONG_RUN;
    assert!(
        is_left_to_long || !is_strict(),
        "this test {missing}, and {STRICT} forbids skipping it"
    );
    let number = SKIPS.fetch_add(1, Ordering::Relaxed) + 1;
    let thread = thread::current();
    let test = thread.name().unwrap_or("a test");
    let option = if is_left_to_long { " --long" } else { "" };
    let line = format!("{}{number}: {test} {missing}{}{option}` runs it)\n", REPORT[0], REPORT[1]);
    // libtest captures `eprintln!`, but not writes to the handle.
    let _ = io::stderr().write_all(line.as_bytes());
}
