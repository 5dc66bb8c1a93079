//! What each option does to the traffic, and what is refused before any.

use std::fs;
use std::process::Output;

use ibkit_testing::{needs, require};
use serde_json::{Value, json};

use crate::{assert_fails, change_seed, column, eventually, json, listener, perf, relayed};

#[track_caller]
fn verified(args: &str) -> Value {
    let report = json(&perf(&format!("--json {args}")).output().unwrap(), 0);
    assert!(column(&report, "verified").iter().all(|it| it == true), "{args}: {report}");
    report
}

/// What both sides' devices were asked, a line for each command, WQE and CQE.
fn traced(args: &str) -> (Output, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = perf(&format!("--model connectx {args}")).env("IBKIT_TRACE", file.path()).output();
    (output.unwrap(), fs::read_to_string(file).unwrap())
}

#[test]
fn the_options_combine_on_both_models() {
    let models = if needs::slow().is_ok() { &["ipath", "connectx"][..] } else { &["ipath"] };
    for (args, tests, iters) in [
        ("-q 3 --threads 2 -s 24", 7, 3 * 37),
        ("-b -q 2 -t 5 -l 3 -Q 4 -r 7 -s 100", 3, 2 * 37),
        ("-t 8 -l 5 -Q 7 -s 8", 3, 37),
        ("-b -t 8 -l 7 -r 11 -s 8", 3, 37),
        ("-b -t 1 -r 1 -s 9", 3, 37),
        ("--one-by-one -I 64 -s 33", 7, 37),
        ("-b -l 8 -I 64 -s 64 -q 2 --threads 2", 3, 2 * 37),
        ("--srq -q 4 -t 4 -s 8", 2, 4 * 37),
        ("--srq -b -q 3 -c ud -s 1", 1, 3 * 37),
        ("-c uc -q 2 -s 5000", 4, 2 * 37),
        ("-c UD -s 4096 -e", 2, 37),
        ("-e -q 2 -s 8", 6, 2 * 37),
        ("-e -b -s 8 -t 4", 3, 37),
        ("--rate 20000 -q 2 -s 16", 7, 2 * 37),
        ("atomic-bw -A compare-swap -b -q 2 -o 2", 1, 2 * 37),
    ] {
        for model in models {
            let report = verified(&format!("--model {model} -n 37 {args}"));
            assert_eq!(column(&report, "iters"), vec![iters; tests], "{model} {args}");
        }
    }
}

#[test]
fn a_timed_run_ends_with_every_request_complete() {
    for args in ["-b -q 3 -t 10 -l 3 -Q 7", "-q 3 --threads 2", "--rate 5000"] {
        let report = verified(&format!("-D 0.02 -s 8 {args}"));
        assert!(column(&report, "seconds").iter().all(|it| it.as_f64() > Some(0.019)), "{report}");
    }
}

#[test]
fn all_sizes_are_perftests_and_large_ones_keep_eight_in_flight() {
    let powers = |last: u32| Vec::from_iter((1..=last).map(|power| 1 << power));
    assert_eq!(column(&verified("send-lat -a -n 2 -c ud -m 1024"), "size"), powers(10));
    require!(needs::slow());
    let report = verified("write-bw -a -n 2");
    assert_eq!(column(&report, "size"), powers(23));
    assert!(column(&report, "tx_depth").iter().all(|it| it.as_u64() >= Some(8)), "{report}");
}

#[test]
fn the_device_sees_the_options() {
    let flags = "-q 3 -t 6 -Q 3 -l 1 -I 64 -m 512 -S 5 --tclass 96 -x 0 -u 9 --retry-count 3";
    let (output, trace) = traced(&format!("--link roce write-bw -s 40 -n 12 {flags}"));
    assert!(output.status.success(), "{output:?}");
    let count = |parts: &[&str]| {
        trace.lines().filter(|line| parts.iter().all(|part| line.contains(part))).count()
    };
    // Each queue pair has a window's worth as its warm-up.
    assert_eq!(count(&["WQE RDMA_WRITE", "inline=40"]), 3 * (6 + 12), "{trace}");
    assert_eq!(count(&["WQE RDMA_WRITE", "CQ_UPDATE"]), 3 * (6 + 12) / 3, "{trace}");
    for setting in ["512", "sl=5", "traffic_class=96", "timeout=9", "retry_cnt=3"] {
        assert_eq!(count(&["MODIFY_QP", setting]), 2 * 3, "{setting}: {trace}");
    }
}

#[test]
fn what_the_adapter_cannot_do_is_refused_before_any_traffic() {
    for (args, limit) in [
        (
            "send-bw -c ud -s 4097",
            "4097 bytes in a datagram, which is one MTU, but soft0 takes 4096",
        ),
        ("-I 5000", "5000 bytes of inline data (-I), but soft0 takes"),
        ("-t 40000 -s 8 write-bw", "(--tx-depth), but soft0 takes 32768"),
        ("-r 40000 -s 8 send-bw", "(--rx-depth), but the peer's soft0 takes 32768"),
        ("-o 200 read-bw", "(--outs), but soft0 takes"),
        ("-m 8192", "(--mtu), but soft0 takes 4096"),
        ("-x 9", "GID"),
        ("--pkey-index 999", "cannot make this RC queue pair"),
        ("--numa", "soft0 is on no bus"),
        ("--peer-cores 1023", "cannot pin to core 1023"),
        // The smaller sizes would fit.
        ("write-bw -a -t 64 --max-memory 100M", "the limit of --max-memory is 100 MiB"),
    ] {
        let (output, trace) = traced(args);
        assert!(trace.contains("QUERY_PORT"), "{args}: {trace}");
        assert!(output.stdout.is_empty() && !trace.contains(" WQE "), "{args}: {output:?}");
        assert_fails(output, 1, limit);
    }
}

#[test]
fn lost_messages_are_counted_and_stall_nothing() {
    for args in ["-c ud", "-c uc -b -q 2"] {
        let mut perf = perf(&format!("--json send-bw -s 64 -n 2000 {args}"));
        let report = json(&perf.env("IBKIT_FAULTS", "drop=0.1").output().unwrap(), 0);
        let flows = if args.contains("-b") { 4 } else { 1 };
        let lost = report["results"][0]["lost"].as_u64().unwrap();
        assert!(lost > 100 * flows && lost < 2000 * flows, "{report}");
        assert!(report["warnings"].to_string().contains(&format!("lost {lost} messages")));
    }
}

#[test]
fn wrong_payloads_are_found_with_other_options_too() {
    require!(needs::slow());
    for args in ["send-bw -c ud", "write-bw -c uc", "send-bw --srq -q 2 -I 8", "read-bw -b"] {
        let (follower, address) = listener();
        let leader = relayed(&format!("--json -s 8 -n 5 {args}"), &address, change_seed);
        for side in [leader, follower] {
            assert_fails(side.wait_with_output().unwrap(), 1, "wrong in 1 of 1 runs");
        }
    }
}

/// A device that takes 2 ms serves one message in flight 500 times a second at most. The last of 100
/// that are due within 5 ms then waits for 195 ms or more.
#[test]
fn an_offered_load_counts_the_wait_of_messages_that_are_held_up() {
    let mut perf = perf("--json read-lat -s 8 -n 100 -t 1 --rate 20000");
    let report = json(&perf.env("IBKIT_FAULTS", "delay=2ms..2ms").output().unwrap(), 0);
    let row = &report["results"][0];
    assert!(
        row["max_ns"].as_f64() > Some(190e6) && row["median_ns"].as_f64() > Some(90e6),
        "{row}"
    );
    assert!(report["warnings"].to_string().contains("of 20000 messages a second"), "{report}");
    let buckets = row["histogram"].as_array().unwrap();
    assert_eq!(buckets.iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>(), 100);
}

#[test]
fn an_offered_load_is_never_exceeded() {
    let report = verified("-s 8 -n 3 -q 10 --rate 1000");
    assert!(column(&report, "msg_per_s").iter().all(|it| it.as_f64() < Some(1000.1)), "{report}");
}

#[test]
fn threads_run_on_the_cores_that_were_named() {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let core = list.trim().rsplit([',', '-']).next().unwrap();
    let args = format!("--json send-lat -s 8 -D 1 --cores {core} --peer-cores {core}");
    let leader = perf(&args).spawn().unwrap();
    eventually(|| {
        let threads = fs::read_dir(format!("/proc/{}/task", leader.id())).unwrap().flatten();
        let mut all = threads.filter_map(|it| fs::read_to_string(it.path().join("status")).ok());
        all.any(|it| it.contains(&format!("Cpus_allowed_list:\t{core}\n"))).then_some(())
    });
    let report = json(&leader.wait_with_output().unwrap(), 0);
    assert_eq!(report["peer"]["pinned"], json!([core.parse::<u32>().unwrap()]));
    // The two sides have shared it.
    require!(needs::file("/proc/self/schedstat"));
    let busy = format!("had a busy core: a thread on core {core}");
    assert!(report["warnings"].to_string().contains(&busy), "{report}");
}
