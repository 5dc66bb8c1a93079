//! `ibkit perf` and `ibkit devices`, run as a user would, each on a fabric of its own.

use std::io::{self, BufRead, BufReader};
use std::process::{self, Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use ibkit::cm::{Manager, Options, Receiver, Sender};
use ibkit_testing::require;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

mod perf {
    mod files;
    mod gate;
    mod options;
    mod server;
    mod transfer;
}

const IBKIT: &str = env!("CARGO_BIN_EXE_ibkit");
/// Enough to keep a run going until the test ends it.
const ENDLESS: &str = "--iters 100000000";

fn fabric() -> String {
    format!("cli-{}-{:?}", process::id(), thread::current().id()).replace(['(', ')'], "")
}

/// The connection manager of this test's fabric.
fn manager() -> Manager {
    let fabric = ibkit::soft::Fabric::named(&fabric());
    fabric.unwrap().manager()
}

fn ibkit(args: &str) -> Command {
    let mut command = Command::new(IBKIT);
    command.env("IBKIT_FABRIC", fabric());
    command.args(args.split(' '));
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn perf(args: &str) -> Command {
    ibkit(&format!("perf --device soft0 {args}"))
}

#[track_caller]
fn json(output: &Output, status: i32) -> Value {
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_fails(output: Output, status: i32, cause: &str) {
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    assert!(errors.contains(cause), "{errors}");
}

fn column(report: &Value, key: &str) -> Vec<Value> {
    let rows = report["results"].as_array().unwrap();
    rows.iter().map(|row| row[key].clone()).collect()
}

/// Starts a follower on a free port of loopback, and returns its address too.
fn listener() -> (Child, String) {
    listener_with("--json")
}

fn listener_with(args: &str) -> (Child, String) {
    let mut child = perf(&format!("{args} --listen 127.0.0.1:0")).spawn().unwrap();
    let mut line = String::new();
    let errors = child.stderr.as_mut().unwrap();
    BufReader::new(errors).read_line(&mut line).unwrap();
    let address = line.trim().strip_prefix("listening at ").expect(&line);
    (child, address.into())
}

fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(15), "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The parent of a process that has not ended.
fn parent(pid: i32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z")?;
    fields.next()?.parse().ok()
}

/// Starts a run that does not end, and returns its peer's id too.
fn endless(test: &str) -> (Child, i32) {
    let leader = perf(&format!("{test} --size 8 {ENDLESS}")).spawn().unwrap();
    let peer = eventually(|| {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.find(|&pid| parent(pid) == Some(leader.id()))
    });
    // Either outcome is right at any moment, but the middle of the run is the hard one.
    thread::sleep(Duration::from_millis(200));
    (leader, peer)
}

#[test]
fn every_test_runs_at_two_sizes_and_is_verified() {
    let output = perf("--json").output().unwrap();
    let report = json(&output, 0);
    assert_eq!(output.stderr, b"", "progress is for terminals");
    assert_eq!([&report["device"], &report["provider"]], ["soft0", "ipath"]);
    let mut tests = column(&report, "test");
    tests.dedup();
    let names = "send-lat send-bw write-lat write-bw read-lat read-bw atomic-lat";
    assert_eq!(tests, names.split(' ').collect::<Vec<_>>());
    assert_eq!(column(&report, "size"), [8, 1 << 20].repeat(7)[..13]);
    assert_eq!(column(&report, "verified"), [true; 13]);
    for key in ["median_ns", "p99_ns", "gb_per_s", "msg_per_s"] {
        let is_positive = |figure: &Value| figure.as_f64() > Some(0.0);
        assert!(column(&report, key).iter().all(is_positive), "{key}");
    }
}

#[test]
fn odd_sizes_and_counts_are_kept_to() {
    for (size, iters) in [(1, 300), (13, 1), (4099, 65), (300_000, 7)] {
        let output = perf(&format!("--json --size {size} --iters {iters}")).output();
        let report = json(&output.unwrap(), 0);
        assert_eq!(column(&report, "size"), [size, size, size, size, size, size, 8]);
        assert_eq!(column(&report, "iters"), [iters; 7]);
        assert_eq!(column(&report, "verified"), [true; 7]);
    }
}

#[test]
fn the_table_names_the_device() {
    let output = perf("read-bw --size 64K --iters 5").output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(lines[0], "soft0 (provider ipath)");
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    for fact in [kernel.trim(), "firmware", "MTU 4096", "connection=rc"] {
        assert!(lines[1..4].iter().any(|line| line.contains(fact)), "{table}");
    }
    assert!(lines[6].starts_with("read-bw       64 KiB") && lines[6].ends_with("verified"));
}

#[test]
fn both_ends_of_a_session_by_address_report_the_same() {
    let (follower, address) = listener();
    let leader = perf(&format!("--json --iters 20 --connect {address}")).output();
    let ours = json(&leader.unwrap(), 0);
    let theirs = json(&follower.wait_with_output().unwrap(), 0);
    assert_eq!(column(&ours, "verified"), [true; 13]);
    for key in ["test", "size", "iters", "verified"] {
        assert_eq!(column(&ours, key), column(&theirs, key));
    }
}

/// Passes messages on until either connection ends, and then ends the other.
fn forward(mut from: Receiver, mut to: Sender, change: impl Fn(&[u8]) -> Vec<u8>) {
    let mut pass_one = || -> ibkit::Result<()> {
        let message = from.wait(Duration::MAX)?.finish()?;
        to.post(to.control().pd().register(change(&message))?)?;
        to.wait(Duration::MAX)?.finish()?;
        // A side that has hung up may have left more messages, and the next wait gives those.
        let _ = from.post(message);
        Ok(())
    };
    while pass_one().is_ok() {}
    to.link().disconnect();
}

/// Puts a relay between a leader with `args` and the follower at `address`, which passes the leader's
/// messages through `change`. Returns the leader once the session has ended.
fn relayed(args: &str, address: &str, change: impl Fn(&mut Value)) -> Child {
    let (manager, options) = (manager(), Options::new().receives(4, 4096));
    let mut relay = manager.listen("127.0.0.1:0", &options).unwrap();
    let leader = perf(&format!("{args} --connect {}", relay.local_addr())).spawn().unwrap();
    let near = relay.accept().unwrap();
    let far = manager.connect(address, &options).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| forward(far.recv, near.send, <[u8]>::to_vec));
        forward(near.recv, far.send, |line| {
            let Ok(mut message) = serde_json::from_slice::<Value>(line) else {
                return line.to_vec();
            };
            change(&mut message);
            format!("{message}\n").into()
        });
    });
    leader
}

/// Makes the two sides expect different bytes.
fn change_seed(message: &mut Value) {
    if let Some(seed) = message.pointer_mut("/Start/run/seed") {
        *seed = (!seed.as_u64().unwrap()).into();
    }
}

#[test]
fn wrong_payloads_fail_every_test() {
    let (follower, address) = listener();
    let leader = relayed("--json --iters 5", &address, change_seed);
    for side in [leader, follower] {
        let output = side.wait_with_output().unwrap();
        assert_eq!(column(&json(&output, 1), "verified"), [false; 13]);
        assert_fails(output, 1, "the payload was wrong in 13 of 13 runs");
    }
}

#[test]
fn a_dead_peer_is_an_error_that_says_so() {
    for test in ["send-lat", "send-bw", "write-lat", "write-bw", "read-lat"] {
        let (mut leader, peer) = endless(test);
        kill(Pid::from_raw(peer), Signal::SIGKILL).unwrap();
        eventually(|| leader.try_wait().unwrap());
        assert_fails(leader.wait_with_output().unwrap(), 1, "the peer has gone away");
    }
}

#[test]
fn the_peer_does_not_outlive_a_killed_leader() {
    for test in ["send-bw", "write-lat", "read-bw"] {
        let (mut leader, peer) = endless(test);
        leader.kill().unwrap();
        leader.wait().unwrap();
        eventually(|| parent(peer).is_none().then_some(()));
    }
}

#[test]
fn a_listener_refuses_another_protocol() {
    let (follower, address) = listener();
    let mut stranger = manager().connect(address, &Options::new()).unwrap();
    let hello = stranger.pd().register(b"hello\n".into()).unwrap();
    stranger.send.post(hello).unwrap();
    assert_fails(follower.wait_with_output().unwrap(), 1, "not this version of `ibkit perf`");
}

#[test]
fn wrong_usage_has_status_2() {
    for (args, cause) in [
        ("send", "send-lat"),
        ("--size 0", "from 1 B to 256 MiB"),
        ("--size 1G", "from 1 B to 256 MiB"),
        ("--size big", "such as 100, 64K or 1MiB"),
        ("--iters 0", "--iters"),
        ("atomic-lat --size 64", "always 8 bytes"),
        ("--connect 127.0.0.1", "HOST:PORT"),
        ("--listen 127.0.0.1:0 --size 8", "cannot be used with"),
        ("--listen 127.0.0.1:0 -q 2", "cannot be used with"),
        ("--listen 127.0.0.1:0 --keep-listening --json", "has no end"),
        ("read-bw -c uc", "UC has only sends and writes"),
        ("write-bw -c UD", "UD has only sends"),
        ("send-lat -b", "--bidirectional is for streams"),
        ("write-lat -e", "no completion"),
        ("write-bw --srq", "only sends use --srq"),
        ("-t 8 -l 9", "--post-list cannot exceed --tx-depth"),
        ("--threads 3 -q 2", "each of --threads needs one of --qps"),
        ("-n 5 -D 1", "cannot be used with"),
        ("-D 0", "a positive number of seconds"),
        ("-m 1500", "256, 512, 1024, 2048 or 4096"),
        ("-S 16", "--sl"),
        ("--cores 3-1", "such as 3 or 0,2-5"),
        ("--repeat 2", "--repeat"),
    ] {
        assert_fails(perf(args).output().unwrap(), 2, cause);
    }
}

#[test]
fn an_unknown_device_is_answered_with_the_known_ones() {
    for args in ["perf --device none0", "devices --provider none"] {
        assert_fails(ibkit(args).output().unwrap(), 1, "soft0");
    }
}

#[test]
fn devices_lists_ports_and_gids() {
    let list = json(&ibkit("--json devices --device soft0").output().unwrap(), 0);
    assert_eq!([&list[0]["name"], &list[0]["provider"]], ["soft0", "ipath"]);
    let port = &list[0]["ports"][0];
    assert_eq!(port["state"], "active");
    assert!(port["gids"][0]["gid"].as_str().unwrap().starts_with("fe80:0000:"));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    for args in ["devices", "devices --json", "perf --device soft0"] {
        // Another test's fork may hold the reading end for a moment, and then the write succeeds.
        let output = eventually(|| {
            let (_, writer) = io::pipe().unwrap();
            Some(ibkit(args).stdout(writer).output().unwrap()).filter(|it| !it.status.success())
        });
        assert_eq!((output.status.code(), &*output.stderr), (Some(1), &b""[..]));
    }
}

#[test]
fn the_command_needs_no_rdma_library() {
    let readelf = require!(ibkit_testing::needs::program("readelf"));
    let output = Command::new(readelf).args(["--dynamic", IBKIT]).output();
    let table = String::from_utf8(output.unwrap().stdout).unwrap();
    let needed: Vec<_> = table.lines().filter(|it| it.contains("(NEEDED)")).collect();
    assert!(!needed.is_empty(), "{table}");
    let runtime = ["[libc.", "[libm.", "[libdl.", "[libpthread.", "[libgcc_s.", "[ld-linux"];
    for entry in needed {
        assert!(runtime.iter().any(|name| entry.contains(name)), "{entry}");
    }
}
