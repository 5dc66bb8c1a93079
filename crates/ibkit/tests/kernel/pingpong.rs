//! The `rc_pingpong` example against the stock program.

use anyhow::{Result, ensure};
use ibkit_testing::guest::{self, Command};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::{built, require};

use crate::rig::with_guests;

fn meet(server: Command<'_>, client: Command<'_>) -> Result<()> {
    let mut server = server.spawn()?;
    server.wait_for_port(18515)?;
    for report in [client.arg("127.0.0.1").read()?, server.read()?] {
        ensure!(report.contains("200000 bytes in") && report.contains("20 iters in"), "{report}");
        ensure!(!report.contains("invalid data"), "{report}");
    }
    Ok(())
}

#[test]
fn the_example_meets_the_stock_program_as_either_end() -> Result<()> {
    require!(guest::available(Kernel::V6_12), Ok(()));
    let example = built::example("ibkit", "rc_pingpong")?;
    with_guests(|guest| {
        // Stock programs need to be told a GID on RoCE, and by default use none on InfiniBand.
        for (device, provider, gid) in [
            ("rxe0", "rxe", &["-g", "1"][..]),
            ("rxe0", "rdmacore", &["-g", "1"]),
            ("rvt_qib", "ipath", &[]),
            ("rvt_hfi1_v1", "ipath", &[]),
        ] {
            let shared = ["-d", device, "-n", "20", "-s", "5000"];
            let stock =
                guest.command("ibv_rc_pingpong").args(shared).args(gid).args(["--events", "--chk"]);
            let ours =
                guest.command(&example).args(shared).args(["--provider", provider]).user(1000);
            meet(stock.clone(), ours.clone())?;
            meet(ours, stock)?;
        }
        Ok(())
    })
}
