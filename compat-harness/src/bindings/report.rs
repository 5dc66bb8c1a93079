//! The outcome of comparing a crate's bindings.

use std::fmt;
use std::path::PathBuf;

use crate::accepted::Acceptance;
use crate::finding::{Finding, count, mismatches};

/// How many of the items that only Rust has are printed by name.
const SHOWN: usize = 5;

/// The outcome of [`Bindings::run`](crate::Bindings::run). `Display` gives it as the command
/// prints it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "a report may hold mismatches"]
#[non_exhaustive]
pub struct BindingsReport {
    /// The crate's name and version.
    pub package: String,
    /// The name of the target.
    pub target: String,
    /// Where each header was found.
    pub headers: Vec<PathBuf>,
    /// The number of structs and unions compared.
    pub structs: usize,
    /// The number of constants compared.
    pub constants: usize,
    /// The number of typedefs and enums compared.
    pub typedefs: usize,
    /// The number of functions and variables compared.
    pub functions: usize,
    /// The failures.
    pub mismatches: Vec<Finding>,
    /// What the headers have and Rust lacks.
    pub missing: Vec<Finding>,
    /// What Rust has and the headers lack, and what could not be compared.
    pub unmatched: Vec<Finding>,
    /// What the two declare differently, with no byte that differs.
    pub notes: Vec<Finding>,
    /// The mismatches that were accepted.
    pub accepted: Acceptance,
}

impl BindingsReport {
    /// Whether there is no mismatch, but for those that were accepted.
    pub fn is_ok(&self) -> bool {
        self.mismatches.is_empty()
    }

    fn summary(&self) -> String {
        let counts = [
            count(self.structs, "struct"),
            count(self.constants, "constant"),
            count(self.typedefs, "typedef"),
            count(self.functions, "function"),
        ];
        let verdict = mismatches(&self.mismatches);
        let Self { package, target, missing, .. } = self;
        format!(
            "{package} on {target}: {}: {} missing, {verdict}",
            counts.join(", "),
            missing.len()
        )
    }
}

impl fmt::Display for BindingsReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.headers.iter().try_for_each(|path| writeln!(f, "header    {}", path.display()))?;
        let (only_rust, skipped): (Vec<_>, Vec<_>) =
            self.unmatched.iter().partition(|it| it.detail.starts_with("only in"));
        if !only_rust.is_empty() {
            let names: Vec<_> = only_rust.iter().take(SHOWN).map(|it| &*it.subject).collect();
            let more = only_rust.len() - names.len();
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            writeln!(f, "unmatched {}{more}: only in Rust", names.join(", "))?;
        }
        skipped.iter().try_for_each(|finding| writeln!(f, "unmatched {finding}"))?;
        self.missing.iter().try_for_each(|finding| writeln!(f, "missing   {finding}"))?;
        self.notes.iter().try_for_each(|finding| writeln!(f, "note      {finding}"))?;
        self.accepted.fmt(f)?;
        self.mismatches.iter().try_for_each(|finding| writeln!(f, "MISMATCH  {finding}"))?;
        f.write_str(&self.summary())
    }
}
