//! Printing results.

use std::fmt::Debug;
use std::io::{self, Write};

use anyhow::Result;

/// Whether the output's reader has stopped listening, as `head` does, which needs no explanation.
pub(crate) fn is_output_closed(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
}

pub(crate) fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(value)?;
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Prints each record under a heading, a field a line.
pub(crate) fn print_records(kind: &str, records: &[impl Debug]) -> Result<()> {
    let mut out = io::stdout().lock();
    for (number, record) in (1..).zip(records) {
        write!(out, "\n{kind} {number}")?;
        // The debug form has the fields in order, and the constants by name.
        for line in format!("{record:#?}").lines().skip(1).filter(|line| *line != "}") {
            let line = line.trim_end_matches(',');
            match line.trim_start().split_once(": ") {
                Some((field, value)) => write!(out, "\n  {field:<26}{}", bare(value))?,
                None => write!(out, " {}", line.trim_start())?,
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

/// `Lid(4)` without the name of its type. Quoted text is left alone.
fn bare(value: &str) -> &str {
    let inner = value.strip_suffix(')').and_then(|it| it.split_once('('));
    inner.map_or(value, |(_, inner)| inner)
}
