//! The example `kv_transfer`, as a user would run it.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ibkit::soft::Fabric;
use ibkit_testing::guest::Guest;
use ibkit_testing::process::Run;
use ibkit_testing::{built, needs};

use crate::rig::Reaped;

const PAGES_IN_A_MIB: u64 = 16;

fn program() -> Result<PathBuf> {
    built::example("ibkit", "kv_transfer")
}

/// The size to ask for, and what that comes to. A long run takes the example's default.
fn size(sample: u64) -> (Option<String>, u64) {
    if needs::is_long() { (None, 1024) } else { (Some(sample.to_string()), sample) }
}

/// Checks both sides' reports, and says for each adapter whether it has failed. Each must have
/// carried something.
fn check(reports: [&str; 2], mib: u64, adapters: [&str; 2]) -> Result<[bool; 2]> {
    let verdict = format!("verified {} pages\n", mib * PAGES_IN_A_MIB);
    ensure!(reports.iter().all(|it| it.contains(&verdict)), "{reports:#?}");
    let lanes = |adapter: &str| {
        let prefix = format!("{adapter} carried ");
        reports[1].lines().filter_map(move |it| it.strip_prefix(&prefix)?.split_once(" bytes"))
    };
    let carried = adapters.map(|it| lanes(it).flat_map(|(bytes, _)| bytes.parse::<u64>()).sum());
    ensure!(!carried.contains(&0) && carried.iter().sum::<u64>() == mib << 20, "{}", reports[1]);
    Ok(adapters.map(|it| lanes(it).any(|(_, end)| end.contains("failed"))))
}

/// `faults` is given the number of pages.
fn on_the_embedded_device(faults: fn(u64) -> String) -> Result<[bool; 2]> {
    let (program, fabric, (argument, mib)) = (program()?, Fabric::private()?, size(64));
    let command = |role, address: &str| {
        let mut command = Command::new(&program);
        command.env(Fabric::VARIABLE, fabric.name()).env("IBKIT_DEVICES", "2");
        command.args([role, address]).stdout(Stdio::piped());
        command
    };
    let start = Instant::now();
    let mut offer =
        Reaped(command("offer", "127.0.0.1:0").args(argument).arg("--embedded").spawn()?);
    let (mut output, mut offered) =
        (BufReader::new(offer.0.stdout.take().context("no pipe")?), String::new());
    while !offered.contains("offering") {
        ensure!(output.read_line(&mut offered)? > 0, "it has ended after {offered:?}");
    }
    let mut pull = command("pull", offered.split_whitespace().last().context("no address")?);
    let pulled = pull.arg("--embedded").env("IBKIT_FAULTS", faults(mib * PAGES_IN_A_MIB)).read()?;
    output.read_to_string(&mut offered)?;
    ensure!(offer.0.wait()?.success(), "{offered}");
    println!("{pulled}{mib} MiB took {:.1?}", start.elapsed());
    check([&offered, &pulled], mib, ["soft0", "soft1"])
}

#[test]
fn two_embedded_adapters_share_the_work() -> Result<()> {
    assert_eq!(on_the_embedded_device(|_| String::new())?, [false, false]);
    Ok(())
}

#[test]
fn either_embedded_adapter_may_fail_midway() -> Result<()> {
    let failed = on_the_embedded_device(|pages| format!("adapter-down=soft1:{}", pages / 2))?;
    assert_eq!(failed, [false, true]);
    let failed = on_the_embedded_device(|pages| format!("adapter-down=soft0:{}", pages / 2))?;
    assert_eq!(failed, [true, false]);
    Ok(())
}

#[test]
fn it_is_short_and_safe() {
    let source = include_str!("../../examples/kv_transfer.rs");
    assert!(source.lines().count() < 80 && !source.contains("unsafe"));
}

/// Builds it before a guest boots, since that may miss a later change.
pub(crate) fn build() -> Result<()> {
    program().map(drop)
}

/// With both ends in one guest, which has just these two adapters.
pub(crate) fn in_guest(guest: &Guest, adapters: [&str; 2]) -> Result<()> {
    let (command, (argument, mib)) = (guest.command(program()?), size(4));
    let (command, start) = (command.timeout(crate::guests::LIMIT), Instant::now());
    let mut offer = command.clone().args(["offer", "127.0.0.1:7471"]).args(argument).spawn()?;
    offer.wait_for_text("offering")?;
    let pulled = command.args(["pull", "127.0.0.1:7471"]).read()?;
    let failed = check([&offer.read()?, &pulled], mib, adapters)?;
    println!("{pulled}{mib} MiB took {:.1?}", start.elapsed());
    ensure!(failed == [false, false], "{pulled}");
    Ok(())
}
