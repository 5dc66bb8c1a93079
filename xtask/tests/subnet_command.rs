//! `cargo xtask subnet`, as the manual shows it.

use std::fs;
use std::process::Command;

use anyhow::Result;
use ibkit_testing::process::{Run, workspace};
use ibkit_testing::{require, subnet};

#[test]
fn the_manual_s_commands_print_what_it_shows() -> Result<()> {
    require!(subnet::available(), Ok(()));
    let page = fs::read_to_string(workspace().join("docs/addresses.md"))?;
    let examples: Vec<_> = page.split("\n$ cargo xtask subnet ").skip(1).collect();
    assert!(examples.len() >= 4);
    for example in examples {
        let example = example.split("\n```").next().unwrap_or_default();
        let (arguments, shown) = example.split_once('\n').unwrap_or((example, ""));
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec \"$0\" subnet {arguments}"), env!("CARGO_BIN_EXE_xtask")]);
        assert_eq!(shell.read()?.trim_end(), shown, "{arguments}");
    }
    Ok(())
}

#[test]
fn the_status_is_the_command_s() -> Result<()> {
    require!(subnet::available(), Ok(()));
    let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
    assert_eq!(xtask.args(["subnet", "--", "sh", "-c", "exit 7"]).status()?.code(), Some(7));
    Ok(())
}
