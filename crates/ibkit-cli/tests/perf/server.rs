//! A server that goes on, whatever its clients do.

use std::io::{BufRead, BufReader};
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fs, io, thread};

use ibkit::cm::Options;
use ibkit_testing::{needs, require};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::{
    ENDLESS, assert_fails, column, eventually, json, listener_with, manager, perf, relayed,
};

struct Server {
    child: Child,
    address: String,
    /// Its line for each client.
    log: Receiver<String>,
}

impl Server {
    fn start(args: &str) -> Self {
        let (mut child, address) = listener_with(&format!("--keep-listening {args}"));
        let (errors, mut tables) = (child.stderr.take().unwrap(), child.stdout.take().unwrap());
        let (sender, log) = mpsc::channel();
        thread::spawn(move || io::copy(&mut tables, &mut io::sink()));
        thread::spawn(move || {
            BufReader::new(errors).lines().try_for_each(|it| sender.send(it.ok()?).ok())
        });
        Self { child, address, log }
    }

    #[track_caller]
    fn logs(&self, text: &str) {
        let line = self.log.recv_timeout(Duration::from_secs(60)).unwrap();
        assert!(line.contains(text), "{line}");
    }

    #[track_caller]
    fn serves(&self, args: &str) -> Value {
        let client = perf(&format!("--json -n 9 -s 64 --connect {} {args}", self.address)).output();
        let report = json(&client.unwrap(), 0);
        self.logs("served 127.0.0.1:");
        report
    }

    /// Starts a client, and returns once its run has begun here.
    fn busy_with(&self, args: &str) -> Child {
        let client = perf(&format!("{args} -s 8 {ENDLESS} --connect {}", self.address)).spawn();
        let mut client = client.unwrap();
        let mut table = BufReader::new(client.stdout.as_mut().unwrap()).lines();
        assert!(table.any(|line| line.unwrap().ends_with("payload")));
        thread::sleep(Duration::from_millis(200));
        client
    }

    fn count(&self, what: &str) -> usize {
        fs::read_dir(format!("/proc/{}/{what}", self.child.id())).unwrap().count()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
fn each_client_brings_its_own_options() {
    let server = Server::start("--max-memory 1G");
    assert_eq!(column(&server.serves("send-bw -c ud -q 2 --srq"), "iters"), [18]);
    let report = server.serves("write-bw -b -q 70 --threads 2 -m 256");
    assert_eq!(column(&report, "iters"), [630]);
    assert_eq!(report["peer"]["adapter"]["mtu"], 256);
}

#[test]
fn it_survives_killed_clients_and_keeps_nothing_of_them() {
    let server = Server::start("--max-memory 1G");
    server.serves("send-lat");
    let held = || [server.count("task"), server.count("fd")];
    let before = held();
    for args in ["send-lat", "send-bw -b", "write-bw", "send-bw -c ud -e"] {
        let mut client = server.busy_with(args);
        client.kill().and_then(|()| client.wait()).unwrap();
        server.logs("dropped 127.0.0.1:");
    }
    server.serves("send-lat");
    eventually(|| held().iter().zip(before).all(|(now, before)| *now <= before + 1).then_some(()));
}

#[test]
fn it_gives_up_on_a_stopped_client() {
    require!(needs::long());
    let server = Server::start("--max-memory 1G");
    let mut client = server.busy_with("write-bw");
    kill(Pid::from_raw(client.id() as i32), Signal::SIGSTOP).unwrap();
    server.logs("has said nothing for 20s");
    client.kill().and_then(|()| client.wait()).unwrap();
    server.serves("send-lat");
}

#[test]
fn it_survives_garbage() {
    let server = Server::start("--max-memory 1G");
    let (deep, long) = ("[".repeat(4000) + "\n", vec![b'x'; 4096]);
    for (bytes, times, cause) in [
        (&b"GET / HTTP/1.1\r\n"[..], 1, "not this version"),
        (b"\xff\x00\n", 1, "not this version"),
        (deep.as_bytes(), 1, "not this version"),
        (&long, 512, "not this version"),
        (b"\"End\"\n", 1, "sent End out of turn"),
        (b"{\"Failed\":\"a\\u001b[2Jb\"}\n", 1, "the peer failed: a [2Jb"),
    ] {
        let mut stranger =
            manager().connect(&server.address, &Options::new().receives(1, 4096)).unwrap();
        for _ in 0..times {
            stranger.send.post(stranger.pd().register(bytes.into()).unwrap()).unwrap();
            // The server may hang up on the last before it has acknowledged it.
            let _ = stranger.send.wait(Duration::from_secs(20));
        }
        server.logs(cause);
    }
    server.serves("send-lat");
}

#[test]
fn it_holds_a_client_to_its_limits_though_that_ignores_them() {
    require!(needs::slow());
    let server = Server::start("--max-memory 16M");
    let honest = perf(&format!("send-bw -s 1M -r 64 --connect {}", server.address)).output();
    let limit = "the limit of --max-memory is 16 MiB";
    assert_fails(honest.unwrap(), 1, &format!("for the peer's soft0, but {limit}"));
    server.logs(limit);

    for (place, value, cause) in [
        ("/Start/run/size", json!(200 << 20), limit),
        ("/Start/run/size", json!(0), "a size is from 1 B"),
        ("/Start/run/queues/rx_depth", json!(u32::MAX), "but soft0 takes 32768"),
        ("/Start/run/queues/post_list", json!(u32::MAX), "contradict"),
        ("/Start/run/queues/tx_depth", json!(0), "contradict"),
        ("/Start/run/options/threads", json!(0), "changed its options"),
        ("/Start/offers", json!([]), "other threads than agreed"),
        ("/Start/offers/0/addresses/0", json!("x"), "address is wrong"),
        ("/Done/requests", json!([[1, 2]]), "other queue pairs than agreed"),
        ("/Hello/protocol", json!(0), "the client has protocol 0"),
    ] {
        let client = relayed("send-bw -s 8 -n 5", &server.address, |message| {
            message.pointer_mut(place).into_iter().for_each(|it| *it = value.clone());
        });
        server.logs(cause);
        assert_eq!(client.wait_with_output().unwrap().status.code(), Some(1), "{place}");
    }

    // By default a client keeps within the limit, and says so.
    let client = perf(&format!("--json send-bw -s 4M -n 3 --connect {}", server.address)).output();
    let report = json(&client.unwrap(), 0);
    assert!(report["warnings"].to_string().contains("keeps only 2 requests in flight"), "{report}");
}
