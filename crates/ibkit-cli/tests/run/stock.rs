//! rdma-core's own programs and perftest: with and without the system calls that reach into another
//! process, and on each model and link.

use anyhow::{Result, ensure};
use ibkit_testing::require;
use nix::sys::signal::Signal;

use crate::matrix::{self, BOTH};
use crate::rig::{self, Rig, cm_server, over_tcp};

/// Makes three tests of each function, which needs the programs named.
macro_rules! everywhere {
    ($($name:ident: $programs:expr, $sample:expr;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn free() -> Result<()> {
                require!(rig::stock(&$programs), Ok(()));
                $name(&Rig::new()?)
            }

            #[test]
            fn confined() -> Result<()> {
                require!(rig::stock(&$programs), Ok(()));
                $name(&Rig::new()?.confined()?)
            }

            #[test]
            fn on_each_model() -> Result<()> {
                matrix::each(&$sample, &$programs, |setting| $name(&setting.rig))
            }
        }
    )*};
}

everywhere! {
    devinfo_and_asyncwatch: ["ibv_devinfo", "stdbuf"], BOTH;
    pingpongs: ["ibv_rc_pingpong"], BOTH;
    connection_manager: ["rping"], BOTH;
    multicast: ["mckey"], BOTH;
    perftest_over_tcp: ["ib_send_bw"], ["connectx roce conda", "ipath roce debian"];
    perftest_over_the_connection_manager: ["ib_send_bw"], ["connectx ib debian", "ipath roce debian"];
    stock_meets_rust: ["rping"], BOTH;
}

#[test]
fn connectx_needs_no_call_that_reaches_into_another_process() -> Result<()> {
    matrix::each(&["connectx ib debian"], &["rping"], |setting| {
        let rig = setting.rig.confined()?;
        pingpongs(&rig).and_then(|()| connection_manager(&rig))
    })
}

/// `-F` only keeps it from giving up if a busy machine spoils its measuring of the clock.
#[test]
fn perftest_uses_the_builders_and_inline_data_by_default() -> Result<()> {
    matrix::each(&["connectx ib debian"], &["ib_send_bw"], |setting| {
        for (program, inline, row) in
            [("ib_send_lat", 236, ["2", "1000"]), ("ib_write_bw", 0, ["65536", "5000"])]
        {
            let [server, client] = over_tcp(&setting.rig, ["", ""], &format!("{program} -F"))?;
            let output = client.prints("ibv_wr* API     : ON")?;
            has_row(&output, row)?;
            server.prints(&format!("Max inline data : {inline}[B]"))?;
        }
        Ok(())
    })
}

/// `-T b` has it sleep while it waits.
#[test]
fn rstream_measures_round_trips_and_throughput() -> Result<()> {
    require!(rig::stock(&["rstream"]), Ok(()));
    rig::on_both_models(|rig| {
        for (options, size) in
            [("-T b -S 64 -C 1 -I 200", "64"), ("-T b -T v -S 65536 -C 40 -I 1", "64k")]
        {
            let server = cm_server(&rig, &format!("rstream {options}"))?;
            let client = rig.ibkit(&format!("run -- rstream {options} -s 127.0.0.1"))?;
            has_row(&client.prints("usec/xfer")?, ["custom", size])?;
            server.prints("custom")?;
        }
        Ok(())
    })
}

pub(crate) fn devinfo_and_asyncwatch(rig: &Rig) -> Result<()> {
    rig.ibkit("run ibv_devices")?.prints("0269626b69740001")?;
    let output = rig.ibkit("run -- ibv_devinfo -v")?.prints("hca_id:\tsoft0")?;
    let gid = match rig.has("IBKIT_LINK", "roce") {
        true => "::ffff:192.0.2.1, RoCE v2",
        false => "fe80:0000:0000:0000:0269:626b:6974:0001",
    };
    for fact in ["PORT_ACTIVE (4)", "4096 (5)", gid] {
        ensure!(output.contains(fact), "{output}");
    }

    let job = rig.ibkit("run --fault port-down=0s..10ms -- stdbuf -oL ibv_asyncwatch")?;
    let job = job.showing("PORT_ERR (10), port 1")?.showing("PORT_ACTIVE (9), port 1")?;
    job.signal(Signal::SIGTERM)?;
    job.ended().map(drop)
}

pub(crate) fn pingpongs(rig: &Rig) -> Result<()> {
    let gid = if rig.has("IBKIT_LINK", "roce") { "-g 0" } else { "" };
    for kind in ["rc", "uc", "ud", "srq"] {
        // So few receives make the rings wrap.
        // With more queue pairs, srq_pingpong sends past its count to a peer that may have left.
        let depth = if kind == "srq" { "-q 1 -r 20" } else { "-r 8" };
        for mode in ["-c", "-e", "-c -e"] {
            let program = format!("ibv_{kind}_pingpong -n 40 {depth} {mode} {gid}");
            for end in over_tcp(rig, ["", ""], &program)?.into_iter().rev() {
                let output = end.prints("40 iters in")?;
                ensure!(!output.contains("invalid data"), "{output}");
            }
        }
    }
    rig.ibkit("run -- ibv_xsrq_pingpong")?.exits(1, "Couldn't Open the XRC Domain 95").map(drop)
}

pub(crate) fn connection_manager(rig: &Rig) -> Result<()> {
    let rping = "rping -a 127.0.0.1 -C 20 -S 5000 -V -v";
    let rstream = "rstream -T v -S 70000 -C 5 -I 4";
    for (server, client, success) in [
        (&*format!("{rping} -s"), &*format!("{rping} -c"), "rdma-ping-19: "),
        ("ucmatose -c 3", "ucmatose -c 3 -s 127.0.0.1", "data transfers complete"),
        ("ucmatose -m", "ucmatose -m -s 127.0.0.1", "migrating to new event channel"),
        ("udaddy", "udaddy -s 127.0.0.1", "data transfers complete"),
        ("rdma_server", "rdma_client -s 127.0.0.1", ": end 0"),
        (rstream, &format!("{rstream} -s 127.0.0.1"), "custom"),
    ] {
        let server = cm_server(rig, server)?;
        for end in [rig.ibkit(&format!("run -- {client}"))?, server] {
            let output = end.prints(success)?;
            ensure!(!output.contains("data verification failed"), "{output}");
        }
    }
    Ok(())
}

pub(crate) fn multicast(rig: &Rig) -> Result<()> {
    let mckey = "mckey -m 239.1.2.3 -b 127.0.0.1";
    let receiver = || rig.traced(mckey)?.showing(" ATTACH_MCAST(");
    let receivers = [receiver()?, receiver()?];
    rig.ibkit(&format!("run -- {mckey} -s"))?.prints("data transfers complete")?;
    receivers.into_iter().try_for_each(|it| it.prints("data transfers complete").map(drop))
}

/// Each program, and the start of its row of results: the size and the count.
fn perftests() -> impl Iterator<Item = (String, [&'static str; 2])> {
    let verbs = ["send", "write", "read", "atomic"].into_iter();
    verbs.flat_map(|verb| {
        [("lat", "2"), ("bw", "65536")].map(|(kind, size)| {
            // Without `-F` it gives up if a busy machine spoils its measuring of the clock.
            (
                format!("ib_{verb}_{kind} -F -n 30"),
                [if verb == "atomic" { "8" } else { size }, "30"],
            )
        })
    })
}

fn has_row(output: &str, start: [&str; 2]) -> Result<()> {
    ensure!(output.lines().any(|line| line.split_whitespace().take(2).eq(start)), "{output}");
    Ok(())
}

fn perftest_over_tcp(rig: &Rig) -> Result<()> {
    require!(ibkit_testing::needs::slow(), Ok(()));
    perftests().try_for_each(|(program, row)| {
        let [server, client] = over_tcp(rig, ["", ""], &program)?;
        has_row(&client.prints("rdma_cm QPs\t : OFF")?, row)?;
        server.prints("soft0").map(drop)
    })
}

fn perftest_over_the_connection_manager(rig: &Rig) -> Result<()> {
    require!(ibkit_testing::needs::slow(), Ok(()));
    perftests().try_for_each(|(program, row)| {
        let server = cm_server(rig, &format!("{program} -R"))?;
        let client = rig.ibkit(&format!("run -- {program} -R 127.0.0.1"))?;
        has_row(&client.prints("rdma_cm QPs\t : ON")?, row)?;
        server.prints("soft0").map(drop)
    })
}

/// The Rust end is an ordinary program with the embedded device linked in.
fn stock_meets_rust(rig: &Rig) -> Result<()> {
    let (rping, ping) = ("rping -a 127.0.0.1 -p 7000 -S 3000 -V -v", "ping --device soft0");
    let server = cm_server(rig, &format!("{rping} -s"))?;
    rig.ibkit(&format!("{ping} 127.0.0.1:7000 --count 9 --size 3000"))?
        .prints("9 pings verified")?;
    server.prints("rdma-ping-8: ")?;

    let server = rig.ibkit(&format!("{ping} --listen 127.0.0.1:7000"))?.showing("listening at")?;
    rig.ibkit(&format!("run -- {rping} -c -C 9"))?.prints("rdma-ping-8: ")?;
    server.prints("answered 9 pings").map(drop)
}
