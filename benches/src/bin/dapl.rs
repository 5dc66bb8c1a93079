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
const BATCHES: usize = 300;
/// The connections that each layer takes in turn on two threads. Where one's memory happens to lie
/// changes its time by more than the layer does.
const CONNECTIONS: usize = 30;
const BYTES: usize = 64;
const PATIENCE: Duration = Duration::from_secs(30);

/// One end of a connection, with a completion queue for each direction.
trait Layer: Send {
    fn send(&mut self, buffer: Buffer) -> Result<()>;
    fn expect(&mut self, buffer: Buffer) -> Result<()>;
    /// The buffer of the next send or receive, by polling or by waiting.
    fn next<const POLLS: bool>(&mut self, is_send: bool) -> Result<Buffer>;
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
    fn next<const POLLS: bool>(&mut self, is_send: bool) -> Result<Buffer> {
        loop {
            let next = match (POLLS, is_send) {
                (true, true) => self.send.poll()?,
                (true, false) => self.recv.poll()?,
                (false, true) => Some(self.send.wait(PATIENCE)?),
                (false, false) => Some(self.recv.wait(PATIENCE)?),
            };
            if let Some(completion) = next {
                return Ok(completion.finish()?);
            }
        }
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
    fn next<const POLLS: bool>(&mut self, is_send: bool) -> Result<Buffer> {
        let events = if is_send { &mut self.requests } else { &mut self.receives };
        loop {
            let next = if POLLS { events.dequeue()? } else { Some(events.wait(PATIENCE)?) };
            if let Some(event) = next {
                return Ok(event.into_completion()?.finish()?);
            }
        }
    }
}

/// An end with one receive posted, and one buffer to send. It shares no cache line with another.
#[repr(align(128))]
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
    fn serve<const POLLS: bool>(&mut self) -> Result<()> {
        let mut buffer = std::mem::take(&mut self.spare);
        buffer[0] = self.count;
        self.layer.send(buffer)?;
        self.spare = self.layer.next::<POLLS>(true)?;
        Ok(())
    }

    /// Takes the next message, which must have the next number.
    #[inline(always)]
    fn take<const POLLS: bool>(&mut self, step: u8) -> Result<()> {
        let message = self.layer.next::<POLLS>(false)?;
        ensure!(message.len() == BYTES && message[0] == self.count, "a message is wrong");
        self.count = self.count.wrapping_add(step);
        self.layer.expect(message)
    }

    #[inline(never)]
    fn ping<const POLLS: bool>(
        &mut self,
        mut between: impl FnMut() -> Result<()>,
    ) -> Result<Duration> {
        let start = Instant::now();
        for _ in 0..BATCH {
            self.serve::<POLLS>()?;
            between()?;
            self.take::<POLLS>(1)?;
        }
        Ok(start.elapsed())
    }

    #[inline(always)]
    fn pong<const POLLS: bool>(&mut self) -> Result<()> {
        self.take::<POLLS>(0)?;
        self.serve::<POLLS>()?;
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
    let adapter = Adapter::open(&fabric.manager(), "127.0.0.1")?;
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
fn compare(case: &str, both: impl FnMut(usize) -> Result<[Duration; 2]>) -> Result<()> {
    let times: Vec<_> = (0..BATCHES).map(both).collect::<Result<_>>()?;
    let median = |of: fn([f64; 2]) -> f64| {
        let nanos = |it: Duration| it.as_nanos() as f64 / f64::from(BATCH);
        let values = times.iter().map(|pair| of(pair.map(nanos)));
        benches::median(values.collect()).expect("there are batches")
    };
    let (verbs, dapl, ratio) = (median(|it| it[0]), median(|it| it[1]), median(|it| it[1] / it[0]));
    println!("{case:<22} {verbs:>8.0} ns {dapl:>8.0} ns {ratio:>8.3}");
    Ok(())
}

fn on_one_thread<const POLLS: bool>(case: &str, fabric: &Fabric) -> Result<()> {
    let ([mut verbs, mut verbs_peer], [mut dapl, mut dapl_peer]) = (verbs(fabric)?, dapl(fabric)?);
    compare(case, |_| {
        let first = verbs.ping::<POLLS>(|| verbs_peer.pong::<POLLS>())?;
        Ok([first, dapl.ping::<POLLS>(|| dapl_peer.pong::<POLLS>())?])
    })
}

/// It waits, since polling would not end if the peer failed.
fn on_two_threads(case: &str, fabric: &Fabric) -> Result<()> {
    let (mut near, mut far) = (Vec::new(), Vec::new());
    for _ in 0..CONNECTIONS {
        let ([verbs, verbs_peer], [dapl, dapl_peer]) = (verbs(fabric)?, dapl(fabric)?);
        near.push((verbs, dapl));
        far.push((verbs_peer, dapl_peer));
    }
    thread::scope(|scope| {
        let peer = scope.spawn(|| {
            (0..BATCHES).try_for_each(|batch| {
                let (verbs, dapl) = &mut far[batch % CONNECTIONS];
                (0..BATCH).try_for_each(|_| verbs.pong::<false>())?;
                (0..BATCH).try_for_each(|_| dapl.pong::<false>())
            })
        });
        compare(case, |batch| {
            let (verbs, dapl) = &mut near[batch % CONNECTIONS];
            Ok([verbs.ping::<false>(|| Ok(()))?, dapl.ping::<false>(|| Ok(()))?])
        })?;
        peer.join().expect("the peer does not panic")
    })
}

fn main() -> Result<()> {
    let fabric = Fabric::private()?;
    println!("{:<22} {:>11} {:>11} {:>8}", "round trip", "ib-verbs", "ib-dapl", "ratio");
    on_one_thread::<true>("one thread, polling", &fabric)?;
    on_one_thread::<false>("one thread, waiting", &fabric)?;
    on_two_threads("two threads, waiting", &fabric)
}
