//! Times a send's round trip through `ib-dapl` beside the same through `ib-verbs`.
//!
//! Both run on the embedded device, and take turns in short batches.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ib_dapl::{Adapter, Buffer, Dispatcher, Dispatchers, Endpoint, EndpointAttributes};
use ib_soft::Fabric;
use ib_verbs::{Connection, QpOptions};

/// The round trips in one batch, and the batches of each layer.
const BATCH: u32 = 500;
const BATCHES: usize = 2000;
const BYTES: usize = 64;
const PATIENCE: Duration = Duration::from_secs(30);

/// One end of a connection, with a completion queue for each direction.
trait Layer: Send {
    fn send(&mut self, buffer: Buffer) -> Result<()>;
    fn expect(&mut self, buffer: Buffer) -> Result<()>;
    fn sent(&mut self) -> Result<Buffer>;
    fn received(&mut self) -> Result<Buffer>;
}

impl Layer for Connection {
    #[inline(always)]
    fn send(&mut self, buffer: Buffer) -> Result<()> {
        Ok(self.send.post(buffer).map_err(ib_verbs::Error::from)?)
    }

    #[inline(always)]
    fn expect(&mut self, buffer: Buffer) -> Result<()> {
        Ok(self.recv.post(buffer)?)
    }

    #[inline(always)]
    fn sent(&mut self) -> Result<Buffer> {
        Ok(self.send.wait(PATIENCE)?.finish()?)
    }

    #[inline(always)]
    fn received(&mut self) -> Result<Buffer> {
        Ok(self.recv.wait(PATIENCE)?.finish()?)
    }
}

struct Dapl {
    endpoint: Endpoint,
    requests: Dispatcher,
    receives: Dispatcher,
}

impl Layer for Dapl {
    #[inline(always)]
    fn send(&mut self, buffer: Buffer) -> Result<()> {
        Ok(self.endpoint.post(&mut self.requests, buffer, 0)?)
    }

    #[inline(always)]
    fn expect(&mut self, buffer: Buffer) -> Result<()> {
        Ok(self.endpoint.post_recv(&mut self.receives, buffer, 0)?)
    }

    #[inline(always)]
    fn sent(&mut self) -> Result<Buffer> {
        Ok(self.requests.wait(PATIENCE)?.into_completion()?.finish()?)
    }

    #[inline(always)]
    fn received(&mut self) -> Result<Buffer> {
        Ok(self.receives.wait(PATIENCE)?.into_completion()?.finish()?)
    }
}

/// An end with one receive posted, and one buffer to send.
struct Player<L> {
    layer: L,
    spare: Buffer,
    count: u8,
}

impl<L: Layer> Player<L> {
    fn new(mut layer: L, mut memory: Buffer) -> Result<Self> {
        layer.expect(memory.split_off(BYTES)?)?;
        Ok(Self { layer, spare: memory, count: 0 })
    }

    #[inline(always)]
    fn serve(&mut self) -> Result<()> {
        let mut buffer = std::mem::take(&mut self.spare);
        buffer[0] = self.count;
        self.layer.send(buffer)?;
        self.spare = self.layer.sent()?;
        Ok(())
    }

    /// Takes the next message, which must have the next number.
    #[inline(always)]
    fn take(&mut self, step: u8) -> Result<()> {
        let message = self.layer.received()?;
        ensure!(message.len() == BYTES && message[0] == self.count, "a message is wrong");
        self.count = self.count.wrapping_add(step);
        self.layer.expect(message)
    }

    #[inline(never)]
    fn ping(&mut self, mut between: impl FnMut() -> Result<()>) -> Result<Duration> {
        let start = Instant::now();
        for _ in 0..BATCH {
            self.serve()?;
            between()?;
            self.take(1)?;
        }
        Ok(start.elapsed())
    }

    #[inline(always)]
    fn pong(&mut self) -> Result<()> {
        self.take(0)?;
        self.serve()?;
        self.count = self.count.wrapping_add(1);
        Ok(())
    }
}

fn verbs(fabric: &Fabric) -> Result<[Player<Connection>; 2]> {
    let pd = fabric.device().open()?.create_pd()?;
    let (a, b) = (pd.create_connection(&QpOptions::rc())?, pd.create_connection(&QpOptions::rc())?);
    a.connect(&b.address()?)?;
    b.connect(&a.address()?)?;
    Ok([Player::new(a, pd.buffer(2 * BYTES)?)?, Player::new(b, pd.buffer(2 * BYTES)?)?])
}

fn dapl(fabric: &Fabric) -> Result<[Player<Dapl>; 2]> {
    let adapter = Adapter::open(&fabric.connection_manager(), "127.0.0.1")?;
    let zone = adapter.create_zone()?;
    let player = || {
        let (mut requests, mut receives) =
            (adapter.create_dispatcher(64)?, adapter.create_dispatcher(64)?);
        let both = Dispatchers::apart(&mut requests, &mut receives);
        let endpoint = zone.create_endpoint(&EndpointAttributes::new(), both)?;
        Player::new(Dapl { endpoint, requests, receives }, zone.allocate(2 * BYTES)?)
    };
    let mut players = [player()?, player()?];
    let [a, b] = players.each_mut().map(|it| &mut it.layer);
    let service = adapter.listen(0, &b.receives)?;
    a.endpoint.connect(adapter.address(), service.qualifier(), b"", PATIENCE)?;
    b.receives.wait(PATIENCE)?.into_request()?.accept(&b.endpoint, b"")?;
    a.receives.wait(PATIENCE)?.into_established()?;
    b.receives.wait(PATIENCE)?.into_established()?;
    Ok(players)
}

/// Prints each layer's median batch, and the median of the ratios of neighbouring batches.
fn compare(case: &str, mut both: impl FnMut() -> Result<[Duration; 2]>) -> Result<()> {
    let times: Vec<_> = (0..BATCHES).map(|_| both()).collect::<Result<_>>()?;
    let median = |of: fn([f64; 2]) -> f64| {
        let nanos = |it: Duration| it.as_nanos() as f64 / f64::from(BATCH);
        let mut values = Vec::from_iter(times.iter().map(|pair| of(pair.map(nanos))));
        *values.select_nth_unstable_by(BATCHES / 2, f64::total_cmp).1
    };
    let (verbs, dapl, ratio) = (median(|it| it[0]), median(|it| it[1]), median(|it| it[1] / it[0]));
    println!("{case:<12} {verbs:>8.0} ns {dapl:>8.0} ns {ratio:>8.3}");
    Ok(())
}

fn main() -> Result<()> {
    let fabric = Fabric::private()?;
    let ([mut verbs, mut verbs_peer], [mut dapl, mut dapl_peer]) =
        (verbs(&fabric)?, dapl(&fabric)?);
    println!("{:<12} {:>11} {:>11} {:>8}", "round trip", "ib-verbs", "ib-dapl", "ratio");
    compare("one thread", || {
        Ok([verbs.ping(|| verbs_peer.pong())?, dapl.ping(|| dapl_peer.pong())?])
    })?;

    let peer = thread::spawn(move || {
        (0..BATCHES).try_for_each(|_| {
            (0..BATCH).try_for_each(|_| verbs_peer.pong())?;
            (0..BATCH).try_for_each(|_| dapl_peer.pong())
        })
    });
    compare("two threads", || Ok([verbs.ping(|| Ok(()))?, dapl.ping(|| Ok(()))?]))?;
    peer.join().expect("the peer does not panic")
}
