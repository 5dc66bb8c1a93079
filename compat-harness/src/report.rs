//! The outcome of a check.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use crate::finding::{Finding, count, mismatches};

/// Rust's bytes for a record or an encoding, annotated a field a line. It suits a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dump {
    /// The header that it is listed under.
    pub header: String,
    /// The name of the C struct, or of the encoding.
    pub name: String,
    /// The lines: offset, bytes, field and value.
    pub text: String,
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.name, self.text)
    }
}

/// How much of a header Rust has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// The header, as `#include` names it.
    pub header: String,
    /// How many of its structs and unions were compared, and how many it declares.
    pub structs: (usize, usize),
    /// The same for its integer constants.
    pub constants: (usize, usize),
}

/// The outcome of a check. `Display` gives it as the command prints it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "a report may hold mismatches"]
#[non_exhaustive]
pub struct Report {
    /// The name of the target.
    pub target: String,
    /// Where each installed header was found.
    pub headers: Vec<PathBuf>,
    /// How much Rust has of each of those headers.
    pub coverage: Vec<Coverage>,
    /// The number of layouts compared.
    pub structs: usize,
    /// The number of constants compared.
    pub constants: usize,
    /// The number of records and encodings whose bytes were compared.
    pub encodings: usize,
    /// The failures.
    pub mismatches: Vec<Finding>,
    /// What newer headers add, and Rust lacks.
    pub additions: Vec<Finding>,
    /// The optional items that these headers lack, each with its reason.
    pub absent: Vec<Finding>,
    /// The differences that are exempt, each with its reason.
    pub exempt: Vec<Finding>,
    /// The bytes that were compared.
    pub dumps: Vec<Dump>,
}

impl Report {
    /// Whether there is no mismatch.
    pub fn is_ok(&self) -> bool {
        self.mismatches.is_empty()
    }

    fn summary(&self) -> String {
        let Self { target, structs, constants, encodings, .. } = self;
        let verdict = mismatches(&self.mismatches);
        format!(
            "{target}: {structs} structs, {constants} constants, {encodings} encodings: {verdict}"
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (path, Coverage { structs, constants, .. }) in self.headers.iter().zip(&self.coverage) {
            let structs = format_args!("{} of {}", structs.0, count(structs.1, "struct"));
            let constants = format_args!("{} of {}", constants.0, count(constants.1, "constant"));
            writeln!(f, "header    {}: {structs}, {constants}", path.display())?;
        }
        for (label, findings) in [("exempt", &self.exempt), ("absent", &self.absent)] {
            let mut by_reason = BTreeMap::<_, Vec<_>>::new();
            for Finding { subject, detail, .. } in findings {
                by_reason.entry(detail).or_default().push(subject);
            }
            for (reason, subjects) in by_reason {
                let more = if subjects.len() > 1 {
                    format!(" and {} more", subjects.len() - 1)
                } else {
                    String::new()
                };
                writeln!(f, "{label}    {}{more}: {reason}", subjects[0])?;
            }
        }
        self.additions.iter().try_for_each(|finding| writeln!(f, "addition  {finding}"))?;
        self.mismatches.iter().try_for_each(|finding| writeln!(f, "MISMATCH  {finding}"))?;
        f.write_str(&self.summary())
    }
}
