//! The tasks that compare headers with their earlier versions.

use compat_harness::{Accepted, Baseline, Diff, Error, Finding, Target};
use serde_json::{Value, json};

use crate::Result;
use crate::options;
use crate::outcome::{self, Outcome};

const DEFAULT: &str = "rdma";

/// What the command line says of the target.
pub(crate) struct Choice {
    pub target: Option<Target>,
    pub defines: Vec<String>,
}

impl Choice {
    pub(crate) fn target(self) -> Target {
        self.defines.into_iter().fold(self.target.unwrap_or_default(), Target::define)
    }
}

pub(crate) fn diff(options: options::Diff, target: &Target) -> Result<Outcome> {
    let accepted = options.accept.map(Accepted::read).transpose()?.unwrap_or_default();
    let mut headers = options.selection.headers;
    headers.extend(headers.is_empty().then(|| DEFAULT.into()));
    let diff = compat_harness::diff(&options.old, &options.new, &headers, target)?;
    Ok(changes(diff.accept(&accepted)))
}

pub(crate) fn snapshot(options: options::Snapshot, mut choice: Choice) -> Result<Outcome> {
    let (options::Baseline { file, tree }, mut headers) =
        (options.baseline, options.selection.headers);
    if file.metadata().is_ok_and(|it| it.len() > 0) {
        let earlier = Baseline::read(&file)?;
        let target = earlier.target();
        if choice.defines.is_empty() {
            choice.defines = target.defines().into();
        }
        choice.target.get_or_insert(Target::from_triple(&target.triple())?);
        if headers.is_empty() {
            headers = earlier.selection().into();
        }
    }
    headers.extend(headers.is_empty().then(|| DEFAULT.into()));
    let baseline = Baseline::take(&tree, &headers, &choice.target())?;
    baseline.write(&file)?;
    let parts: Vec<_> = baseline.headers().map(String::from).collect();
    let json = json!({
        "target": baseline.target().triple(),
        "headers": parts,
        "structs": baseline.structs(),
        "constants": baseline.constants(),
    });
    Ok(Outcome {
        text: format!("wrote {} for {baseline}", file.display()),
        json,
        parts,
        ..Outcome::default()
    })
}

pub(crate) fn verify(options: options::Verify, choice: Choice) -> Result<Outcome> {
    let options::Baseline { file, tree } = options.baseline;
    let baseline = Baseline::read(file)?;
    let own = baseline.target();
    if let Some(asked) = choice.target.map(|it| it.triple()).filter(|it| *it != own.triple()) {
        return Err(Error::OtherTarget { baseline: own.triple(), asked }.into());
    }
    if !choice.defines.is_empty() && choice.defines != own.defines() {
        return Err(
            "the baseline was taken with other macros; leave out -D, and it gives them".into()
        );
    }
    let diff = baseline.verify(&tree)?;
    let stale = if options.strict { diff.compatible.clone() } else { Vec::new() };
    let mut outcome = changes(diff);
    if !stale.is_empty() {
        outcome.text += "\nThe baseline is out of date; `compat-harness snapshot` renews it.";
    }
    outcome.failures.extend(stale);
    Ok(outcome)
}

fn changes(diff: Diff) -> Outcome {
    let change = |(header, change): &(String, Finding)| {
        let mut change = outcome::finding(change);
        change["header"] = header.as_str().into();
        change
    };
    let json = json!({
        "headers": diff.headers,
        "structs": diff.structs,
        "constants": diff.constants,
        "breaking": diff.breaking.iter().map(change).collect::<Value>(),
        "compatible": diff.compatible.iter().map(change).collect::<Value>(),
        "accepted": outcome::accepted(&diff.accepted),
        "unused": diff.accepted.unused,
    });
    let text = diff.to_string();
    Outcome { text, json, parts: diff.headers, failures: diff.breaking, accepted: diff.accepted }
}
