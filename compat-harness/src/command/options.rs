//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use compat_harness::Target;

/// Checks Rust's bindings against C headers, and headers against their earlier versions
#[derive(Parser)]
#[command(version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub task: Task,
    /// The target, such as s390x-unknown-linux-gnu; it needs a cross compiler
    #[arg(long, global = true, value_name = "TRIPLE", value_parser = Target::from_triple)]
    pub target: Option<Target>,
    /// Define a macro before any header is read
    #[arg(short = 'D', long = "define", global = true, value_name = "NAME[=VALUE]")]
    pub defines: Vec<String>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub(crate) struct Output {
    /// Print one JSON value
    #[arg(long, global = true)]
    pub json: bool,
    /// Also print each failure as an annotation for GitHub Actions
    #[arg(long, global = true, conflicts_with = "json")]
    pub github: bool,
    /// Also write the outcome to this file, as JUnit XML
    #[arg(long, global = true, value_name = "FILE")]
    pub junit: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum Task {
    /// Compare what any crate exports with its headers, and fail on a mismatch
    Bindings(Bindings),
    /// List what changed between two trees of headers, and fail if any of it breaks the ABI
    Diff(Diff),
    /// Write a baseline of headers, to commit
    Snapshot(Snapshot),
    /// Compare headers with a baseline, and fail if a change breaks the ABI
    Verify(Verify),
    /// Compare ibkit's own records and encoders with C, and fail on a mismatch
    Check(Check),
    /// Print ibkit's layouts, by C name
    Layout {
        /// Print only these structs
        #[arg(value_name = "STRUCT")]
        names: Vec<String>,
    },
}

#[derive(Args)]
pub(crate) struct Bindings {
    /// The directory of the crate's Cargo.toml
    #[arg(long = "crate", value_name = "DIR", default_value = ".")]
    pub dir: PathBuf,
    /// The headers, in the order of their inclusion: paths, or names such as linux/kvm.h
    #[arg(long = "header", value_name = "FILE", required = true, num_args = 1..)]
    pub headers: Vec<PathBuf>,
    /// An include directory or a kernel's source tree, to read in place of the system's
    #[arg(long = "headers", short = 'I', value_name = "DIR")]
    pub trees: Vec<PathBuf>,
    /// The crate's features to turn on, separated by commas or spaces
    #[arg(long, short = 'F')]
    pub features: Vec<String>,
    /// Leave the crate's default features off
    #[arg(long)]
    pub no_default_features: bool,
    /// Also fail on what only one side has, and on what the two only spell differently
    #[arg(long)]
    pub strict: bool,
    /// A TOML file of mismatches to accept, each with its reason
    #[arg(long, value_name = "FILE")]
    pub accept: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Diff {
    /// The older include directory, or kernel source tree
    pub old: PathBuf,
    /// The newer one
    pub new: PathBuf,
    #[command(flatten)]
    pub selection: Selection,
    /// A TOML file of breaks to accept, each with its reason
    #[arg(long, value_name = "FILE")]
    pub accept: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Selection {
    /// A header such as linux/kvm.h, a directory of them or a pattern with * [default: rdma]
    #[arg(long = "header", value_name = "NAME")]
    pub headers: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Snapshot {
    #[command(flatten)]
    pub baseline: Baseline,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Args)]
pub(crate) struct Verify {
    #[command(flatten)]
    pub baseline: Baseline,
    /// Also fail on a compatible change, so that the baseline stays current
    #[arg(long)]
    pub strict: bool,
}

#[derive(Args)]
pub(crate) struct Baseline {
    /// The baseline. One that exists gives the target, the macros and the names of the headers
    pub file: PathBuf,
    /// The include directory, or kernel source tree
    #[arg(long = "headers", short = 'I', value_name = "DIR", default_value = "/usr/include")]
    pub tree: PathBuf,
}

#[derive(Args)]
pub(crate) struct Check {
    /// An include directory or a kernel's source tree, to read in place of the system's
    #[arg(long, short = 'I', value_name = "DIR")]
    pub headers: Vec<PathBuf>,
    /// Take the headers as newer than ibkit: report what they add, but do not fail on it
    #[arg(long)]
    pub allow_additions: bool,
    /// Also print the bytes that were compared, a field a line
    #[arg(long, conflicts_with = "json")]
    pub dump: bool,
}
