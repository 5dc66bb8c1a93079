//! `ibkit ping`: either end of the protocol of stock `rping`.
//!
//! The client offers a string, which the server fetches with an RDMA read. It then offers a buffer,
//! to which the server returns the string with an RDMA write. The server answers each offer with
//! a message when it has done.

#![forbid(unsafe_code)]

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ibkit::cm::{Connection, Options};
use ibkit::{Buffer, Completion, Devices, ErrorKind, RemoteBuffer, Request, WcStatus};
use serde::Serialize;

use crate::arguments::{address, seconds};
use crate::perf::Size;

/// An offer is an address, a key and a length, each big-endian.
const OFFER: usize = 16;
/// The longest ping. Stock `rping` takes one byte less.
const MAX_SIZE: u32 = 64 << 10;

/// The arguments of `ibkit ping`.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The HOST:PORT of an `ibkit ping --listen` or an `rping -s`, whose port is 7174
    #[arg(value_name = "ADDR", value_parser = address, required_unless_present = "listen")]
    peer: Option<String>,
    /// Wait at HOST:PORT for one client, and answer its pings
    #[arg(long, value_name = "ADDR", value_parser = address)]
    #[arg(conflicts_with_all = ["peer", "count", "size"])]
    listen: Option<String>,
    /// How many pings to send
    #[arg(long, value_name = "N", default_value_t = 4)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// The bytes in each, up to 64K; an `rping -s` needs an -S of at least this
    #[arg(long, value_name = "SIZE", default_value = "64", value_parser = size)]
    size: u32,
    /// How many seconds to wait for the peer at each step
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    timeout: Duration,
}

fn size(text: &str) -> Result<u32, String> {
    let bytes = text.parse::<Size>()?.bytes();
    let fitting = u32::try_from(bytes).ok().filter(|&bytes| bytes <= MAX_SIZE);
    fitting.ok_or_else(|| format!("a ping has at most {MAX_SIZE} bytes"))
}

#[derive(Serialize)]
struct Report {
    device: String,
    provider: &'static str,
    peer: String,
    pings: u64,
    /// The client's mean time for a whole ping.
    #[serde(skip_serializing_if = "Option::is_none")]
    mean_ns: Option<u64>,
}

pub(crate) fn run(args: &Args, devices: &Devices, json: bool) -> Result<ExitCode> {
    let (manager, patience) = (devices.manager()?, args.timeout);
    let options = Options::new().receives(2, OFFER).timeout(patience);
    let connection = match (&args.listen, &args.peer) {
        (Some(address), _) => {
            let mut listener = manager.listen(address, &options)?;
            writeln!(io::stderr(), "listening at {}", listener.local_addr())?;
            listener.accept()?
        }
        (None, peer) => manager.connect(peer.as_deref().context("no address")?, &options)?,
    };

    let device = connection.pd().context().device();
    let (name, provider, peer) = (device.name(), device.provider(), connection.peer_addr());
    let mut report =
        Report { device: name.into(), provider, peer: peer.to_string(), pings: 0, mean_ns: None };
    let out: &mut dyn Write = if json { &mut io::sink() } else { &mut io::stdout() };
    writeln!(out, "connected to {peer} on {name} through {provider}")?;

    let mut end = End { note: connection.pd().buffer(OFFER)?, connection, patience };
    if args.listen.is_some() {
        let mut string = end.connection.pd().buffer(MAX_SIZE as usize)?;
        while let Some(returned) = end.answer(string)? {
            (string, report.pings) = (returned, report.pings + 1);
        }
        writeln!(out, "answered {} pings", report.pings)?;
    } else {
        let mut total = Duration::ZERO;
        for number in 0..args.count {
            let time = end.ping(number, args.size).with_context(|| format!("ping {number}"))?;
            let micros = time.as_secs_f64() * 1e6;
            writeln!(out, "{} bytes from {peer}: ping={number} time={micros:.1} us", args.size)?;
            total += time;
        }
        let mean = (total.as_nanos() / u128::from(args.count)) as u64;
        (report.pings, report.mean_ns) = (args.count, Some(mean));
        writeln!(out, "{} pings verified, mean {:.1} us", args.count, mean as f64 / 1e3)?;
    }
    if json {
        crate::output::print_json(&report)?;
    }
    Ok(ExitCode::SUCCESS)
}

struct End {
    connection: Connection,
    /// The buffer for offers and answers.
    note: Buffer,
    patience: Duration,
}

impl End {
    /// The client's side of one ping, and how long it took.
    fn ping(&mut self, number: u64, size: u32) -> Result<Duration> {
        let pd = self.connection.pd();
        let source = pd.register(string(number, size as usize))?.expose_readable()?;
        let sink = pd.register(vec![0xff; size as usize])?.expose_writable()?;

        let start = Instant::now();
        for RemoteBuffer { address, rkey, .. } in [source.remote(), sink.remote()] {
            let offer = [&address.to_be_bytes()[..], &rkey.to_be_bytes(), &size.to_be_bytes()];
            self.tell(&offer.concat())?;
            self.hear(self.patience)?.context("the server has disconnected")?;
        }
        let time = start.elapsed();
        ensure!(sink.revoke()?[..] == source[..], "the data came back changed");
        Ok(time)
    }

    /// The server's side of one ping, or nothing if the client has finished.
    fn answer(&mut self, mut string: Buffer) -> Result<Option<Buffer>> {
        let Some(source) = self.hear(Duration::MAX)? else {
            return Ok(None);
        };
        ensure!(source.len <= MAX_SIZE.into(), "a ping of {} bytes is too long", source.len);
        string.set_len(source.len as usize)?;
        let mut string = self.finish(Request::read(string, source))?.finish()?;
        self.tell(&[0; OFFER])?;

        let sink = self.hear(self.patience)?.context("the client left in the middle of a ping")?;
        let end = string.iter().position(|&byte| byte == 0).map_or(string.len(), |at| at + 1);
        string.set_len(end)?;
        let string = self.finish(Request::write(string, sink))?.finish()?;
        self.tell(&[0; OFFER])?;
        Ok(Some(string))
    }

    /// A flush is no failure here: a client hangs up on its last answer, perhaps before its
    /// device has acknowledged it. The next receive reports the end.
    fn tell(&mut self, message: &[u8]) -> Result<()> {
        let mut note = std::mem::take(&mut self.note);
        note.copy_from(message)?;
        let sent = self.finish(Request::send(note))?;
        self.note = match sent.status() {
            WcStatus::WR_FLUSH_ERR => sent.finish().unwrap_or_else(|it| it.into_inner()),
            _ => sent.finish()?,
        };
        Ok(())
    }

    fn finish(&mut self, request: Request<'_>) -> ibkit::Result<Completion> {
        self.connection.send.post(request)?;
        self.connection.send.wait(self.patience)
    }

    /// The peer's next message as an offer, or nothing if it has disconnected.
    fn hear(&mut self, timeout: Duration) -> Result<Option<RemoteBuffer>> {
        let message = match self.connection.recv.wait(timeout) {
            Ok(flushed) if flushed.status() == WcStatus::WR_FLUSH_ERR => return Ok(None),
            Err(error) if error.kind() == ErrorKind::Disconnected => return Ok(None),
            completion => completion?.finish().context("the peer does not speak rping")?,
        };
        ensure!(message.len() == OFFER, "the peer does not speak rping");
        let offer = u128::from_be_bytes(message[..].try_into()?);
        // After the end it is refused, and the next wait says so.
        let _ = self.connection.recv.post(message);
        let (address, rkey, len) = ((offer >> 64) as u64, (offer >> 32) as u32, offer as u32);
        Ok(Some(RemoteBuffer { address, rkey, len: len.into() }))
    }
}

/// A C string of `size` bytes that differs from ping to ping.
fn string(number: u64, size: usize) -> Vec<u8> {
    let letters = (b'a'..=b'z').cycle().skip((number % 26) as usize);
    let label = format!("rdma-ping-{number}: ").into_bytes();
    label.into_iter().chain(letters).take(size - 1).chain([0]).collect()
}
