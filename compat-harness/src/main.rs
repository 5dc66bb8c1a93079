//! The `compat-harness` command: ibkit's records against the C headers.

mod interrupt;

use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use clap::{Parser, Subcommand};
use compat_harness::{Check, Finding, Layout, Probe, Target};
use compat_probe::catalog;
use serde_json::{Map, Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Checks ibkit's layouts, constants and encoded bytes against the C compiler's
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    task: Task,
    /// The target, such as s390x-unknown-linux-gnu; it needs a cross compiler and qemu-user
    #[arg(long, global = true, value_name = "TRIPLE", value_parser = Target::from_triple)]
    target: Option<Target>,
    /// Print one JSON value
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Task {
    /// Compare Rust with C, and fail on a mismatch
    Check {
        /// An include directory or a kernel's source tree, to read in place of the system's
        #[arg(long, value_name = "DIR")]
        headers: Vec<PathBuf>,
        /// Take the headers as newer than ibkit: report what they add, but do not fail on it
        #[arg(long)]
        allow_additions: bool,
        /// Also print the bytes that were compared, a field a line
        #[arg(long, conflicts_with = "json")]
        dump: bool,
    },
    /// Print the Rust side's layouts, by C name
    Layout {
        /// Print only these structs
        #[arg(value_name = "STRUCT")]
        names: Vec<String>,
    },
    /// List what changed between two trees of headers, and fail if any of it breaks the ABI
    Diff {
        /// The older include directory, or kernel source tree
        old: PathBuf,
        /// The newer one
        new: PathBuf,
        /// A header to compare, such as rdma/mlx5-abi.h [default: the kernel's that `check` reads]
        #[arg(long = "header", value_name = "NAME")]
        headers: Vec<String>,
    },
}

/// What a task has to say, in both forms.
struct Outcome {
    text: String,
    json: Value,
    passed: bool,
}

fn main() -> ExitCode {
    let Cli { task, target, json } = Cli::parse();
    let target = target.unwrap_or_default();
    let outcome = match task {
        Task::Check { headers, allow_additions, dump } => {
            tidily(|| check(&target, headers, allow_additions, dump))
        }
        Task::Layout { names } => layout(&target, &names),
        Task::Diff { old, new, headers } => tidily(|| diff(&target, &old, &new, &headers)),
    };
    let printed = outcome.and_then(|outcome| {
        let text = if json { format!("{:#}", outcome.json) } else { outcome.text };
        match writeln!(io::stdout(), "{text}") {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(outcome.passed),
        }
    });
    let passed = printed.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        false
    });
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn tidily(task: impl FnOnce() -> Result<Outcome>) -> Result<Outcome> {
    interrupt::with_scratch(task).map_err(compat_harness::Error::Scratch)?
}

fn check(
    target: &Target,
    headers: Vec<PathBuf>,
    allow_additions: bool,
    dump: bool,
) -> Result<Outcome> {
    let check = Check::new().target(target.clone()).allow_additions(allow_additions);
    let check = headers.into_iter().fold(check, Check::headers);
    let report = match foreign_probe(target)? {
        Some(probe) => check.run_program(&probe)?,
        None => check.run(catalog::all)?,
    };
    let dumps: String =
        report.dumps.iter().filter(|_| dump).map(|dump| format!("{dump}\n")).collect();
    let mut text = format!("{dumps}{report}");
    if !report.is_ok()
        && report.mismatches.iter().all(|finding| finding.detail.starts_with("only in C"))
    {
        text +=
            "\nThe headers only add things. If they are newer than ibkit, pass --allow-additions.";
    }
    let list = |findings: &[Finding]| findings.iter().map(finding).collect::<Value>();
    let json = json!({
        "target": report.target,
        "headers": report.headers.iter().map(|path| path.to_string_lossy()).collect::<Value>(),
        "structs": report.structs,
        "constants": report.constants,
        "encodings": report.encodings,
        "mismatches": list(&report.mismatches),
        "additions": list(&report.additions),
        "absent": list(&report.absent),
        "exempt": list(&report.exempt),
    });
    Ok(Outcome { text, json, passed: report.is_ok() })
}

fn layout(target: &Target, names: &[String]) -> Result<Outcome> {
    let mut layouts = match foreign_probe(target)? {
        Some(probe) => Probe::Program(&probe, target).layouts()?,
        None => Probe::Function(&catalog::all).layouts()?,
    };
    if let Some(name) = names.iter().find(|name| layouts.iter().all(|layout| layout.name != **name))
    {
        return Err(
            format!("no record mirrors a struct {name:?}; `layout` alone lists them all").into()
        );
    }
    layouts.retain(|layout| names.is_empty() || names.contains(&layout.name));

    let (mut lines, mut structs) = (Vec::new(), Map::new());
    for Layout { name, size, align, fields, .. } in layouts {
        lines.push(format!("{name}: {size} bytes, aligned to {align}"));
        lines.extend(
            fields.iter().map(|(name, offset, size)| format!("{offset:5} {size:4}  {name}")),
        );
        let field = |(name, offset, size)| (name, json!({ "offset": offset, "size": size }));
        let fields: Map<_, _> = fields.into_iter().map(field).collect();
        structs.insert(name, json!({ "size": size, "align": align, "fields": fields }));
    }
    Ok(Outcome { text: lines.join("\n"), json: structs.into(), passed: true })
}

fn diff(target: &Target, old: &Path, new: &Path, headers: &[String]) -> Result<Outcome> {
    let diff = if headers.is_empty() {
        let headers = Probe::Function(&catalog::kernel).headers()?;
        compat_harness::diff_available(old, new, &headers, target)?
    } else {
        compat_harness::diff(old, new, headers, target)?
    };
    let change = |(header, change): &(String, Finding)| {
        let mut change = finding(change);
        change["header"] = header.as_str().into();
        change
    };
    let json = json!({
        "headers": diff.headers,
        "breaking": diff.breaking.iter().map(change).collect::<Value>(),
        "compatible": diff.compatible.iter().map(change).collect::<Value>(),
    });
    Ok(Outcome { text: diff.to_string(), json, passed: diff.breaking.is_empty() })
}

fn finding(finding: &Finding) -> Value {
    json!({ "subject": finding.subject, "detail": finding.detail })
}

/// Builds the Rust side for a foreign target, from the checkout that this command was built in.
fn foreign_probe(target: &Target) -> Result<Option<PathBuf>> {
    if !target.is_foreign() {
        return Ok(None);
    }
    target.verify()?;
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    if !workspace.join("xtask").is_dir() {
        return Err(
            "--target builds ibkit for that target, so run this command from a checkout of ibkit"
                .into(),
        );
    }
    let output = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
        .args(["xtask", "probe", target.name(), target.compiler()])
        .current_dir(workspace)
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| format!("cannot start cargo: {error}"))?;
    if !output.status.success() {
        return Err(format!("cannot build the Rust side for {}", target.name()).into());
    }
    Ok(Some(String::from_utf8(output.stdout)?.trim_end().into()))
}
