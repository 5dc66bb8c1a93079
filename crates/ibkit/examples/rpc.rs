//! An RPC server under tokio, and many clients that call it at once.
//!
//!     cargo run --features tokio --example rpc -- --clients 100
//!
//! A call is a number and a text, and its reply has the same number and the text in capitals. The
//! number lets a client have many calls under way, and the server answer them in any order.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ibkit::cm::{Manager, Options};
use ibkit::tokio::{Connection, Listener};
use ibkit::{Devices, ErrorKind};
use tokio::task::JoinSet;

/// How many calls a client has under way, and how long a call or a reply may be.
const WINDOW: usize = 8;
const MAX_LEN: usize = 256;

/// Runs a server and its clients, on the kernel's devices or else on the embedded one.
#[derive(Parser)]
struct Args {
    /// Where to listen; with hardware, an address of its interface
    #[arg(default_value = "127.0.0.1:0")]
    address: String,
    /// How many clients connect
    #[arg(long, default_value_t = 100)]
    clients: u32,
    /// How many calls each makes
    #[arg(long, default_value_t = 100)]
    calls: u32,
    /// Use the embedded device, even if the kernel has one
    #[arg(long)]
    embedded: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let choose = if args.embedded { Devices::embedded } else { Devices::system_or_embedded };
    let manager = choose().manager()?;
    let listener = Listener::bind(&manager, args.address, &options()).await?;
    let (address, start) = (listener.local_addr(), Instant::now());

    let clients = (0..args.clients).map(|_| client(manager.clone(), address, args.calls));
    tokio::select! {
        outcome = serve(listener) => outcome?,
        outcomes = JoinSet::from_iter(clients).join_all() => outcomes.into_iter().try_for_each(|it| it)?,
    }
    println!("{} clients made {} calls each in {:.2?}", args.clients, args.calls, start.elapsed());
    Ok(())
}

fn options() -> Options {
    Options::new().receives(WINDOW as u32, MAX_LEN).send_depth(WINDOW as u32)
}

async fn serve(listener: Listener) -> Result<()> {
    loop {
        let connection = listener.accept().await?;
        tokio::spawn(async move {
            match answer_calls(&connection).await {
                Err(error) if error.kind() != ErrorKind::Disconnected => {
                    eprintln!("{}: {error}", connection.peer_addr());
                }
                _ => {}
            }
        });
    }
}

/// Answers one client's calls, with a worker for each that may be under way.
async fn answer_calls(connection: &Connection) -> ibkit::Result<()> {
    let mut workers = JoinSet::new();
    for mut reply in connection.pd().buffers(WINDOW, MAX_LEN)? {
        let connection = connection.clone();
        workers.spawn(async move {
            loop {
                let call = connection.recv().await?;
                let number = call.immediate().unwrap_or(0);
                reply.copy_from(&call)?;
                // This gives the call's buffer back to the pool.
                drop(call);
                reply.make_ascii_uppercase();
                reply = connection.send_with(reply, number).await?;
            }
        });
    }
    // A worker ends only with the connection, or is cancelled when the runtime shuts down.
    workers.join_next().await.and_then(Result::ok).unwrap_or(Ok(()))
}

async fn client(manager: Manager, address: SocketAddr, calls: u32) -> Result<()> {
    let connection = Connection::connect(&manager, address, &options()).await?;
    let (mut call, mut waiting) = (connection.pd().buffer(MAX_LEN)?, HashSet::new());
    let mut numbers = 0..calls;
    loop {
        while waiting.len() < WINDOW
            && let Some(number) = numbers.next()
        {
            call.copy_from(format!("call {number}").as_bytes())?;
            call = connection.send_with(call, number).await?;
            waiting.insert(number);
        }
        if waiting.is_empty() {
            return Ok(());
        }
        let reply = connection.recv().await?;
        let number = reply.immediate().filter(|it| waiting.remove(it)).context("a stray reply")?;
        ensure!(reply[..] == *format!("CALL {number}").as_bytes(), "reply {number} is wrong");
    }
}
