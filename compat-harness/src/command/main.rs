//! The `compat-harness` command.

mod headers;
mod interrupt;
mod options;
mod outcome;
mod records;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use compat_harness::{Accepted, Bindings, Target};
use serde_json::json;

use self::headers::Choice;
use self::options::{Cli, Output, Task};
use self::outcome::{Outcome, findings, paths};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let Cli { task, target, defines, output } = Cli::parse();
    let choice = Choice { target, defines };
    let outcome = match task {
        Task::Bindings(options) => tidily(|| bindings(options, choice.target())),
        Task::Diff(options) => tidily(|| headers::diff(options, &choice.target())),
        Task::Snapshot(options) => tidily(|| headers::snapshot(options, choice)),
        Task::Verify(options) => tidily(|| headers::verify(options, choice)),
        Task::Check(options) => tidily(|| records::check(options, &choice.target())),
        Task::Layout { names } => records::layout(&choice.target(), &names),
    };
    let outcome = outcome.map_err(|error| error.to_string());
    let printed = print(outcome.as_ref().map_err(String::as_str), &output);
    for error in outcome.as_ref().err().into_iter().chain(printed.as_ref().err()) {
        eprintln!("error: {error}");
    }
    let passed = printed.is_ok() && outcome.is_ok_and(|it| it.failures.is_empty());
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn tidily(task: impl FnOnce() -> Result<Outcome>) -> Result<Outcome> {
    interrupt::with_scratch(task).map_err(compat_harness::Error::Scratch)?
}

/// Gives the outcome, or the error, in each form that was asked for.
fn print(
    outcome: std::result::Result<&Outcome, &str>,
    output: &Output,
) -> std::result::Result<(), String> {
    let mut text = match outcome {
        Ok(outcome) if output.json => format!("{:#}\n", outcome.json),
        Ok(outcome) => format!("{}\n", outcome.text),
        Err(_) => String::new(),
    };
    if output.github {
        text += &outcome::annotations(outcome);
    }
    let printed = match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.to_string()),
        _ => Ok(()),
    };
    if let Some(path) = &output.junit {
        outcome::write_junit(path, "compat-harness", outcome)
            .map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
    }
    printed
}

fn bindings(options: options::Bindings, target: Target) -> Result<Outcome> {
    let features = options.features.iter().flat_map(|it| it.split([',', ' ']));
    let bindings = Bindings::new(options.dir)
        .features(features.filter(|it| !it.is_empty()))
        .default_features(!options.no_default_features)
        .accept(options.accept.map(Accepted::read).transpose()?.unwrap_or_default())
        .strict(options.strict)
        .target(target);
    let bindings = options.headers.into_iter().fold(bindings, Bindings::header);
    let report = options.trees.into_iter().fold(bindings, Bindings::headers).run()?;
    let json = json!({
        "crate": report.package,
        "target": report.target,
        "headers": paths(&report.headers),
        "structs": report.structs,
        "constants": report.constants,
        "typedefs": report.typedefs,
        "functions": report.functions,
        "mismatches": findings(&report.mismatches),
        "missing": findings(&report.missing),
        "unmatched": findings(&report.unmatched),
        "notes": findings(&report.notes),
        "accepted": outcome::accepted(&report.accepted),
        "unused": report.accepted.unused,
    });
    let part = format!("{} on {}", report.package, report.target);
    let outcome = Outcome::whole(&part, &report.mismatches, report.to_string(), json);
    Ok(Outcome { accepted: report.accepted, ..outcome })
}
