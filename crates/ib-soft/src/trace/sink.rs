//! Writing the trace out.

use std::path::Path;

use crate::append::{Absent, append};
use crate::environment::ENVIRONMENT;

/// What `IBKIT_TRACE` held when the process first asked, or first joined a fabric.
pub fn destination() -> Option<&'static Path> {
    ENVIRONMENT.trace.as_deref()
}

/// Appends a line to the [`destination`], if there is one.
///
/// The line goes out in one write, and a pipe's slow reader is waited for. It takes no lock and
/// keeps no descriptor, so it works whatever the program has closed, and after a fork.
pub fn emit(line: &str) {
    let _ = destination().map(|path| append(path, line, Absent::Create));
}
