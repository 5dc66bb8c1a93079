//! Either end of rdma-core's `ibv_rc_pingpong`, on the wire and in its options.
//!
//! ```console
//! server$ ibv_rc_pingpong -d rxe0 -g 1
//! client$ cargo run --example rc_pingpong -- -d rxe0 SERVER
//! ```
//!
//! The ends swap addresses over TCP, and then pass a message back and forth. As in the original,
//! each end sends what it last received; this one, as a client, checks that it comes back intact.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ibkit::verbs::Connection;
use ibkit::{Devices, Gid, Mtu, QpAddress, QpOptions};

const PATIENCE: Duration = Duration::from_secs(60);
/// `LID:QPN:PSN:GID` in hex, and a NUL.
const ADDRESS_LEN: usize = 4 + 1 + 6 + 1 + 6 + 1 + 32 + 1;
const DONE: &[u8; 5] = b"done\0";

#[derive(Parser)]
struct Args {
    /// The host to connect to; without one, wait for a client
    server: Option<String>,
    /// The TCP port
    #[arg(short, long, default_value_t = 18515)]
    port: u16,
    /// The device; the default is the first
    #[arg(short = 'd', long)]
    ib_dev: Option<String>,
    /// The provider; the default is the device's native one
    #[arg(long)]
    provider: Option<String>,
    /// The device's port; the default is the first that is active
    #[arg(short, long)]
    ib_port: Option<u8>,
    /// The local GID; the default is none on InfiniBand, and a routable one on RoCE
    #[arg(short, long)]
    gid_idx: Option<u8>,
    /// The size of a message
    #[arg(short, long, default_value_t = 4096)]
    size: usize,
    /// The path MTU, which both ends must agree on
    #[arg(short, long, default_value = "1024")]
    mtu: Mtu,
    /// The number of round trips
    #[arg(short = 'n', long, default_value_t = 1000)]
    iters: u32,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let mut devices = Devices::system();
    if let Some(name) = &args.ib_dev {
        devices = devices.named(name);
    }
    if let Some(provider) = &args.provider {
        devices = devices.through(provider);
    }
    let context = devices.open()?;
    let device = context.device();
    println!("using {} through {}", device.name(), device.provider());

    let port = args.ib_port.unwrap_or_else(|| context.default_port());
    let mut options = QpOptions::rc().port(port).mtu(args.mtu);
    if let Some(index) = args.gid_idx {
        options = options.gid_index(index);
    }
    let pd = context.create_pd()?;
    let mut link = pd.create_connection(&options.read_depth(1))?;
    let (inbox, mut spare) = (pd.buffer(args.size)?, pd.buffer(args.size)?);
    link.recv.post(inbox)?;
    meet(&args, &link)?;

    // The original's `--chk` wants a zero at the start of each page.
    let pattern = |at: usize| (at % 4096 % 251) as u8;
    let message: Vec<u8> = (0..args.size).map(pattern).collect();
    let start = Instant::now();
    for round in 0..args.iters {
        if args.server.is_some() {
            spare.copy_from(&message)?;
            link.send.post(spare)?;
            spare = link.send.wait(PATIENCE)?.finish()?;
        }
        let arrived = link.recv.wait(PATIENCE)?.finish()?;
        spare.fill(0xff);
        link.recv.post(spare)?;
        spare = if args.server.is_some() {
            ensure!(*arrived == *message, "round {round} came back changed");
            arrived
        } else {
            link.send.post(arrived)?;
            link.send.wait(PATIENCE)?.finish()?
        };
    }

    let (iters, seconds) = (args.iters, start.elapsed().as_secs_f64());
    let bytes = 2 * args.size as u64 * u64::from(iters);
    let (megabits, micros) = (bytes as f64 * 8e-6 / seconds, seconds * 1e6 / f64::from(iters));
    println!("{bytes} bytes in {seconds:.2} seconds = {megabits:.2} Mbit/sec");
    println!("{iters} iters in {seconds:.2} seconds = {micros:.2} usec/iter");
    Ok(())
}

/// Swaps addresses and connects. The server answers only once it is ready to receive.
fn meet(args: &Args, link: &Connection) -> Result<()> {
    let mut own = link.address()?;
    // The original routes by GID if it is sent one, which on InfiniBand fails without its `-g`.
    if args.gid_idx.is_none() && !link.pd().context().port(link.port())?.needs_global_route {
        own.gid = Gid::ZERO;
    }
    println!("  local address:  {own}");
    let mut socket = match &args.server {
        Some(host) => TcpStream::connect((host.as_str(), args.port))
            .with_context(|| format!("cannot connect to {host}:{}", args.port))?,
        None => {
            let any = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
            let listener = TcpListener::bind(&any.map(|ip| SocketAddr::new(ip, args.port))[..]);
            listener.context("cannot listen")?.accept()?.0
        }
    };
    socket.set_read_timeout(Some(PATIENCE))?;
    if args.server.is_some() {
        socket.write_all(encode(&own).as_bytes())?;
    }
    let mut text = [0; ADDRESS_LEN];
    socket.read_exact(&mut text).context("the peer sent no address")?;
    let peer = decode(&text, own.mtu).context("the peer's address is not LID:QPN:PSN:GID")?;
    println!("  remote address: {peer}");
    link.connect(&peer)?;
    if args.server.is_some() {
        return Ok(socket.write_all(DONE)?);
    }
    socket.write_all(encode(&own).as_bytes())?;
    socket.read_exact(&mut [0; DONE.len()]).context("the client left")
}

fn encode(own: &QpAddress) -> String {
    let gid = u128::from_be_bytes(own.gid.get());
    format!("{:04x}:{:06x}:{:06x}:{gid:032x}\0", own.lid, own.qpn, own.psn)
}

fn decode(text: &[u8], mtu: Mtu) -> Option<QpAddress> {
    let mut fields = str::from_utf8(text).ok()?.trim_end_matches('\0').split(':');
    let mut next = || u128::from_str_radix(fields.next()?, 16).ok();
    let lid = u16::try_from(next()?).ok()?;
    let (qpn, psn) = (u32::try_from(next()?).ok()?, u32::try_from(next()?).ok()?);
    let gid = Gid::new(next()?.to_be_bytes());
    Some(QpAddress::new(lid.into(), gid, qpn.into(), psn.into(), mtu))
}
