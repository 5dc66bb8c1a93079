//! A baseline as TOML.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml_edit::{Array, DocumentMut, Table, value};

use super::{Baseline, lines};
use crate::accepted::Accepted;
use crate::snapshot::{Snapshot, selectors};
use crate::target::Target;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The version of the format.
const FORMAT: i64 = 1;

const PREFACE: &str = "\
# An ABI baseline: `compat-harness verify` compares headers with it.
# To accept a break, add an [[accepted]] table with its `subject` and a `reason`.
# `compat-harness snapshot` keeps those tables, and rewrites the rest.
";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "format")]
    _format: i64,
    target: String,
    pointer_size: u8,
    #[serde(default)]
    defines: Vec<String>,
    select: Vec<String>,
    #[serde(default)]
    accepted: Accepted,
    /// Each header's lines.
    headers: BTreeMap<String, String>,
}

/// The document in `text`, if it is a baseline that this release reads.
fn document(text: &str) -> Result<DocumentMut> {
    let document: DocumentMut = text.parse()?;
    match document.get("format").and_then(|it| it.as_integer()) {
        Some(FORMAT) => Ok(document),
        Some(format) if format > FORMAT => {
            Err(format!("its format is {format}, and this release reads {FORMAT}; upgrade").into())
        }
        _ => Err("it is no baseline, since it does not start with `format = 1`".into()),
    }
}

pub(super) fn parse(text: &str) -> Result<Baseline> {
    document(text)?;
    let File { target, pointer_size, defines, select, accepted, headers, .. } =
        toml_edit::de::from_str(text)?;
    let target = defines.into_iter().fold(Target::from_triple(&target)?, Target::define);
    let (pointer_size, mut snapshot) = (pointer_size.into(), Snapshot::default());
    for (name, text) in headers {
        let interface = lines::parse(&text, pointer_size)
            .map_err(|line| format!("the item `{line}` of {name} is damaged"))?;
        snapshot.headers.insert(name, interface);
    }
    if snapshot.items().next().is_none() {
        return Err("it declares nothing".into());
    }
    Ok(Baseline { target, selectors: selectors(&select)?, pointer_size, accepted, snapshot })
}

/// The text of `baseline`, with what its user added to the `earlier` text of the file.
pub(super) fn print(baseline: &Baseline, earlier: &str) -> Result<String> {
    let is_fresh = earlier.trim().is_empty();
    let mut document = if is_fresh { DocumentMut::new() } else { document(earlier)? };
    document["format"] = value(FORMAT);
    document["target"] = value(baseline.target.triple());
    document["pointer_size"] = value(baseline.pointer_size as i64);
    document["defines"] = value(Array::from_iter(baseline.target.defines()));
    document["select"] = value(Array::from_iter(&baseline.selectors));
    if !document.contains_table("headers") {
        document["headers"] = Table::new().into();
    }
    let headers = document["headers"].as_table_mut().ok_or("`headers` is no table")?;
    headers.clear();
    for (name, interface) in &baseline.snapshot.headers {
        headers[name] = value(lines::print(interface));
    }
    let text = format!("{}{document}", if is_fresh { PREFACE } else { "" });
    parse(&text).map(|_| text)
}
