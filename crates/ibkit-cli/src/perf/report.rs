//! The table, the JSON and the progress line.

use std::fmt::{self, Display};
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use ibkit::Device;
use serde::Serialize;

use super::meter::Figures;
use super::plan::{Run, Size, Test};

const HEADING: &str = "test            size     median        p99      GB/s        msg/s  payload";

#[derive(Serialize)]
pub(super) struct Row {
    test: Test,
    size: Size,
    #[serde(flatten)]
    figures: Figures,
    verified: bool,
}

impl Row {
    pub(super) fn new(Run { test, size, .. }: Run, figures: Figures, verified: bool) -> Self {
        Self { test, size, figures, verified }
    }
}

impl Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { test, size, figures, verified } = self;
        let [median, p99] = [figures.median_ns, figures.p99_ns].map(time);
        write!(f, "{test:<10}{size:>10}{median:>11}{p99:>11}")?;
        write!(f, "{:>10.3}{:>13.0}", figures.gb_per_s, figures.msg_per_s)?;
        f.write_str(if *verified { "  verified" } else { "  WRONG" })
    }
}

fn time(ns: f64) -> String {
    match ns {
        ..1e3 => format!("{ns:.0} ns"),
        ..1e6 => format!("{:.2} us", ns / 1e3),
        _ => format!("{:.2} ms", ns / 1e6),
    }
}

/// Prints a table row by row, or JSON at the end.
#[derive(Serialize)]
pub(super) struct Report {
    device: String,
    provider: &'static str,
    results: Vec<Row>,
    #[serde(skip)]
    json: bool,
}

impl Report {
    pub(super) fn begin(device: &Device, json: bool) -> Result<Self> {
        let (device, provider) = (device.name().to_owned(), device.provider());
        if !json {
            writeln!(io::stdout(), "{device} (provider {provider})")?;
        }
        Ok(Self { device, provider, results: Vec::new(), json })
    }

    pub(super) fn add(&mut self, row: Row) -> Result<()> {
        if !self.json {
            if self.results.is_empty() {
                writeln!(io::stdout(), "\n{HEADING}")?;
            }
            writeln!(io::stdout(), "{row}")?;
        }
        self.results.push(row);
        Ok(())
    }

    pub(super) fn end(self) -> Result<ExitCode> {
        if self.json {
            crate::output::print_json(&self)?;
        }
        let wrong = self.results.iter().filter(|row| !row.verified).count();
        ensure!(wrong == 0, "the payload was wrong in {wrong} of {} runs", self.results.len());
        Ok(ExitCode::SUCCESS)
    }
}

/// A line on the terminal that names the current run, and is erased when this is dropped.
pub(super) struct Progress;

impl Progress {
    /// Shows nothing unless standard error is a terminal.
    pub(super) fn show(index: usize, count: usize, run: Run) -> Option<Self> {
        io::stderr().is_terminal().then(|| {
            let _ = write!(io::stderr(), "[{}/{count}] {run}", index + 1);
            Self
        })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let _ = write!(io::stderr(), "\r\x1b[K");
    }
}
