//! Either end of the exchange of DAPL's `dtest`. Unlike that, it checks what arrives.
//!
//!     dtest -P NAME                 # the server, for the stock `dtest -b 4096 -h ADDRESS`
//!     dtest -P NAME -h ADDRESS      # the client, for the stock `dtest -b 4096 -P NAME`

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use ib_dapl::{Adapter, Buffer, Dispatcher, Dispatchers, Endpoint, EndpointAttributes};
use ib_dapl::{EventNumber, Privileges, Registry, RemoteBuffer, Transfer};
use ibkit::Devices;

/// Where the server tells its adapter's address and name, over TCP, in so many bytes.
const GREETING_PORT: u16 = 15828;
const GREETING_LEN: usize = 128;
const QUALIFIER: u64 = 45248;
const PINGS: u64 = 100;
/// How often the two sides trade keys before that.
const TRIPLETS: u64 = 3;
const DEPTH: u32 = (TRIPLETS + PINGS) as u32;
const WAIT: Duration = Duration::from_secs(60);

#[derive(Parser)]
#[command(disable_help_flag = true)]
struct Args {
    /// The adapter's name in dat.conf
    #[arg(short = 'P')]
    provider: String,
    /// The server to connect to; without it, be the server
    #[arg(short = 'h')]
    host: Option<String>,
    /// The length of each transfer, which must be the peer's too
    #[arg(short = 'b', default_value_t = 4096, value_parser = clap::value_parser!(u32).range(64..))]
    bytes: u32,
    /// Use the embedded device, for a peer under `ibkit run`
    #[arg(long)]
    embedded: bool,
    /// Print this
    #[arg(long, action = clap::ArgAction::Help)]
    help: Option<bool>,
}

struct End {
    endpoint: Endpoint,
    requests: Dispatcher,
    receives: Dispatcher,
    connections: Dispatcher,
    /// The bytes in a transfer.
    len: usize,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let devices = if args.embedded { Devices::embedded() } else { Devices::system() };
    let registry = Registry::load()?;
    let adapter = Adapter::open(&devices.manager()?, &registry.find(&args.provider)?.parameters)?;
    println!("{}", adapter.info());

    let mut end = End::new(&adapter, args.bytes as usize)?;
    match &args.host {
        Some(host) => end.connect(read_greeting(host)?)?,
        None => end.accept(&adapter, &args.provider)?,
    }
    end.exchange(args.host.is_some())?;
    println!("PASSED");
    Ok(())
}

/// The server's address. It is the fourth field, as the bytes of `s_addr` read in host order.
fn read_greeting(host: &str) -> Result<IpAddr> {
    let (mut stream, mut bytes) = (TcpStream::connect((host, GREETING_PORT))?, [0; GREETING_LEN]);
    stream.set_read_timeout(Some(WAIT))?;
    stream.read_exact(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let address = text.split(':').nth(3).and_then(|it| u32::from_str_radix(it, 16).ok());
    Ok(address.context("the server is no dtest")?.to_ne_bytes().into())
}

/// The private data of the request counts from 1, and that of the acceptance from 2.
fn pattern(first: u8) -> Vec<u8> {
    (first..first + 48).collect()
}

impl End {
    fn new(adapter: &Adapter, len: usize) -> Result<Self> {
        let dispatcher = || adapter.create_dispatcher(DEPTH);
        let (mut requests, mut receives, connections) =
            (dispatcher()?, dispatcher()?, dispatcher()?);
        let all = Dispatchers::apart(&mut requests, &mut receives).connections(&connections);
        let endpoint = adapter
            .create_zone()?
            .create_endpoint(&EndpointAttributes::new().receives(DEPTH), all)?;
        Ok(Self { endpoint, requests, receives, connections, len })
    }

    /// Posts a receive for every message to come. On iWARP one that finds none breaks the connection.
    fn expect_all(&mut self) -> Result<()> {
        for cookie in 0..TRIPLETS + PINGS {
            let buffer =
                self.endpoint.zone().allocate(if cookie < TRIPLETS { 16 } else { self.len })?;
            self.endpoint.post_recv(&mut self.receives, buffer, cookie)?;
        }
        Ok(())
    }

    fn accept(&mut self, adapter: &Adapter, name: &str) -> Result<()> {
        let IpAddr::V4(address) = adapter.address() else { bail!("dtest needs an IPv4 address") };
        let _service = adapter.listen(QUALIFIER, &self.connections)?;
        let address = u32::from_ne_bytes(address.octets());
        let mut greeting = format!("0000:00000000:00000000:{address:08x}:{name}").into_bytes();
        greeting.resize(GREETING_LEN, 0);
        let (mut client, _) =
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, GREETING_PORT))?.accept()?;
        client.write_all(&greeting)?;

        let request = self.connections.wait(WAIT)?.into_request()?;
        ensure!(request.private_data().starts_with(&pattern(1)), "the client is no dtest");
        self.expect_all()?;
        request.accept(&self.endpoint, &pattern(2))?;
        self.connections.wait(WAIT)?.into_established()?;
        Ok(())
    }

    /// The stock server listens only after its greeting, so the first attempts may find nobody.
    fn connect(&mut self, server: IpAddr) -> Result<()> {
        let start = Instant::now();
        loop {
            self.expect_all()?;
            self.endpoint.connect(server, QUALIFIER, &pattern(1), WAIT)?;
            let event = self.connections.wait(Duration::MAX)?;
            let is_early = event.number() == EventNumber::CONNECTION_EVENT_NON_PEER_REJECTED;
            if !is_early || start.elapsed() > WAIT {
                let answer = event.into_established()?.private_data;
                ensure!(answer.starts_with(&pattern(2)), "the server is no dtest");
                return Ok(());
            }
            for _ in 0..TRIPLETS + PINGS {
                let _flushed = self.receives.wait(WAIT)?.into_completion()?;
            }
            thread::sleep(Duration::from_millis(20));
            let all = Dispatchers::apart(&mut self.requests, &mut self.receives);
            self.endpoint.reinit(all.connections(&self.connections))?;
        }
    }

    fn exchange(&mut self, is_client: bool) -> Result<()> {
        let len = self.len;
        let (own, peer) = if is_client { ("client", "server") } else { ("server", "client") };
        let zone = self.endpoint.zone().clone();
        let says = |bytes: &[u8], who, verb| bytes.starts_with(text(who, verb).as_bytes());

        // On iWARP the side that has connected must send first.
        if !is_client {
            self.receives.wait_for(1, WAIT)?;
        }

        // Each side writes to the other's memory.
        let written = zone.expose(zone.allocate(len)?, Privileges::REMOTE_WRITE)?;
        let target = self.swap_triplets(written.remote())?;
        let mut buffer = zone.allocate(len)?;
        buffer.as_mut().write_all(text(own, "write").as_bytes())?;
        buffer = self.transfer(Transfer::write(buffer, target))?;

        // Then each reads it. The stock side may not yet have replaced what was written there.
        let outbox = zone.expose(zone.allocate(len)?, Privileges::REMOTE_READ)?;
        outbox.write_at(0, text(own, "read").as_bytes())?;
        let source = self.swap_triplets(outbox.remote())?;
        ensure!(says(&written.free()?, peer, "write"), "the peer has written something else");
        buffer.fill(0);
        buffer = self.transfer(Transfer::read(buffer, source))?;
        ensure!(buffer.windows(6).any(|it| it == b" RDMA "), "the read has brought something else");
        self.swap_triplets(outbox.remote())?;

        let (ping, pong) = if is_client { (0x55, 0xaa) } else { (0xaa, 0x55) };
        buffer[0] = ping;
        for cookie in 0..PINGS {
            if is_client {
                buffer = self.transfer(buffer.into())?;
            }
            let answer = self.receives.wait(WAIT)?.into_completion()?.finish()?;
            ensure!(answer.len() == len && answer[0] == pong, "message {cookie} is wrong");
            if !is_client && cookie + 1 < PINGS {
                buffer = self.transfer(buffer.into())?;
            }
        }
        if is_client {
            self.endpoint.disconnect(&mut self.requests, WAIT)?;
        } else {
            // The client may hang up before it has acknowledged this one.
            self.endpoint.post(&mut self.requests, buffer, 0)?;
        }
        let end = self.connections.wait(WAIT)?.number();
        ensure!(end == EventNumber::CONNECTION_EVENT_DISCONNECTED, "it has ended in {end:?}");
        Ok(())
    }

    fn transfer(&mut self, transfer: Transfer<'_>) -> Result<Buffer> {
        self.endpoint.post(&mut self.requests, transfer, 0)?;
        Ok(self.requests.wait(WAIT)?.into_completion()?.finish()?)
    }

    /// Trades `DAT_RMR_TRIPLET`s: the address, the length and the key, each big-endian.
    fn swap_triplets(&mut self, own: RemoteBuffer) -> Result<RemoteBuffer> {
        let zone = self.endpoint.zone().clone();
        let triplet =
            u128::from(own.address) << 64 | u128::from(own.len << 32 | u64::from(own.rkey));
        self.transfer(zone.register(triplet.to_be_bytes().into())?.into())?;

        let message = self.receives.wait(WAIT)?.into_completion()?.finish()?;
        let triplet = u128::from_be_bytes(message[..].try_into().context("that is no triplet")?);
        let (address, rest) = ((triplet >> 64) as u64, triplet as u64);
        Ok(RemoteBuffer { address, len: rest >> 32, rkey: rest as u32 })
    }
}

/// What the stock program puts in its buffers.
fn text(who: &str, verb: &str) -> String {
    format!("{who} RDMA {verb} data...")
}
