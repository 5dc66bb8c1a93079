//! One thing that a comparison found.

use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;

/// Something to know about one struct, field or constant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Finding {
    /// What it is about, as in `ib_uverbs_wc.slid`, `sizeof(ib_uverbs_wc)` or `IBV_QPT_RC`.
    pub subject: String,
    /// What each side has.
    pub detail: String,
    /// Where C declares the item, if it does. Of two trees, this is in the newer.
    pub location: Option<Location>,
}

/// A line of a header.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Location {
    /// The file, with links resolved.
    pub file: PathBuf,
    /// The line, from 1.
    pub line: usize,
}

impl Finding {
    pub(crate) fn new(subject: &str, detail: String) -> Self {
        Self { subject: subject.into(), detail, location: None }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.subject, self.detail)
    }
}

/// A filter that passes each finding once. A struct that others contain is met in each of them.
pub(crate) fn once() -> impl FnMut(&Finding) -> bool {
    let mut seen = HashSet::new();
    move |finding| seen.insert(finding.to_string())
}

/// `count` of a thing, as in "1 struct" and "2 structs".
pub(crate) fn count(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// How many there are, in words.
pub(crate) fn mismatches(findings: &[Finding]) -> String {
    match findings.len() {
        0 => "no mismatch".into(),
        1 => "1 mismatch".into(),
        count => format!("{count} mismatches"),
    }
}
