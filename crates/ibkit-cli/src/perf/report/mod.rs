//! What a session prints and writes.

mod csv;
pub(super) mod files;
mod plot;
mod table;
mod warnings;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use self::table::{Columns, Unit};
use super::host::Host;
use super::options::{Options, Test};
use super::row::Row;

#[derive(Debug, clap::Args)]
#[group(id = "report")]
#[command(next_help_heading = "The report")]
pub(super) struct Args {
    /// Show bandwidth in Gb/s, not in GB/s
    #[arg(long, alias = "report_gbits")]
    gbits: bool,
    /// Print each latency's whole distribution
    #[arg(short = 'H', long, alias = "report-histogram")]
    histogram: bool,
    /// Write a row for each result to FILE
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Draw latency and bandwidth by size, or the distribution of latency, in an SVG FILE
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

impl Args {
    fn unit(&self) -> Unit {
        if self.gbits { Unit::GIGABITS } else { Unit::GIGABYTES }
    }

    pub(super) fn check_files(&self) -> Result<()> {
        self.csv.iter().chain(&self.plot).try_for_each(|path| files::check_writable(path))
    }
}

/// Prints a table row by row, or JSON at the end.
#[derive(Serialize)]
pub(super) struct Report<'a> {
    device: &'a str,
    provider: &'a str,
    host: &'a Host,
    peer: &'a Host,
    options: Options,
    pub(super) results: Vec<Row>,
    pub(super) warnings: Vec<String>,
    #[serde(skip)]
    args: &'a Args,
    #[serde(skip)]
    test: Option<Test>,
    /// There is no table under `--json`.
    #[serde(skip)]
    columns: Option<Columns>,
}

impl<'a> Report<'a> {
    /// A report of one `test` has more columns.
    pub(super) fn begin(
        (args, json): (&'a Args, bool),
        [host, peer]: [&'a Host; 2],
        options: Options,
        test: Option<Test>,
    ) -> Result<Self> {
        let report = Self {
            device: &host.adapter.device,
            provider: &host.adapter.provider,
            host,
            peer,
            options,
            results: Vec::new(),
            warnings: Vec::new(),
            args,
            test,
            columns: (!json).then(|| Columns::new(test, args.unit())),
        };
        if let Some(columns) = &report.columns {
            writeln!(io::stdout(), "{}\n\n{}", report.preamble().join("\n"), columns.heading())?;
        }
        Ok(report)
    }

    /// The lines that say what was measured where.
    fn preamble(&self) -> Vec<String> {
        let describe = |Host { machine, adapter, rails, pinned, .. }: &Host| {
            let pinned = (!pinned.0.is_empty()).then(|| format!(", pinned to {pinned}"));
            let others =
                rails.get(1..).filter(|it| self.test == Some(Test::Transfer) && !it.is_empty());
            let others = others.map(|names| format!(", with {}", names.join(", ")));
            [
                format!("{machine}{}", pinned.unwrap_or_default()),
                format!("{adapter}{}", others.unwrap_or_default()),
            ]
        };
        let (own, peers) = (describe(self.host), describe(self.peer));
        let mut lines = vec![format!("{} (provider {})", self.device, self.provider)];
        for (what, (own, peers)) in ["machine", "adapter"].iter().zip(own.iter().zip(peers)) {
            lines.push(format!("{what}: {own}"));
            lines.extend((*own != peers).then(|| format!("   peer: {peers}")));
        }
        lines.push(format!("options: {}", self.options.words().join(" ")));
        lines
    }

    pub(super) fn add(&mut self, row: Row) -> Result<()> {
        if let Some(columns) = &self.columns {
            writeln!(io::stdout(), "{}", columns.line(&row))?;
        }
        self.results.push(row);
        Ok(())
    }

    /// Prints and writes the rest, and then fails if a payload was wrong.
    pub(super) fn end(&mut self) -> Result<()> {
        self.warnings.extend(warnings::of(self));
        if self.columns.is_some() {
            let histograms = self.results.iter().filter(|_| self.args.histogram);
            let warnings = self.warnings.iter().map(|it| format!("warning: {it}\n")).collect();
            let parts = histograms.map(table::histogram);
            let parts = parts.chain([table::repeats(&self.results), warnings]);
            parts.filter(|it| !it.is_empty()).try_for_each(|it| write!(io::stdout(), "\n{it}"))?;
        } else {
            crate::output::print_json(self)?;
        }
        if let Some(path) = &self.args.csv {
            files::write(path, csv::render(self)?)?;
        }
        if let Some(path) = &self.args.plot {
            files::write(path, plot::render(self)?)?;
        }
        let wrong = self.results.iter().filter(|row| !row.verified).count();
        ensure!(wrong == 0, "the payload was wrong in {wrong} of {} runs", self.results.len());
        Ok(())
    }
}
