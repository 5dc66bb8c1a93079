//! What can keep a check from reaching a verdict.

use std::io;
use std::path::PathBuf;

/// Why there is no report. A difference between Rust and C is no error: it is in the report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    #[error("cannot start the {role} `{program}`: {cause}; {advice}")]
    CannotStart { role: &'static str, program: String, cause: io::Error, advice: String },
    #[error(
        "cannot find the header <{header}>; install the package that has it \
         (on Debian, linux-libc-dev for rdma/ and libibverbs-dev for infiniband/), \
         or give its directory"
    )]
    MissingHeader { header: String },
    #[error("the header <{header}> does not compile:\n{diagnostics}")]
    BadHeader { header: String, diagnostics: String },
    #[error("the C program for <{header}> does not compile:\n{diagnostics}")]
    BadProgram { header: String, diagnostics: String },
    #[error("`{program}` failed ({status}):\n{stderr}")]
    Failed { program: String, status: std::process::ExitStatus, stderr: String },
    #[error("{} is not a directory", .0.display())]
    NotADirectory(PathBuf),
    #[error("neither tree has any of the headers {}", .0.join(", "))]
    NothingToCompare(Vec<String>),
    #[error("neither tree has the header <{0}>; name it as `#include` would")]
    UnknownHeader(String),
    #[error(
        "{} has none of the headers {}; name an include directory or a kernel's source tree",
        tree.display(), headers.join(", ")
    )]
    NoHeaders { tree: PathBuf, headers: Vec<String> },
    #[error("no header was read from {}: it has none that is needed, or an earlier tree has them", .0.display())]
    Unread(PathBuf),
    #[error(
        "{} holds a kernel's headers but lacks <{header}>, and the system's would be read in its \
         place; restore it, or name a second tree that has it",
        tree.display()
    )]
    Incomplete { tree: PathBuf, header: String },
    #[error("cannot read {}: {cause}", path.display())]
    Unusable { path: PathBuf, cause: String },
    #[error(
        "the compiler read {} in place of {}; take the -I that leads there out of its command",
        instead.display(), path.display()
    )]
    Shadowed { path: PathBuf, instead: PathBuf },
    #[error("{} is hidden by {}, which is searched before it", path.display(), by.display())]
    Hidden { path: PathBuf, by: PathBuf },
    #[error("{} is no library crate: {cause}", dir.display())]
    NotACrate { dir: PathBuf, cause: String },
    #[error("the crate `{name}` does not build:\n{diagnostics}")]
    BadCrate { name: String, diagnostics: String },
    #[error("Rust has no standard library for {0}; install it with `rustup target add {0}`")]
    MissingTarget(String),
    #[error(
        "Rust was built for {rust} and C for {c}; give the target, and take any other out of \
         cargo's configuration and the C compiler's flags"
    )]
    MixedTargets { rust: String, c: String },
    #[error(
        "nothing was compared: {0}; check the headers, and the crate's features, \
         and that it exports its bindings"
    )]
    NoBindings(String),
    #[error("{} has no header <{header}>; name it as `#include` would", tree.display())]
    NotInTree { tree: PathBuf, header: String },
    #[error("nothing was compared: {} declare nothing", .0.join(", "))]
    NoDeclarations(Vec<String>),
    #[error("the baseline is of {baseline}, not of {asked}; take a snapshot for each target")]
    OtherTarget { baseline: String, asked: String },
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: String },
    #[error("{name:?} is not a valid {what}")]
    InvalidName { what: &'static str, name: String },
    #[error("the list must start with `Abi::header`")]
    NoHeader,
    #[error("cannot read {what}: {cause}")]
    Unreadable { what: &'static str, cause: String },
    #[error(
        "cannot use a temporary file in {dir}: {0}; make room there, or set TMPDIR to another directory",
        dir = std::env::temp_dir().display()
    )]
    Scratch(#[from] io::Error),
}

impl Error {
    pub(crate) fn unusable(path: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self::Unusable { path: path.into(), cause: cause.to_string() }
    }

    pub(crate) fn unwritable(path: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self::Unwritable { path: path.into(), cause: cause.to_string() }
    }

    pub(crate) fn unreadable(what: &'static str, cause: impl ToString) -> Self {
        Self::Unreadable { what, cause: cause.to_string() }
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
