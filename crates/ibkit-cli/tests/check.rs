//! `ibkit check` on the embedded device.

use std::process::{Command, Output};

use serde_json::{Value, json};

fn check(args: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ibkit"));
    command.args(["check", "--device", "soft0"]).args(args);
    command.output().unwrap()
}

fn value(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap()
}

fn with_status<'a>(report: &'a Value, status: &str) -> Vec<&'a Value> {
    let cases = report["cases"].as_array().unwrap().iter();
    cases.filter(|case| case["status"] == status).collect()
}

/// Every case runs, but for those that need what the device or an ordinary user lacks.
fn passes(args: &[&str]) {
    let output = check(args);
    let report = value(&output);
    assert_eq!(with_status(&report, "failed"), [&Value::Null; 0]);
    assert_eq!(output.status.code(), Some(0));
    assert_eq!([&report["device"], &report["provider"]], ["soft0", "ipath"]);
    assert_eq!(report["departures"], json!({}));

    for status in ["passed", "failed", "skipped"] {
        assert_eq!(report[status], with_status(&report, status).len());
    }
    for case in with_status(&report, "skipped") {
        let name = case["name"].as_str().unwrap();
        let optional = ["inline/", "window/", "seteuid", "cm/disconnect-ignored"];
        assert!(optional.iter().any(|it| name.starts_with(it)), "{case}");
        assert!(case["reason"].is_string(), "{case}");
    }
    let ran = report["cases"].as_array().unwrap().iter();
    let ran: Value = ran.map(|case| case["name"].clone()).collect();
    assert_eq!(ran, value(&check(&["--list", "--json"])));
}

#[test]
fn the_embedded_device_passes() {
    passes(&["--json"]);
}

#[test]
fn the_delayed_embedded_device_passes() {
    passes(&["--json", "--delayed"]);
}

#[test]
fn filters_choose_cases() {
    let output = check(&["success/read", "window/type-1-range"]);
    let expected = "soft0 port 1 through ipath (the embedded device)\n\n\
        ok    success/read\n\
        skip  window/type-1-range\n        the device has no memory windows\n\n\
        1 passed, 0 failed, 1 skipped\n";
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    assert_eq!(check(&["--list", "success/re"]).stdout, b"success/read\n");
}

#[test]
fn a_filter_that_matches_nothing_is_wrong_usage() {
    let output = check(&["success/read", "sucess", "--json"]);
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
    assert!(String::from_utf8_lossy(&output.stderr).contains("no case has \"sucess\""));
}

#[test]
fn bash_completes_commands_and_their_options() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(ibkit "$@") COMP_CWORD=$#
        _ibkit ibkit "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [(&["che"][..], "check\n"), (&["check", "--del"], "--delayed\n")] {
        let mut bash = Command::new("bash");
        let output = bash.args(["-c", script, env!("CARGO_BIN_EXE_ibkit")]).args(typed).output();
        assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), offered);
    }
}
