//! The tables for a terminal.

use crate::perf::options::Test;
use crate::perf::row::Row;
use crate::perf::size::Bytes;
use crate::perf::statistics::{Estimate, Verdict};

/// Of bandwidth.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    pub(super) name: &'static str,
    /// How many make a GB/s.
    pub(super) scale: f64,
}

impl Unit {
    pub(super) const GIGABYTES: Self = Self { name: "GB/s", scale: 1.0 };
    pub(super) const GIGABITS: Self = Self { name: "Gb/s", scale: 8.0 };
}

/// A heading, a width, and how to fill a cell.
type Column = (String, usize, fn(&Row, Unit) -> String);

pub(super) struct Columns(Vec<Column>, Unit);

impl Columns {
    /// Those of perftest for one `test`, or else a few that suit them all.
    pub(super) fn new(test: Option<Test>, unit: Unit) -> Self {
        let iters: Column = ("iters".into(), 11, |it, _| it.figures.iters.to_string());
        let median: Column = ("median".into(), 11, |it, _| time(it.figures.median_ns));
        let p99: Column = ("p99".into(), 11, |it, _| time(it.figures.p99_ns));
        let bandwidth: Column =
            (unit.name.into(), 10, |it, unit| format!("{:.3}", it.figures.gb_per_s * unit.scale));
        let rate: Column = ("msg/s".into(), 13, |it, _| format!("{:.0}", it.figures.msg_per_s));
        let mut columns = match test.map(Test::is_stream) {
            None => vec![median, p99, bandwidth, rate],
            Some(true) => vec![
                iters,
                ("depth".into(), 7, |it, _| it.queues.tx_depth.to_string()),
                (format!("peak {}", unit.name), 11, |it, unit| {
                    format!("{:.3}", it.figures.peak_gb_per_s * unit.scale)
                }),
                bandwidth,
                rate,
            ],
            Some(false) => vec![
                iters,
                ("min".into(), 11, |it, _| time(it.figures.min_ns)),
                median,
                ("mean".into(), 11, |it, _| time(it.figures.mean_ns)),
                ("stdev".into(), 11, |it, _| time(it.figures.stdev_ns)),
                p99,
                ("p99.9".into(), 11, |it, _| time(it.figures.p999_ns)),
                ("max".into(), 11, |it, _| time(it.figures.max_ns)),
            ],
        };
        if test == Some(Test::Transfer) {
            columns.insert(
                0,
                ("region".into(), 12, |it, _| Bytes(it.region.unwrap_or(0)).to_string()),
            );
        }
        Self(columns, unit)
    }

    pub(super) fn heading(&self) -> String {
        let cells = self.0.iter().map(|(heading, width, _)| format!("{heading:>width$}"));
        format!("{:<10}{:>10}{}  payload", "test", "size", String::from_iter(cells))
    }

    pub(super) fn line(&self, row: &Row) -> String {
        let cells = self.0.iter().map(|(_, width, cell)| format!("{:>width$}", cell(row, self.1)));
        let payload = if row.verified { "verified" } else { "WRONG" };
        format!("{:<10}{:>10}{}  {payload}", row.test, row.size, String::from_iter(cells))
    }
}

pub(super) fn time(ns: f64) -> String {
    match ns {
        ..1e2 => format!("{ns:.1} ns"),
        ..1e3 => format!("{ns:.0} ns"),
        ..1e6 => format!("{:.2} us", ns / 1e3),
        _ => format!("{:.2} ms", ns / 1e6),
    }
}

/// Nothing for a stream.
pub(super) fn histogram(row: &Row) -> String {
    let lines = String::from_iter(
        row.figures
            .histogram
            .iter()
            .map(|it| format!("{:>11}{:>12.5}{:>11}\n", time(it.ns), it.percentile, it.count)),
    );
    titled(&format!("{row}\n    at most  percentile      count"), lines)
}

/// Nothing unless the runs were repeated.
pub(super) fn repeats(rows: &[Row]) -> String {
    let interval = |Estimate { ns, low_ns, high_ns, .. }| {
        format!("{} ({} to {})", time(ns), time(low_ns), time(high_ns))
    };
    let line = |row: &Row| {
        let (Row { test, size, .. }, now) = (row, row.repeated?);
        let against = row.comparison.map_or(String::new(), |it| {
            let verdict = match it.verdict {
                Verdict::Faster => "faster",
                Verdict::Unchanged => "unchanged",
                Verdict::Noisy => "within the noise",
                Verdict::Slower => "SLOWER",
            };
            format!("{:>37}{:>+8.1}%  {verdict}", interval(it.baseline), (it.ratio - 1.0) * 100.0)
        });
        Some(format!("{test:<10}{size:>10}{:>9}{:>37}{against}\n", now.repeats, interval(now)))
    };
    let mut heading =
        format!("test{:>16}{:>9}{:>37}", "size", "repeats", "a message (95% interval)");
    if rows.iter().any(|row| row.comparison.is_some()) {
        heading += &format!("{:>37}{:>9}", "baseline", "change");
    }
    titled(&heading, rows.iter().filter_map(line).collect())
}

fn titled(title: &str, lines: String) -> String {
    if lines.is_empty() { lines } else { format!("{title}\n{lines}") }
}
