//! The tests that suit any device again: on the ConnectX model, on Soft-RoCE and on Soft-iWARP.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;
use ibkit_testing::guest::{self, Builder, Guest};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::{built, needs, require};

use super::{IN_GUEST, PATIENCE, Result, ensure, examples};

/// A guest has no sources.
const LEFT_OUT: [&str; 4] = ["--skip", "devices::", "--skip", "as_short_as"];

fn built_examples() -> Result<PathBuf> {
    let paths = examples::NAMES.iter().map(|name| built::example("ibkit", name));
    Ok(paths.collect::<Result<Vec<_>>>()?[0].parent().context("no directory")?.into())
}

fn check(report: &str) -> Result<()> {
    ensure!(report.contains("test result: ok") && report.contains("test examples::"), "{report}");
    Ok(())
}

#[test]
fn on_the_connectx_model() -> Result<()> {
    require!(needs::slow(), Ok(()));
    let mut again = Command::new(env::current_exe()?);
    again.args(LEFT_OUT).env(examples::DIRECTORY, built_examples()?);
    let output = again.env("IBKIT_MODEL", "connectx").env("IBKIT_LINK", "roce").output()?;
    check(&String::from_utf8_lossy(&output.stdout))
}

#[test]
fn on_soft_roce() -> Result<()> {
    require!(guest::available(Kernel::V6_12), Ok(()));
    in_guest(Guest::builder(Kernel::V6_12), &[])
}

#[test]
fn on_soft_iwarp() -> Result<()> {
    require!(guest::siw_available(), Ok(()));
    // Its plain connections have a flow control of their own, which gets in the way of these.
    in_guest(Guest::builder(Kernel::V6_12).siw(), &["--skip", "wire::"])
}

fn in_guest(builder: Builder, skips: &[&str]) -> Result<()> {
    let (directory, guest) = (built_examples()?, builder.memory_mib(2048).boot()?);
    let mut tests = guest.command(env::current_exe()?).args(LEFT_OUT).args(skips);
    tests = tests.env(IN_GUEST, "").env(examples::DIRECTORY, directory).timeout(15 * PATIENCE);
    check(&tests.env("IBKIT_TEST_LONG", if needs::is_long() { "1" } else { "" }).read()?)?;
    let log = guest.kernel_log()?;
    ensure!(!log.contains("BUG:"), "the kernel has logged a bug:\n{log}");
    Ok(())
}
