//! `ibkit perf` beside perftest, between two guests on Soft-RoCE.

mod quantities;

use anyhow::{Context, Result, ensure};
use ibkit_testing::guest::{self, Command, Guest};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::{needs, require};

const IBKIT: &str = env!("CARGO_BIN_EXE_ibkit");
const KERNEL: Kernel = Kernel::V6_12;

/// The bytes that have crossed the link, either way.
fn traffic(guest: &Guest) -> Result<u64> {
    let files =
        ["rx", "tx"].map(|it| format!("/sys/class/net/{}/statistics/{it}_bytes", guest::NETDEV));
    guest.command("cat").args(files).read()?.lines().map(|line| Ok(line.parse::<u64>()?)).sum()
}

/// Returns the client's output, and the traffic that the two have made.
fn meet(near: &Guest, port: u16, [server, client]: [Command<'_>; 2]) -> Result<(String, u64)> {
    let (before, mut server) = (traffic(near)?, server.user(1000).spawn()?);
    server.wait_for_port(port)?;
    let output = client.user(1000).read()?;
    server.read()?;
    Ok((output, traffic(near)? - before))
}

#[test]
fn the_same_flags_give_the_same_quantities_and_traffic() -> Result<()> {
    require!(needs::program("ib_send_bw").and_then(|_| guest::available(KERNEL)), Ok(()));
    let [near, far] = &Guest::builder(KERNEL).boot_pair()?;
    let count = if needs::is_long() { usize::MAX } else { 3 };
    for (port, (test, flags)) in (18_000..).step_by(2).zip(quantities::CASES).take(count) {
        let compare = || {
            let stock = |guest| {
                let program = Guest::command(guest, format!("ib_{test}")).args(flags.split(' '));
                program.args(["-F", "-x", "1", "-p", &port.to_string()])
            };
            let pair = [stock(near), stock(far).arg(near.address().to_string())];
            let (output, theirs) = meet(near, port, pair)?;

            let address = format!("{}:{}", near.address(), port + 1);
            let perf = |guest, role| Guest::command(guest, IBKIT).args(["perf", role, &address]);
            let client = perf(far, "--connect").args(["--json", test]).args(flags.split(' '));
            let (report, ours) = meet(near, port + 1, [perf(near, "--listen"), client])?;
            quantities::has_the_same_quantities(&report, &output)?;

            // Ours also has a warm-up, credits and longer greetings, and either may send again.
            let is_alike = (theirs * 2 / 3..theirs * 3 / 2 + 20_000).contains(&ours);
            println!("{test} {flags}: {ours} bytes, and perftest {theirs}");
            ensure!(is_alike || flags.contains("-a"), "{ours} bytes, but perftest has {theirs}");
            Ok(())
        };
        compare().with_context(|| format!("{test} {flags}"))?;
    }
    limits_on_memory_are_kept(near)
}

fn limits_on_memory_are_kept(guest: &Guest) -> Result<()> {
    let script = |text: &str| guest.command("sh").args(["-c", text, IBKIT]);
    let output = script("ulimit -l 4096; $0 perf read-bw -s 256K -n 2 -q 2").user(1000).read()?;
    ensure!(output.contains("to stay within `ulimit -l` for rxe0"), "{output}");

    let huge = "$0 perf write-bw -s 64K -n 2 -t 2 --use_hugepages";
    let errors = String::from_utf8(script(huge).output()?.stderr)?;
    ensure!(errors.contains("needs 1 huge pages of 2 MiB for rxe0, but 0 are free"), "{errors}");
    // With one, only the side that comes first gets its page.
    let reserve = |count| format!("echo {count} > /proc/sys/vm/nr_hugepages; {huge}");
    let errors = String::from_utf8(script(&reserve(1)).output()?.stderr)?;
    ensure!(errors.contains("too few huge pages of 2 MiB are free"), "{errors}");
    let output = script(&reserve(2)).read()?;
    ensure!(output.contains("verified"), "{output}");
    Ok(())
}
