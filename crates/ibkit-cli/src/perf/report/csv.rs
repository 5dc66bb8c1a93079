//! A row for each result, each with all that is needed to understand it.

use anyhow::Result;
use serde_json::Value;

use super::Report;

/// Named as in the JSON.
const FIGURES: [&str; 23] = [
    "test",
    "size",
    "iters",
    "seconds",
    "min_ns",
    "median_ns",
    "mean_ns",
    "stdev_ns",
    "p99_ns",
    "p999_ns",
    "max_ns",
    "gb_per_s",
    "gbit_per_s",
    "peak_gb_per_s",
    "msg_per_s",
    "verified",
    "lost",
    "tx_depth",
    "rx_depth",
    "post_list",
    "cq_mod",
    "inline",
    "region",
];
/// Each with its place in the JSON.
const REPEATED: [(&str, &str); 6] = [
    ("repeats", "/repeated/repeats"),
    ("low_ns", "/repeated/low_ns"),
    ("high_ns", "/repeated/high_ns"),
    ("baseline_ns", "/comparison/baseline/ns"),
    ("ratio", "/comparison/ratio"),
    ("verdict", "/comparison/verdict"),
];

pub(super) fn render(report: &Report<'_>) -> Result<Vec<u8>> {
    let Report { host, peer, .. } = report;
    let setting = [
        ("device", report.device.into()),
        ("provider", report.provider.into()),
        ("mtu", host.adapter.mtu.to_string()),
        ("adapter", host.adapter.to_string()),
        ("machine", host.machine.to_string()),
        ("peer_adapter", peer.adapter.to_string()),
        ("peer_machine", peer.machine.to_string()),
        ("options", report.options.words().join(" ")),
        ("warnings", report.warnings.join("; ")),
    ];
    let mut writer = csv::Writer::from_writer(Vec::new());
    let names = FIGURES.into_iter().chain(REPEATED.map(|it| it.0));
    writer.write_record(names.chain(setting.iter().map(|it| it.0)))?;
    for row in &report.results {
        let row = serde_json::to_value(row)?;
        let values = FIGURES.map(|name| row.get(name)).into_iter();
        let cells = values.chain(REPEATED.map(|it| row.pointer(it.1))).map(|value| match value {
            Some(Value::String(text)) => text.clone(),
            value => value.map_or(String::new(), Value::to_string),
        });
        writer.write_record(cells.chain(setting.iter().map(|it| as_text(&it.1))))?;
    }
    Ok(writer.into_inner()?)
}

/// Keeps a spreadsheet from taking a name for a formula.
fn as_text(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{cell}") } else { cell.into() }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_never_a_formula() {
        assert_eq!(["=1+1", " @x", "mlx5_0"].map(super::as_text), ["'=1+1", "' @x", "mlx5_0"]);
    }
}
