//! Times streams and messages on the embedded device, beside TCP on loopback and stock `rstream`.
//! docs/performance.md has the method.

mod pipe;
mod server;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, net, thread};

use anyhow::{Context, Result, anyhow};
use benches::{Cores, Running, converse, median};
use ibkit::cm::Manager;
use ibkit::soft::Fabric;
use ibkit::stream::{self, Options, tokio::Messages, tokio::RdmaStream};
use tokio::runtime::Builder;

use self::pipe::{Async, Blocking, Exchange, Watched};

const TURNS: usize = 15;
const CROWD: usize = 10_000;
const EXCHANGES: [Exchange; 7] = [
    Exchange { is_round_trip: true, size: 64, count: 2000 },
    Exchange { is_round_trip: true, size: 4 << 10, count: 2000 },
    Exchange { is_round_trip: true, size: 64 << 10, count: 500 },
    Exchange { is_round_trip: false, size: 64, count: 20_000 },
    Exchange { is_round_trip: false, size: 4 << 10, count: 10_000 },
    Exchange { is_round_trip: false, size: 64 << 10, count: 2000 },
    Exchange { is_round_trip: false, size: 1 << 20, count: 128 },
];

fn main() -> Result<()> {
    if env::args().nth(1).is_some_and(|role| role == "--server") {
        return server::run();
    }
    let (cores, fabric) = (Cores::choose()?, Fabric::private()?);
    let mut command = Command::new(env::current_exe()?);
    command.arg("--server").env(Fabric::VARIABLE, fabric.name());
    let mut server = cores.on_second(|| Running::start(&mut command))?;
    let line = server.first_message()?;
    let addresses = Vec::from_iter(line.split_whitespace());
    let [compared @ .., alone, crowded]: [&str; 8] =
        addresses.try_into().map_err(|_| anyhow!("the server says: {line}"))?;
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let manager = fabric.manager();
    cores.on_first(|| runtime.block_on(compare(&manager, compared)))?;
    println!("\n| Stock `rstream` under `ibkit run` | |\n|---|--:|");
    for exchange in [EXCHANGES[0], EXCHANGES[5]] {
        let times = (0..3).map(|_| rstream(cores, &fabric, exchange)).collect::<Result<_>>()?;
        println!(
            "| {} | {} |",
            exchange.name(),
            exchange.figure(median(times).context("no turn")?)
        );
    }
    cores.on_first(|| runtime.block_on(crowd(&manager, [alone, crowded], server.id())))
}

impl Exchange {
    fn name(self) -> String {
        let kind = if self.is_round_trip { "round trip" } else { "writes" };
        match self.size {
            size @ ..1024 => format!("{kind} of {size} bytes"),
            size => format!("{kind} of {} KiB", size >> 10),
        }
    }

    fn figure(self, ns: f64) -> String {
        match self.is_round_trip {
            true => format!("{:.2} µs", ns / 1e3),
            false => format!("{:.2} GB/s", self.size as f64 / ns),
        }
    }
}

/// Each column's median over the turns, and the median of the first column's time over its own.
fn medians<const N: usize>(turns: &[[f64; N]]) -> [(f64, f64); N] {
    let of = |pick: &dyn Fn(&[f64; N]) -> f64| median(turns.iter().map(pick).collect());
    std::array::from_fn(|column| {
        of(&|turn| turn[column]).zip(of(&|turn| turn[0] / turn[column])).unwrap_or_default()
    })
}

async fn compare(manager: &Manager, addresses: [&str; 6]) -> Result<()> {
    let mut tcp = Async(tokio::net::TcpStream::connect(addresses[0]).await?);
    let mut tokio = Async(RdmaStream::connect(manager, addresses[1]).await?);
    let mut messages = Messages::connect(manager, addresses[2]).await?;
    let mut std_tcp = Blocking(net::TcpStream::connect(addresses[3])?);
    let mut blocking = Blocking(stream::RdmaStream::connect(manager, addresses[4])?);
    let mut watched = Watched(stream::RdmaStream::connect(manager, addresses[5])?);
    tcp.0.set_nodelay(true).and(std_tcp.0.set_nodelay(true))?;

    println!("| | tokio's TCP | tokio's stream | Messages | std's TCP | Blocking | Descriptor |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for exchange in EXCHANGES {
        let mut turns = Vec::new();
        for _ in 0..TURNS {
            turns.push([
                exchange.time(&mut tcp).await?,
                exchange.time(&mut tokio).await?,
                exchange.time(&mut messages).await?,
                exchange.time(&mut std_tcp).await?,
                exchange.time(&mut blocking).await?,
                exchange.time(&mut watched).await?,
            ]);
        }
        let [(first, _), others @ ..] = medians(&turns);
        let others =
            others.map(|(ns, ratio)| format!(" {} (**{ratio:.1}**) |", exchange.figure(ns)));
        println!("| {} | {} |{}", exchange.name(), exchange.figure(first), others.concat());
    }
    Ok(())
}

/// The nanoseconds for each write, as [`Exchange::time`] counts them.
fn rstream(cores: Cores, fabric: &Fabric, exchange: Exchange) -> Result<f64> {
    let ibkit = env::current_exe()?.with_file_name("ibkit");
    let count = 10 * exchange.count;
    let (writes, rounds) = if exchange.is_round_trip { (1, count) } else { (count, 1) };
    let side = || {
        let mut run = Command::new(&ibkit);
        run.env(Fabric::VARIABLE, fabric.name()).args(["run", "--", "rstream"]);
        run.args([format!("-S{}", exchange.size), format!("-C{writes}"), format!("-I{rounds}")]);
        run
    };
    let output = converse(cores, side().args(["-b", "127.0.0.1"]), |_| {
        // It does not say when it listens.
        thread::sleep(Duration::from_millis(500));
        let mut client = side();
        client.args(["-s", "127.0.0.1"]);
        Ok(client)
    })?;
    // The last column is the microseconds for one write in one direction.
    let last = output.split_whitespace().last().and_then(|it| it.parse::<f64>().ok());
    let micros = last.with_context(|| format!("rstream gave no figure:\n{output}"))?;
    Ok(micros * if exchange.is_round_trip { 2e3 } else { 1e3 })
}

/// Both listeners are shared, as are the clients of each. One of them gets the idle connections.
async fn crowd(manager: &Manager, addresses: [&str; 2], server: u32) -> Result<()> {
    let options = [Options::new().shared(1), Options::new().shared(1)];
    let connect = |at: usize| RdmaStream::connect_with(manager, addresses[at], &options[at]);
    let (mut alone, mut crowded) = (Async(connect(0).await?), Async(connect(1).await?));
    // This touches every buffer of the queues, which is no cost of the connections.
    EXCHANGES[5].time(&mut crowded).await?;
    let memory = || anyhow::Ok(proportional_kib(server)? + proportional_kib(std::process::id())?);
    let (before, start) = (memory()?, Instant::now());
    for _ in 0..CROWD {
        let mut idle = Async(connect(1).await?);
        // Each has been used, so that its queues are resident.
        Exchange { count: 20, ..EXCHANGES[0] }.time(&mut idle).await?;
        tokio::spawn(pipe::serve(idle));
    }
    let each = start.elapsed() / CROWD as u32;
    println!("\n| With {CROWD} idle connections on one SRQ | |\n|---|--:|");
    println!("| to connect one, and use it 20 times | {each:.0?} |");
    println!(
        "| memory for each end of one | {:.1} KiB |",
        (memory()? - before) / 2.0 / CROWD as f64
    );

    // Long enough for a probe of the peer's host.
    let (idle, before) = (Duration::from_secs(12), processor_ns(server)?);
    tokio::time::sleep(idle).await;
    let share = (processor_ns(server)? - before) / idle.as_nanos() as f64;
    println!("| the server's share of a core | {:.3}% |", share * 100.0);
    for exchange in [EXCHANGES[0], EXCHANGES[5]] {
        let mut turns = Vec::new();
        for _ in 0..TURNS {
            turns.push([exchange.time(&mut alone).await?, exchange.time(&mut crowded).await?]);
        }
        let [(alone, _), (crowded, ratio)] = medians(&turns);
        let [alone, crowded] = [alone, crowded].map(|ns| exchange.figure(ns));
        println!(
            "| {} | {crowded}; alone {alone}: {:.2} times as long |",
            exchange.name(),
            1.0 / ratio
        );
    }
    Ok(())
}

/// A process's resident memory, in which a page that two have touched counts half for each.
fn proportional_kib(process: u32) -> Result<f64> {
    let rollup = fs::read_to_string(format!("/proc/{process}/smaps_rollup"))?;
    let line = rollup.lines().find_map(|line| line.strip_prefix("Pss:")).context("no Pss")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

/// The time that a process's threads have run.
fn processor_ns(process: u32) -> Result<f64> {
    let threads = fs::read_dir(format!("/proc/{process}/task"))?.map(|thread| {
        let statistics = fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(statistics.split(' ').next().unwrap_or_default().parse::<f64>()?)
    });
    threads.sum()
}
