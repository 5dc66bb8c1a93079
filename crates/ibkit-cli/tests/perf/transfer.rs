//! `ibkit perf transfer`.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::{
    assert_fails, change_seed, column, endless, eventually, ibkit, json, listener, listener_with,
    perf, relayed,
};

/// 64 pages.
const SMALL: &str = "transfer --json -s 4K --region 256K";

/// Its one row. Without `--device`, `args` must choose the embedded device.
#[track_caller]
fn verified(args: &str) -> Value {
    let report = json(&ibkit(&format!("perf {args}")).output().unwrap(), 0);
    assert_eq!(column(&report, "verified"), [true], "{args}: {report}");
    assert!(!report["warnings"].to_string().contains("without a queue pair"), "{report}");
    report["results"][0].clone()
}

/// The name of each adapter, and the bytes that it has carried.
fn carried(row: &Value) -> (Vec<&str>, Vec<u64>) {
    let adapters = row["adapters"].as_array().unwrap().iter();
    adapters.map(|it| (it["device"].as_str().unwrap(), it["bytes"].as_u64().unwrap())).unzip()
}

#[test]
fn by_default_pages_of_64_kib_fill_64_mib_or_more() {
    let row = verified("transfer --json -d soft0 -n 1");
    assert_eq!([&row["test"], &row["size"]], [&json!("transfer"), &json!(65_536)]);
    assert!(row["region"].as_u64() >= Some(64 << 20), "{row}");
    assert_eq!(row["region"], row["tx_depth"].as_u64().unwrap() << 16);
}

#[test]
fn pages_move_either_way_in_either_memory_on_both_models() {
    for model in ["ipath", "connectx"] {
        for args in ["-q 1", "--pull -t 7", "--own-memory -t 50", "--own-memory --pull -q 4"] {
            let row = verified(&format!("{SMALL} --model {model} -n 150 {args}"));
            assert_eq!([&row["iters"], &row["region"]], [150, 256 << 10]);
            // The warm-up is one round.
            assert_eq!(carried(&row).1, [(64 + 150) * 4096], "{model} {args}");
            let [rate, pages] = ["gb_per_s", "msg_per_s"].map(|it| row[it].as_f64().unwrap());
            assert!((rate * 1e9 / pages / 4096.0 - 1.0).abs() < 1e-9, "{row}");
        }
    }
}

#[test]
fn odd_sizes_and_a_time_are_kept_to() {
    for args in
        ["-s 1 --region 9", "-s 13 --region 1K --pull", "-s 1100000 --region 3M --own-memory"]
    {
        let row = verified(&format!("transfer --json -d soft0 -D 0.01 {args}"));
        assert!(row["seconds"].as_f64() >= Some(0.01), "{row}");
    }
}

#[test]
fn no_two_pages_share_a_work_request() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut perf = perf(&format!("{SMALL} --model connectx -n 200"));
    json(&perf.env("IBKIT_TRACE", file.path()).output().unwrap(), 0);
    assert_eq!(fs::read_to_string(file).unwrap().matches("WQE RDMA_WRITE").count(), 64 + 200);
}

#[test]
fn every_adapter_or_each_named_one_carries_a_share() {
    let pages = format!("{SMALL} -t 8 -n 200 --devices 3");
    for (args, names) in [
        (pages.clone(), &["soft0", "soft1", "soft2"][..]),
        (format!("{pages} -d soft2 -d soft1"), &["soft2", "soft1"]),
    ] {
        let row = verified(&args);
        let (devices, bytes) = carried(&row);
        assert!(devices == names && !bytes.contains(&0), "{row}");
    }
}

#[test]
fn a_lost_adapter_is_a_warning() {
    let mut perf = ibkit(&format!("perf {SMALL} -t 8 -n 400 --devices 2"));
    let report = json(&perf.env("IBKIT_FAULTS", "adapter-down=soft1:200").output().unwrap(), 0);
    assert!(report["warnings"].to_string().contains("without a queue pair: soft1"), "{report}");
}

#[test]
fn a_server_reports_the_same_and_has_the_region_keep_to_its_limit() {
    let (server, address) = listener_with("--json --max-memory 2M --devices 2 -d soft1");
    let client =
        ibkit(&format!("perf transfer --json -n 9 --devices 2 --connect {address}")).output();
    let reports = [client, server.wait_with_output()].map(|it| json(&it.unwrap(), 0));
    for key in ["test", "size", "region", "iters", "verified"] {
        assert_eq!(column(&reports[0], key), column(&reports[1], key));
    }
    assert!(reports[0]["results"][0]["region"].as_u64() < Some(2 << 20));
    assert_eq!(reports[0]["peer"]["rails"], json!(["soft0", "soft1"]));
    let warnings = reports[0]["warnings"].to_string();
    assert!(warnings.contains("to stay within a limit of the peer's soft0"), "{warnings}");

    let output = perf("transfer --region 8M --max-memory 2M").output().unwrap();
    assert_fails(output, 1, "the limit of --max-memory is 2 MiB; lower --region");
}

#[test]
fn wrong_or_missing_pages_fail_the_run() {
    /// Has the follower expect one page more than has come.
    fn overstate(message: &mut Value) {
        message.pointer_mut("/Done/requests/0/0").into_iter().for_each(|it| *it = json!(64 + 6));
    }
    let changes: [(_, fn(&mut Value)); 3] =
        [("-n 5", change_seed), ("-n 5 --pull", change_seed), ("-n 5", overstate)];
    for (args, change) in changes {
        let (follower, address) = listener();
        let leader = relayed(&format!("{SMALL} {args}"), &address, change);
        for side in [leader, follower] {
            assert_fails(side.wait_with_output().unwrap(), 1, "wrong in 1 of 1 runs");
        }
    }
}

#[test]
fn a_server_refuses_a_region_that_the_command_line_could_not_ask_for() {
    for pages in [0, u32::MAX] {
        let (follower, address) = listener();
        let leader = relayed(SMALL, &address, |message| {
            message.pointer_mut("/Start/run/pages").into_iter().for_each(|it| *it = json!(pages));
        });
        for side in [leader, follower] {
            assert_fails(side.wait_with_output().unwrap(), 1, "contradict");
        }
    }
}

#[test]
fn a_dead_peer_is_an_error_that_says_so() {
    let (mut leader, peer) = endless("transfer --region 1K");
    kill(Pid::from_raw(peer), Signal::SIGKILL).unwrap();
    eventually(|| leader.try_wait().unwrap());
    assert_fails(leader.wait_with_output().unwrap(), 1, "the peer has gone away");
}

#[test]
fn all_sizes_that_fit_the_region_go_into_the_table_and_the_files() {
    let directory = tempfile::tempdir().unwrap();
    let mut perf = perf("transfer -a --region 64 -n 3 --csv out.csv --plot out.svg");
    let table = String::from_utf8(perf.current_dir(&directory).output().unwrap().stdout).unwrap();
    assert_eq!(table.lines().filter(|it| it.ends_with("verified")).count(), 5, "{table}");
    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
    assert!(read("out.csv").contains("\ntransfer,32,3,") && read("out.svg").contains("transfer"));
}

#[test]
fn a_baseline_is_only_for_as_many_adapters() {
    let (directory, core) = (tempfile::tempdir().unwrap(), nix::sched::sched_getcpu().unwrap());
    let run = |args| {
        let usual = format!("{SMALL} -n 9 --repeat 6 --cores {core} --peer-cores {core}");
        ibkit(&format!("perf {usual} {args}")).current_dir(&directory).output().unwrap()
    };
    json(&run("--devices 1 --save-baseline b.json"), 0);
    assert_fails(run("--devices 2 --baseline b.json"), 1, "the baseline has adapters=1");
}

#[test]
fn options_that_mean_nothing_here_or_elsewhere_have_status_2() {
    for (args, cause) in [
        ("transfer -c uc", "only on RC"),
        ("transfer -b", "drop --bidirectional"),
        ("transfer --threads 2", "drop --threads"),
        ("transfer -q 5", "at most 4"),
        ("transfer -l 2", "-t sets the pages"),
        ("transfer --srq", "no receives"),
        ("transfer -e", "drop --events"),
        ("transfer --rate 5", "drop --rate"),
        ("transfer -A fetch-add", "no atomics"),
        ("transfer --own-memory --huge-pages", "cannot be used with"),
        ("transfer --region 100K", "has room for 1 of the pages of 64 KiB, but needs 2 to"),
        ("transfer --region 1M -t 17", "needs 17 to"),
        ("transfer -d soft0", "names soft0 twice"),
        ("write-bw -d soft1", "more than one --device"),
        ("--pull", "are for `ibkit perf transfer`"),
        ("read-bw --region 1M", "are for `ibkit perf transfer`"),
    ] {
        assert_fails(perf(args).output().unwrap(), 2, cause);
    }
}
