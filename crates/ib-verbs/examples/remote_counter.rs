//! Threads that draw tickets from one counter by RDMA fetch-and-add, while its owner does nothing.
//!
//!     cargo run -p ib-verbs --example remote_counter

use std::sync::atomic::Ordering::Acquire;
use std::thread;
use std::time::Duration;

use ib_verbs::{Connection, QpOptions, RemoteBuffer, Request, Result};

const CLIENTS: u64 = 4;
const TICKETS: u64 = 1000;
const WAIT: Duration = Duration::from_secs(30);

fn main() -> Result<()> {
    let context = ib_soft::Fabric::private()?.device().open()?;
    let server = context.create_pd()?;
    let counter = server.buffer(8)?.expose_writable()?;

    let (mut responders, mut clients) = (Vec::new(), Vec::new());
    for _ in 0..CLIENTS {
        let responder = server.create_connection(&QpOptions::rc())?;
        let requester = context.create_pd()?.create_connection(&QpOptions::rc())?;
        responder.connect(&requester.address()?)?;
        requester.connect(&responder.address()?)?;
        responders.push(responder);
        let remote = counter.remote();
        clients.push(thread::spawn(move || draw(requester, remote)));
    }

    let mut tickets = Vec::new();
    for client in clients {
        tickets.extend(client.join().expect("no client panics")?);
    }
    tickets.sort_unstable();
    assert!(tickets.into_iter().eq(0..CLIENTS * TICKETS), "each ticket is drawn once");
    println!("{CLIENTS} clients drew {} different tickets", counter.atomic(0)?.load(Acquire));
    Ok(())
}

fn draw(mut connection: Connection, counter: RemoteBuffer) -> Result<Vec<u64>> {
    let (mut old, mut tickets) = (connection.pd().buffer(8)?, Vec::new());
    for _ in 0..TICKETS {
        connection.send.post(Request::fetch_add(old, counter, 1))?;
        old = connection.send.wait(WAIT)?.finish()?;
        tickets.push(u64::from_ne_bytes(old[..].try_into().expect("it has 8 bytes")));
    }
    Ok(tickets)
}
