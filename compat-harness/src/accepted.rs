//! The differences that a user has accepted, each for a written reason.

use std::fmt;
use std::fs;
use std::path::Path;

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::rules::matches;

/// A list of differences that are no failure.
///
/// In a file, such as a baseline, it is TOML. In a `subject`, `*` stands for any text and `|`
/// separates alternatives. With a `detail`, a subject that later differs in another way fails again.
///
/// ```toml
/// [[accepted]]
/// subject = "sizeof(widget)"
/// detail = "16 in OLD, 8 in NEW"
/// reason = "no released driver has read the last 8 bytes"
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
#[must_use]
pub struct Accepted(Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    subject: String,
    detail: Option<String>,
    reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
struct Reason(String);

/// What became of an [`Accepted`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Acceptance {
    /// The differences that would have failed, each with its reason.
    pub findings: Vec<(Finding, String)>,
    /// The subjects of the entries that accepted nothing.
    pub unused: Vec<String>,
}

impl Accepted {
    /// Reads the `[[accepted]]` tables of a TOML file.
    ///
    /// # Errors
    ///
    /// [`Error::Unusable`] if the file cannot be read, or has no such tables or a wrong one.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        #[derive(Deserialize)]
        struct File {
            accepted: Accepted,
        }
        let path = path.as_ref();
        let text = fs::read_to_string(path).map_err(|cause| Error::unusable(path, cause))?;
        let file = toml_edit::de::from_str::<File>(&text);
        Ok(file.map_err(|cause| Error::unusable(path, cause))?.accepted)
    }

    /// Accepts any difference in `subjects`.
    pub fn and(mut self, subjects: &str, reason: &str) -> Self {
        self.0.push(Entry {
            subject: subjects.into(),
            detail: None,
            reason: Reason(reason.into()),
        });
        self
    }

    /// Takes out of `failures` those that it accepts.
    pub(crate) fn apply<T>(
        &self,
        failures: &mut Vec<T>,
        finding: impl Fn(&T) -> &Finding,
    ) -> Acceptance {
        let (mut findings, mut is_used) = (Vec::new(), vec![false; self.0.len()]);
        failures.retain(|failure| {
            let finding = finding(failure);
            let Some(index) = self.0.iter().position(|entry| entry.accepts(finding)) else {
                return true;
            };
            is_used[index] = true;
            findings.push((finding.clone(), self.0[index].reason.0.clone()));
            false
        });
        let unused = self.0.iter().zip(is_used).filter(|(_, is_used)| !is_used);
        Acceptance { findings, unused: unused.map(|(entry, _)| entry.subject.clone()).collect() }
    }
}

impl Entry {
    fn accepts(&self, finding: &Finding) -> bool {
        self.subject.split('|').any(|pattern| matches(pattern.trim(), &finding.subject))
            && self.detail.as_ref().is_none_or(|detail| detail.trim() == finding.detail)
    }
}

impl TryFrom<String> for Reason {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let reason = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if reason.is_empty() {
            Err("an accepted difference needs a reason")
        } else {
            Ok(Self(reason))
        }
    }
}

impl fmt::Display for Acceptance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings
            .iter()
            .try_for_each(|(it, reason)| writeln!(f, "accepted  {it}; {reason}"))?;
        self.unused
            .iter()
            .try_for_each(|it| writeln!(f, "unused    {it}: accepted, but no failure"))
    }
}
