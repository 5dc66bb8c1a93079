//! The tests that assume nothing of the ipath rings, once more on the ConnectX model over RoCE.

use std::process::Command;

use ib_soft::Setup;
use ibkit_testing::{needs, require};

#[test]
fn transfers_faults_crashes_and_forks_come_to_the_same() {
    require!(needs::slow());
    let ([model, link, _], modules) = (
        Setup::VARIABLES,
        [
            "aims::",
            "chaos::",
            "crashes::",
            "forks::",
            "late_reads::",
            "managed::",
            "partitions::",
            "reports::",
            "transfers::",
            "wire::",
        ],
    );
    let mut tests = Command::new(std::env::current_exe().unwrap());
    let output = tests.args(modules).envs([(model, "connectx"), (link, "roce")]).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{text}");
    modules.iter().for_each(|name| assert!(text.contains(&format!("test {name}")), "{text}"));
}
