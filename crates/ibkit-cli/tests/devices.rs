//! Naming a device and its port on the command line.

use std::process::{Command, Output};

fn ibkit(device: &str, args: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ibkit"));
    command.env("IBKIT_FABRIC", format!("named-ports-{}", std::process::id()));
    command.args(["--device", device]).args(args.split(' ')).output().unwrap()
}

#[test]
fn every_command_takes_a_port_with_the_devices_name() {
    for args in ["devices", "resolve 127.0.0.1", "perf --iters 10", "check srq/", "run -- true"] {
        let output = ibkit("soft0:1", args);
        assert!(output.status.success(), "{args}: {output:?}");
    }
    for args in ["resolve 127.0.0.1", "perf", "check", "ping 127.0.0.1:7174"] {
        let output = ibkit("soft0:2", args);
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && text.contains("soft0 has no port 2"), "{args}: {text}");
    }
}
