//! perftest's results, read as `ibkit perf --json` names them.

use std::collections::BTreeMap;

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
