//! Whole commands: for one scenario on a real kernel, ibkit sends what stock libibverbs sends.
//!
//! Both run in a guest under the same recorder. This test program runs ibkit's side by starting
//! itself there.

mod scenario;
mod transcript;

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use ibkit_testing::guest::{self, Guest, Loopback};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::process::Run;
use ibkit_testing::require;

/// Holds the device and the GID index, when this program is to run the scenario.
const SCENARIO: &str = "STOCK_SCENARIO";

fn compile(source: &str, output: &Path, flags: &[&str]) -> Result<()> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stock").join(source);
    Command::new("cc").arg(source).arg("-o").arg(output).args(flags).read().map(drop)
}

#[test]
fn ibkit_sends_what_libibverbs_sends() -> Result<()> {
    if let Some((device, gid_index)) = env::var(SCENARIO).unwrap_or_default().split_once(' ') {
        let context = ibkit::Devices::system().named(device).open()?;
        return Ok(scenario::run(&context, gid_index.parse()?)?);
    }
    require!(guest::available(Kernel::V6_12), Ok(()));
    require!(ibkit_testing::needs::file("/usr/include/infiniband/verbs.h"), Ok(()));

    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let (recorder, stock) = (dir.path().join("recorder.so"), dir.path().join("scenario"));
    compile("recorder.c", &recorder, &["-shared", "-fPIC"])?;
    compile("scenario.c", &stock, &["-libverbs"])?;
    let loopbacks = [Loopback::Qib, Loopback::QibV1];
    let guest = Guest::builder(Kernel::V6_12).loopback(loopbacks).share(dir.path()).boot()?;

    let (mut differences, mut transcripts) = (Vec::new(), Vec::new());
    for (device, gid_index) in
        [(loopbacks[0].device(), "0"), (loopbacks[1].device(), "0"), (guest::RXE, "1")]
    {
        let stock = guest.command(&stock).args([device, gid_index]).env("LD_PRELOAD", &recorder);
        let (tunnelled, written) = (stock.clone().read()?, stock.env("NO_IOCTL", "1").read()?);
        assert!(tunnelled.contains("sent tunnel") && !written.contains("sent tunnel"));

        let ours =
            guest.command(env::current_exe()?).arg("--nocapture").env("LD_PRELOAD", &recorder);
        let ours = transcript::read(&ours.env(SCENARIO, format!("{device} {gid_index}")).read()?);
        for stock in [tunnelled, written].map(|output| transcript::read(&output)) {
            let pairs = ours.iter().zip(&stock).filter(|(ours, stock)| ours != stock);
            differences.extend(pairs.map(|(ours, stock)| {
                format!(
                    "on {device}
ibkit {ours}
stock {stock}"
                )
            }));
            if ours.len() != stock.len() {
                differences.push(format!(
                    "on {device}: {} lines, stock {}",
                    ours.len(),
                    stock.len()
                ));
            }
        }
        transcripts.push((device, ours.join("\n")));
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    for (device, transcript) in transcripts {
        insta::assert_snapshot!(device, transcript, "");
    }
    Ok(())
}
