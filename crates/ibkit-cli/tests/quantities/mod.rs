//! Holding `ibkit perf` to what perftest reports.

use anyhow::{Context, Result, ensure};
use ibkit_testing::perftest::rows;
use serde_json::Value;

/// Tests, and flags that mean the same to both programs.
pub(crate) const CASES: [(&str, &str); 12] = [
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

/// Fails unless our `report` has every quantity in perftest's `output`, for the same sizes and counts,
/// and its bandwidth stands to its message rate as perftest's does.
pub(crate) fn has_the_same_quantities(report: &str, output: &str) -> Result<()> {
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
            let rounding = 0.01 * f64::from(1 << 20) / 1e9 + expected / rate;
            ensure!((bandwidth - expected).abs() <= rounding, "{output}{report}");
        }
    }
    Ok(())
}
