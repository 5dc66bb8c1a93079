//! Two guests with two adapters each, of Soft-RoCE or of Soft-iWARP. Each test runs itself again
//! inside them, to play a part.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, bail, ensure};
use ibkit_testing::guest::{self, Command, Guest};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::needs;

use crate::rig::{ADAPTERS, LINKS, PART};
use crate::{example, locked, one_host, two_hosts};

/// For any command in a guest.
pub(crate) const LIMIT: Duration = Duration::from_secs(1800);

#[test]
fn on_soft_roce() -> Result<()> {
    run("rxe")
}

#[test]
fn on_soft_iwarp() -> Result<()> {
    run("siw")
}

fn run(driver: &str) -> Result<()> {
    static GUESTS: Mutex<Option<[Guest; 2]>> = Mutex::new(None);

    if let Ok(part) = env::var(PART) {
        return play(&part);
    }
    ibkit_testing::require!(guest::siw_available(), Ok(()));
    // A test that fails does not put them back.
    let mut slot = GUESTS.lock().unwrap_or_else(PoisonError::into_inner);
    let guests = slot.take().map_or_else(boot, Ok)?;
    let [near, far] = &guests;

    with_adapters(&guests, driver, || {
        example::in_guest(near, ADAPTERS)?;
        passed(part(near, "one host")?.read()?)
    })?;
    // The first adapter also carries the messages.
    for adapter in 0..if needs::is_long() { 2 } else { 1 } {
        let is_cut_midway = || {
            with_adapters(&guests, driver, || {
                let mut cutting = part(near, &format!("cut {adapter}"))?.spawn()?;
                cutting.wait_for_text("listening")?;
                passed(part(far, &format!("lose {adapter}"))?.read()?)?;
                Ok(passed(cutting.read()?)?.contains(two_hosts::MIDWAY))
            })
        };
        // On a busy host the cut may come late.
        ensure!(is_cut_midway()? || is_cut_midway()? || is_cut_midway()?, "it was never midway");
    }
    for guest in &guests {
        let log = guest.kernel_log()?;
        ensure!(!log.contains("BUG:"), "the kernel has logged a bug:\n{log}");
    }
    *slot = Some(guests);
    Ok(())
}

fn play(part: &str) -> Result<()> {
    match part.split_once(' ') {
        Some(("one", "host")) => {
            for (name, case) in one_host::CASES.iter().chain(locked::CASES) {
                let start = Instant::now();
                println!("{name}");
                case()?;
                println!("    took {:.1?}", start.elapsed());
            }
            Ok(())
        }
        Some(("victim", address)) => one_host::wait_to_be_killed(address),
        Some(("cut", adapter)) => two_hosts::cut(adapter.parse()?),
        Some(("lose", adapter)) => two_hosts::lose(adapter.parse()?),
        _ => bail!("there is no part {part:?}"),
    }
}

fn part<'g>(guest: &'g Guest, part: &str) -> Result<Command<'g>> {
    let test = thread::current().name().expect("libtest names its threads").to_owned();
    let command = guest.command(env::current_exe()?).args(["--nocapture", "--exact", &test]);
    Ok(command.env(PART, part))
}

fn passed(report: String) -> Result<String> {
    ensure!(report.contains(" 1 passed"), "{report}");
    print!("{report}");
    Ok(report)
}

/// Each of the [`LINKS`] is a subnet of its own, on the wire between the guests.
fn boot() -> Result<[Guest; 2]> {
    example::build()?;
    let builder = Guest::builder(Kernel::V6_12).siw();
    let guests = builder.memory_mib(if needs::is_long() { 3072 } else { 1024 }).boot_pair()?;
    on_both(&guests, |guest| {
        let (host, wire) = (guest.address().octets()[3], guest::NETDEV);
        let add = |(subnet, link): (u8, &str)| {
            format!(
                "ip link add {link} link {wire} type macvlan
                 echo 1 > /proc/sys/net/ipv6/conf/{link}/disable_ipv6
                 ip address add 198.51.100.{}/28 dev {link}\n",
                16 * subnet + host
            )
        };
        // Otherwise another interface would answer for one that is down.
        let start = "echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore; rdma link delete siw0\n";
        start.to_owned() + &String::from_iter((0..).zip(LINKS).map(add))
    })?;
    Ok(guests)
}

fn with_adapters<T>(guests: &[Guest; 2], driver: &str, body: impl Fn() -> Result<T>) -> Result<T> {
    let add = |(adapter, link)| {
        format!("ip link set {link} up; rdma link add {adapter} type {driver} netdev {link}\n")
    };
    on_both(guests, |_| ADAPTERS.into_iter().zip(LINKS).map(add).collect())?;
    let outcome = body()?;
    on_both(guests, |_| ADAPTERS.map(|adapter| format!("rdma link delete {adapter}\n")).concat())?;
    Ok(outcome)
}

fn on_both(guests: &[Guest; 2], script: impl Fn(&Guest) -> String) -> Result<()> {
    let shells = guests.each_ref().map(|it| it.command("sh").arg("-ec").arg(script(it)).spawn());
    shells.into_iter().try_for_each(|shell| shell?.read().map(drop))
}
