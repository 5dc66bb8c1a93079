//! `--save-baseline` and `--baseline`. No verdict here depends on the machine's speed: the baselines'
//! times are far beyond any that it could have.

use std::fs;
use std::process::Output;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{assert_fails, json, perf};

/// A baseline as the first release with this format wrote it.
const VERSION_1: &str = include_str!("baseline-1.json");

struct Gate(TempDir);

impl Gate {
    fn saved() -> (Self, Value) {
        let gate = Self(tempfile::tempdir().unwrap());
        let report = json(&gate.run("--json --save-baseline b.json"), 0);
        (gate, report)
    }

    /// Both sides are on one core, so there is no distance that could change.
    fn run(&self, args: &str) -> Output {
        let core = nix::sched::sched_getcpu().unwrap();
        let usual = format!("read-lat -s 8 -n 10 --repeat 6 --cores {core} --peer-cores {core}");
        perf(&format!("{usual} {args}")).current_dir(&self.0).output().unwrap()
    }

    fn read(&self) -> Value {
        serde_json::from_slice(&fs::read(self.0.path().join("b.json")).unwrap()).unwrap()
    }

    fn write(&self, contents: impl ToString) {
        fs::write(self.0.path().join("b.json"), contents.to_string()).unwrap();
    }

    fn set(&self, place: &str, value: Value) {
        let mut baseline = self.read();
        *baseline.pointer_mut(place).unwrap() = value;
        self.write(baseline);
    }

    fn set_times(&self, ns: f64) {
        self.set("/runs/0/samples", vec![json!({ "ns": ns }); 6].into());
    }
}

#[test]
fn the_interval_is_that_of_the_saved_repeats() {
    let (gate, report) = Gate::saved();
    let baseline = gate.read();
    assert_eq!(baseline["version"], 1);
    let samples = baseline["runs"][0]["samples"].as_array().unwrap();
    let mut times = Vec::from_iter(samples.iter().map(|it| it["ns"].as_f64().unwrap()));
    times.sort_by(f64::total_cmp);
    let estimate = &report["results"][0]["repeated"];
    assert_eq!([&estimate["low_ns"], &estimate["high_ns"]], [times[0], times[5]]);
    assert_eq!((times.len(), &estimate["repeats"]), (6, &json!(6)));
}

#[test]
fn only_a_regression_fails_and_it_leaves_the_baseline_alone() {
    let (gate, _) = Gate::saved();
    gate.set_times(1e-3);
    let (before, output) =
        (gate.read(), gate.run("--json --baseline b.json --save-baseline b.json"));
    let comparison = &json(&output, 1)["results"][0]["comparison"];
    assert_eq!(
        [&comparison["verdict"], &comparison["current"]["repeats"]],
        [&json!("slower"), &json!(18)]
    );
    assert_fails(output, 1, "slower than the baseline: read-lat at 8 B by");
    assert_eq!(gate.read(), before);

    gate.set_times(1e12);
    gate.set("/circumstances/1", "kernel=2.6.11".into());
    let output = gate.run("--baseline b.json --save-baseline b.json");
    let table = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && table.contains("-100.0%  faster"), "{output:?}");
    assert!(table.contains("warning: the baseline has kernel=2.6.11 where"), "{table}");
    assert!(gate.read()["runs"][0]["samples"][0]["ns"].as_f64() < Some(1e12));
}

#[test]
fn other_conditions_are_refused_before_any_run() {
    let (gate, _) = Gate::saved();
    let refuses = |args: &str, cause: &str| {
        let output = gate.run(&format!("--baseline b.json{args}"));
        assert!(output.stdout.is_empty(), "{output:?}");
        assert_fails(output, 1, cause);
    };
    refuses(" -q 2", "the baseline has nothing where this run has qps=2");
    refuses(" --model connectx", "provider=ipath");
    gate.set("/conditions/3", "cores=separate".into());
    refuses("", "the baseline has cores=separate where this run has cores=shared");
    gate.set("/runs/0/size", 9.into());
    refuses("", "lacks read-lat at 8 B; it has read-lat at 9 B");
    gate.set_times(0.0);
    refuses("", "a time of 0 or less");
    gate.set("/runs/0/samples", json!([]));
    refuses("", "too few samples");
    gate.write(json!({ "version": 2, "anything": "else" }));
    refuses("", "it has version 2, and this ibkit reads 1");
    gate.write("test,size\n");
    refuses("", "b.json: it is not a file of --save-baseline");
}

#[test]
fn the_first_version_is_read_however_an_editor_has_saved_it() {
    let gate = Gate(tempfile::tempdir().unwrap());
    let build = if cfg!(debug_assertions) { "build=debug" } else { "build=release" };
    gate.write(format!(
        "\u{feff}{}",
        VERSION_1.replace("build=release", build).replace('\n', "\r\n")
    ));
    let output = gate.run("--json --baseline b.json");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let saved: Value = serde_json::from_str(VERSION_1).unwrap();
    let times =
        saved["runs"][0]["samples"].as_array().unwrap().iter().map(|it| it["ns"].as_f64().unwrap());
    assert_eq!(
        report["results"][0]["comparison"]["baseline"]["high_ns"],
        times.fold(0.0, f64::max)
    );
}
