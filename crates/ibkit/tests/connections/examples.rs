//! The examples, as a user would run them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use ibkit::soft::Fabric;
use ibkit_testing::{built, needs, require};

#[test]
fn a_file_is_copied_whole_with_its_checksum() -> Result<()> {
    let copy = built::example("ibkit", "copy")?;
    let (fabric, directory) = (Fabric::private()?, tempfile::tempdir()?);
    let long: Vec<_> =
        (0..3_000_001_u32).map(|n| (n.wrapping_mul(0x9e37_79b9) >> 24) as u8).collect();
    // The standard check value of CRC-32 is that of these nine digits.
    for (bytes, report) in [
        (&b"123456789"[..], "copied 9 bytes with CRC-32 cbf43926"),
        (b"", "copied 0 bytes with CRC-32 00000000"),
        (&long, "copied 3000001 bytes"),
    ] {
        let (from, to) =
            (directory.path().join("from"), directory.path().join(bytes.len().to_string()));
        fs::write(&from, bytes)?;
        let start = |verb, address: &str, file| {
            let mut command = Command::new(&copy);
            command
                .env(Fabric::VARIABLE, fabric.name())
                .args(["--embedded", verb, address])
                .arg(file);
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
        };
        let (mut receiver, mut line) = (start("receive", "127.0.0.1:0", &to)?, String::new());
        BufReader::new(receiver.stderr.as_mut().context("no pipe")?).read_line(&mut line)?;
        let address = line.trim().strip_prefix("listening at ").context(line.clone())?;
        for side in [start("send", address, &from)?, receiver] {
            let output = side.wait_with_output()?;
            ensure!(
                output.status.success() && output.stdout.starts_with(report.as_bytes()),
                "{output:?}"
            );
        }
        ensure!(fs::read(to)? == bytes, "the copy differs");
    }
    Ok(())
}

#[test]
fn the_rpc_server_answers_many_clients() -> Result<()> {
    require!(needs::slow(), Ok(()));
    let (rpc, fabric) = (built::example("ibkit", "rpc")?, Fabric::private()?);
    let output =
        Command::new(rpc).arg("--embedded").env(Fabric::VARIABLE, fabric.name()).output()?;
    ensure!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    ensure!(output.stdout.starts_with(b"100 clients made 100 calls each"), "{output:?}");
    Ok(())
}
