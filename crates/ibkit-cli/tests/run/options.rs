//! `--private`, `--trace`, `--fault`, `--delayed` and `--seed`.

use std::fs;

use anyhow::{Context, Result, ensure};
use ibkit_testing::require;

use crate::rig::{self, Rig, cm_server, on_both_models, over_tcp};

const RPING: &str = "rping -a 127.0.0.1 -C 2 -S 100 -V -v";

#[test]
fn a_private_fabric_has_the_jobs_children_and_no_one_else() -> Result<()> {
    require!(rig::stock(&["rping"]), Ok(()));
    on_both_models(|rig| {
        // All three servers have one port, and wait at the same time.
        let shared = cm_server(&rig, &format!("{RPING} -s"))?;
        let job = format!(
            "IBKIT_TRACE=$$.trace {RPING} -s &
            until grep -qs LISTEN $$.trace; do sleep 0.01; done
            echo listening
            until test -e go; do sleep 0.01; done
            ./ibkit run -- {RPING} -c"
        );
        let start = || rig.start(["run", "--private", "sh", "-c", &job])?.showing("listening");
        let jobs = [start()?, start()?];
        rig.ibkit(&format!("run --private -- {RPING} -c"))?.showing("REJECTED")?;
        fs::write(rig.path("go"), "")?;
        jobs.into_iter().try_for_each(|job| job.showing("ping data: rdma-ping-1").map(drop))?;
        ensure!(!shared.output().contains("CONNECT_REQUEST"), "{}", shared.output());
        Ok(())
    })
}

#[test]
fn the_trace_names_each_command_and_reply() -> Result<()> {
    require!(rig::stock(&["rping", "ibv_devinfo"]), Ok(()));
    let rig = Rig::new()?;
    let server = cm_server(&rig, &format!("{RPING} -s"))?;
    let output = rig.ibkit(&format!("run --trace=trace -- {RPING} -c"))?.prints("rdma-ping-1")?;
    ensure!(!output.contains("[pid "), "{output}");
    let served = server.prints("opcode=RDMA_READ, send_flags=SIGNALED, remote_addr=0x")?;
    ensure!(served.contains("event=CONNECT_REQUEST, status=0, param={qp_num=0x"), "{served}");

    let trace = fs::read_to_string(rig.path("trace"))?;
    ensure!(
        trace.lines().all(|line| line.starts_with("[pid ") && line.contains(") = ")),
        "{trace}"
    );
    // The numbers are those in rping's source. Its other thread may show this one's event first.
    let resolution =
        " RESOLVE_ADDR(id=1, timeout_ms=2000, dst_size=16, dst_addr=127.0.0.1:7174) = 0\n";
    ensure!(trace.contains(resolution), "{trace}");
    let mut lines = trace.lines();
    for parts in [
        [" GET_EVENT() = {", "event=ADDR_RESOLVED"],
        [" CREATE_CQ(", ") = {cq_handle=0, cqe=32}"],
        [" CREATE_QP(", "max_send_wr=16, max_recv_wr=2, "],
        ["length=100, ", "access_flags=LOCAL_WRITE|REMOTE_WRITE|REMOTE_READ) = {mr_handle="],
        [" MODIFY_QP(", "qp_state=RTS"],
        [" POST_SEND(", "length=16, lkey=0x"],
        [" channel(", "read() = {cq_handle=0x"],
        [" DISCONNECT(id=", ") = 0"],
    ] {
        let has_both = |line: &str| parts.iter().all(|part| line.contains(part));
        ensure!(lines.any(has_both), "no {parts:?} in its place in\n{trace}");
    }
    rig.traced("sh -c ibv_devinfo")?.prints(" QUERY_PORT(port_num=1) = {")?;
    let junk = ["run", "--trace", "sh", "-c", "printf 'no command' >/dev/infiniband/uverbs0"];
    rig.start(junk)?.exits(1, "(10 bytes) = -1 EINVAL (").map(drop)
}

#[test]
fn a_request_fails_on_demand() -> Result<()> {
    require!(rig::stock(&["ibv_rc_pingpong"]), Ok(()));
    let (rig, fault) = (Rig::new()?, "--trace --fault request=5:REM_ACCESS_ERR");
    let [_server, client] = over_tcp(&rig, ["", fault], "ibv_rc_pingpong -e")?;
    let output = client.exits(1, "Failed status remote access error (10)")?;
    assert_eq!(output.matches(" POST_SEND(").count(), 5);
    Ok(())
}

#[test]
fn connections_fail_on_demand() -> Result<()> {
    require!(rig::stock(&["rping"]), Ok(()));
    on_both_models(|rig| {
        let client = |fault| rig.ibkit(&format!("run {fault} -- {RPING} -c"));
        client("")?.exits(255, "RDMA_CM_EVENT_REJECTED, error 8")?;
        let server = cm_server(&rig, &format!("--delayed {RPING} -s"))?;
        client("--fault reject=1")?.exits(255, "RDMA_CM_EVENT_REJECTED, error 28")?;
        client("--fault timeout=1")?.exits(255, "RDMA_CM_EVENT_UNREACHABLE, error -110")?;
        client("--fault reject=2 --delayed")?.prints("rdma-ping-1")?;
        server.prints("rdma-ping-1").map(drop)
    })
}

#[test]
fn a_second_connection_waits_for_its_listener() -> Result<()> {
    require!(rig::stock(&["ib_send_bw"]), Ok(()));
    // The server hears late that its part of the handshake is done, and so listens late.
    let rig = Rig::new()?;
    let server = cm_server(&rig, "--fault delay=20ms ib_write_bw -F -R -n 5")?;
    rig.ibkit("run -- ib_write_bw -F -R -n 5 127.0.0.1")?.prints("65536")?;
    server.prints("soft0").map(drop)
}

/// Each round trip is two messages, each of which moves no sooner than the delay after its post.
#[test]
fn delays_slow_a_program_down() -> Result<()> {
    require!(rig::stock(&["ibv_rc_pingpong"]), Ok(()));
    on_both_models(|rig| {
        let [server, client] =
            over_tcp(&rig, ["--fault delay=20ms"; 2], "ibv_rc_pingpong -c -e -n 5")?;
        let output = client.prints("5 iters in")?;
        let time = output.strip_suffix(" usec/iter\n").and_then(|it| it.rsplit(' ').next());
        ensure!(time.context("no time")?.parse::<f64>()? >= 40_000.0, "{output}");
        server.prints("5 iters in").map(drop)
    })
}

#[test]
fn the_seed_chooses_which_datagrams_are_lost() -> Result<()> {
    require!(rig::headers(), Ok(()));
    on_both_models(|rig| {
        rig.compile("datagrams", "-libverbs")?;
        let arrivals = |options| rig.ibkit(&format!("run {options} -- ./datagrams"))?.prints("");
        assert_eq!(arrivals("")?.lines().count(), 200);
        assert_eq!(arrivals("--fault drop=1")?, "");
        let lossy = arrivals("--fault drop=0.5 --seed 7")?;
        assert!((60..140).contains(&lossy.lines().count()), "{lossy}");
        assert_eq!(arrivals("--seed 7 --fault drop=0.5")?, lossy);
        assert_ne!(arrivals("--fault drop=0.5 --seed 8")?, lossy);
        Ok(())
    })
}

#[test]
fn the_device_is_removed_and_memory_is_limited_on_demand() -> Result<()> {
    require!(rig::stock(&["ibv_asyncwatch"]), Ok(()));
    on_both_models(|rig| {
        rig.ibkit("run --fault remove=0s -- ibv_asyncwatch")?.exits(1, "DEVICE_FATAL (8)")?;
        let limited = "ulimit -l 512; exec ./ibkit run --fault memlock ibv_rc_pingpong -s 1000000";
        rig.script(limited)?.exits(1, "Couldn't register MR").map(drop)
    })
}

#[test]
fn wrong_options_are_named() -> Result<()> {
    let rig = Rig::new()?;
    for (words, cause) in [
        ("run", "<PROGRAM>"),
        ("run --fault melt true", "\"melt\" is no fault; there are request=N:STATUS"),
        ("run --fault request=3 true", "expected request=N:STATUS"),
        ("run --fault request=0:FATAL_ERR true", "count from 1"),
        ("run --fault request=1:OOPS true", "\"OOPS\" is no completion status"),
        ("run --fault drop=2 true", "between 0 and 1"),
        ("run --fault delay=5 true", "expected a time such as 100us"),
        ("run --fault port-down=2s..1s true", "ends before it starts"),
        ("run --fault adapter-down=soft1 true", "expected adapter-down=DEVICE:N"),
        ("run --devices 2 --fault adapter-down=soft2:1 true", "there is no soft2 to fail"),
        ("run --seed x true", "--seed"),
        ("run --device mlx5_0 true", "only the embedded devices"),
        ("run --devices 2 --device soft1 true", "leaves the device"),
    ] {
        rig.ibkit(words)?.exits(2, cause)?;
    }
    rig.ibkit("run --trace=/no/such/file true")?.exits(1, "cannot write /no/such/file").map(drop)
}
