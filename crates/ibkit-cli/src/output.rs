//! Printing results.

use std::fmt::{self, Display};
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

/// Rows under a header, in columns as wide as their widest cells.
pub(crate) struct Table(Vec<Vec<String>>);

impl Table {
    pub(crate) fn new<const N: usize>(
        header: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) -> Self {
        Self([header.map(String::from)].into_iter().chain(rows).map(Vec::from).collect())
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widest = |column: usize| self.0.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..self.0[0].len()).filter_map(widest).collect();
        for row in &self.0 {
            let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
            writeln!(f, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}
