//! The tasks about ibkit's own records.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use compat_harness::{Check, Coverage, Layout, Probe, Target};
use compat_probe::catalog;
use serde_json::{Map, Value, json};

use crate::outcome::{Outcome, findings, paths};
use crate::{Result, options};

pub(crate) fn check(options: options::Check, target: &Target) -> Result<Outcome> {
    let options::Check { headers, allow_additions, dump } = options;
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
    let coverage = |it: &Coverage| {
        json!({
            "header": it.header,
            "structs": it.structs,
            "constants": it.constants,
        })
    };
    let json = json!({
        "target": report.target,
        "headers": paths(&report.headers),
        "coverage": report.coverage.iter().map(coverage).collect::<Value>(),
        "structs": report.structs,
        "constants": report.constants,
        "encodings": report.encodings,
        "mismatches": findings(&report.mismatches),
        "additions": findings(&report.additions),
        "absent": findings(&report.absent),
        "exempt": findings(&report.exempt),
    });
    Ok(Outcome::whole(&report.target, &report.mismatches, text, json))
}

pub(crate) fn layout(target: &Target, names: &[String]) -> Result<Outcome> {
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
    Ok(Outcome { text: lines.join("\n"), json: structs.into(), ..Outcome::default() })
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
