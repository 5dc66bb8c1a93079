//! `--csv` and `--plot`.

use std::fs;

use crate::{assert_fails, column, json, perf};

#[test]
fn the_csv_has_the_figures_of_the_json_and_the_setting() {
    let directory = tempfile::tempdir().unwrap();
    let output = perf("--json -s 8 -n 20 -q 2 --csv out.csv").current_dir(&directory).output();
    let report = json(&output.unwrap(), 0);
    let mut reader = csv::Reader::from_path(directory.path().join("out.csv")).unwrap();
    let names = reader.headers().unwrap().clone();
    let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
    let cells = |name| {
        let index = names.iter().position(|it| it == name).unwrap();
        Vec::from_iter(rows.iter().map(|row| &row[index]))
    };
    assert_eq!(column(&report, "test"), cells("test"));
    for name in ["size", "iters", "median_ns", "gb_per_s", "msg_per_s"] {
        for (cell, figure) in cells(name).iter().zip(column(&report, name)) {
            assert!((cell.parse::<f64>().unwrap() / figure.as_f64().unwrap() - 1.0).abs() < 1e-9);
        }
    }
    assert_eq!(cells("mtu"), ["4096"; 7]);
    assert!(cells("options")[6].contains("qps=2") && cells("adapter")[6].contains("firmware"));
    assert!(cells("machine")[6].contains(report["host"]["machine"]["kernel"].as_str().unwrap()));
}

#[test]
fn the_plot_is_by_size_or_else_of_the_distribution() {
    let directory = tempfile::tempdir().unwrap();
    for (args, shown, absent) in [
        ("-c ud -a -n 5 --gbits", ["send-lat p99", "Gb/s", "1 KiB"], "percentile"),
        ("read-lat -s 8 -n 2000", ["read-lat at 8 B", "99.9%", "MTU 4096"], "Bandwidth"),
        ("write-bw -s 8 -n 1", ["write-bw", "GB/s", "8 B"], "Latency"),
    ] {
        let output = perf(&format!("--json {args} --plot p.svg")).current_dir(&directory).output();
        json(&output.unwrap(), 0);
        let svg = fs::read_to_string(directory.path().join("p.svg")).unwrap();
        assert!(svg.starts_with("<svg") && svg.trim_end().ends_with("</svg>"), "{svg}");
        assert!(shown.iter().all(|it| svg.contains(it)) && !svg.contains(absent), "{args}: {svg}");
    }
}

#[test]
fn a_file_that_cannot_be_written_is_refused_first_and_none_is_touched() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("old.csv"), "kept").unwrap();
    for wrong in ["--plot none/p.svg", "--plot new.svg --save-baseline ."] {
        let output =
            perf(&format!("--csv old.csv {wrong}")).current_dir(&directory).output().unwrap();
        assert!(output.stdout.is_empty());
        assert_fails(output, 1, "cannot write");
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    assert_eq!(fs::read(directory.path().join("old.csv")).unwrap(), b"kept");
}
