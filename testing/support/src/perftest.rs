//! perftest's results, read as `ibkit perf --json` names them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const MIB: f64 = (1 << 20) as f64;

/// Each of perftest's headings, our name for it, and one of its units in ours.
const COLUMNS: [(&str, &str, f64); 15] = [
    ("#bytes", "size", 1.0),
    ("#iterations", "iters", 1.0),
    // Before it was called MiB, it was the same.
    ("BW peak[MB/sec]", "peak_gb_per_s", MIB / 1e9),
    ("BW average[MB/sec]", "gb_per_s", MIB / 1e9),
    ("BW peak[MiB/sec]", "peak_gb_per_s", MIB / 1e9),
    ("BW average[MiB/sec]", "gb_per_s", MIB / 1e9),
    ("BW average[Gb/sec]", "gbit_per_s", 1.0),
    ("MsgRate[Mpps]", "msg_per_s", 1e6),
    ("t_min[usec]", "min_ns", 1e3),
    ("t_max[usec]", "max_ns", 1e3),
    ("t_typical[usec]", "median_ns", 1e3),
    ("t_avg[usec]", "mean_ns", 1e3),
    ("t_stdev[usec]", "stdev_ns", 1e3),
    ("99% percentile[usec]", "p99_ns", 1e3),
    ("99.9% percentile[usec]", "p999_ns", 1e3),
];

/// Tests, and flags that mean the same to both programs.
pub const CASES: [(&str, &str); 12] = [
    ("write_bw", "-s 4096 -n 40 -t 2 -Q 1 -q 2 -b"),
    ("send_bw", "-s 1024 -n 100 -t 4 -Q 2 -c UD"),
    ("send_lat", "-s 2048 -n 60"),
    ("read_bw", "-s 4096 -n 64 -t 4 -l 2 -Q 2 -m 256"),
    ("send_bw", "-s 2048 -n 100 -t 4 -Q 2 -q 2 --use-srq"),
    ("send_bw", "-s 2048 -n 100 -t 4 -Q 2 -b -e"),
    ("write_bw", "-s 2048 -n 100 -t 4 -Q 2 -c UC --tclass 8"),
    ("write_bw", "-s 32 -n 1000 -t 4 -Q 2 -I 32"),
    ("atomic_bw", "-n 1000 -t 4 -Q 2 -A CMP_AND_SWAP"),
    ("write_lat", "-s 2048 -n 60"),
    ("read_lat", "-s 2048 -n 100"),
    ("send_lat", "-a -n 5 -c UD"),
];

/// The rows of a client's output. A column that we lack is named `unknown`.
pub fn rows(output: &str) -> Vec<BTreeMap<&'static str, f64>> {
    let mut lines = output.lines().skip_while(|line| !line.contains("#bytes"));
    let heading = lines.next().unwrap_or_default();
    let mut columns = Vec::from_iter(COLUMNS.iter().filter(|it| heading.contains(it.0)));
    columns.sort_by_key(|it| heading.find(it.0));
    let row = |line: &str| {
        let numbers = line.split_whitespace().map(|cell| cell.parse().ok());
        let numbers = numbers.collect::<Option<Vec<f64>>>().filter(|it| !it.is_empty())?;
        let named = numbers.iter().enumerate().map(|(index, number)| match columns.get(index) {
            Some((_, name, unit)) if numbers.len() == columns.len() => (*name, number * unit),
            _ => ("unknown", *number),
        });
        Some(named.collect())
    };
    lines.filter_map(row).collect()
}

/// Fails unless our `report` has every quantity in perftest's `output`, for the same sizes and counts,
/// and its bandwidth stands to its message rate as perftest's does.
pub fn has_the_same_quantities(report: &str, output: &str) -> Result<()> {
    let (json, theirs) = (serde_json::from_str::<Value>(report)?, rows(output));
    let ours = json["results"].as_array().context("no results")?;
    ensure!(ours.len() == theirs.len() && !ours.is_empty(), "{output}{report}");
    for (ours, theirs) in ours.iter().zip(&theirs) {
        let figure = |name: &str| ours[name].as_f64().with_context(|| format!("{name}: {output}"));
        ensure!(ours["verified"] == true, "{report}");
        for (&name, &value) in theirs {
            let is_exact = ["size", "iters"].contains(&name);
            let ours = figure(name)?;
            ensure!(if is_exact { ours == value } else { ours > 0.0 }, "{name}: {output}{report}");
        }
        if let (Some(bandwidth), Some(rate)) = (theirs.get("gb_per_s"), theirs.get("msg_per_s")) {
            let expected = rate * figure("gb_per_s")? / figure("msg_per_s")?;
            // It prints hundredths of a MiB, and whole messages.
            let rounding = 0.01 * MIB / 1e9 + expected / rate;
            ensure!((bandwidth - expected).abs() <= rounding, "{output}{report}");
        }
    }
    Ok(())
}
