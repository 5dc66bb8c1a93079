//! What idle queue pairs and regions cost: in the time of another's operations, and in memory.

use std::time::{Duration, Instant};
use std::{fs, mem};

use anyhow::{Context, Result};
use ib_soft::Fabric;
use ib_verbs::{Buffer, Connection, ProtectionDomain, QpOptions, RemoteWritable, Request};

pub(crate) const IDLE: usize = 10_000;
const ROUNDS: u32 = 200;
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Crowd {
    /// The time of a send, its receive and a write, on a fabric with nothing else.
    pub(crate) alone_ns: f64,
    /// The same among [`IDLE`] queue pairs and as many regions.
    pub(crate) crowded_ns: f64,
    /// With the default options, once it has sent and received a message.
    pub(crate) bytes_per_qp: u64,
}

/// A connection to itself. On one thread, no cache line's journey hides a slower step.
struct Busy {
    connection: Connection,
    buffer: Buffer,
    target: RemoteWritable,
    best: Duration,
}

impl Busy {
    fn new(pd: &ProtectionDomain) -> Result<Self> {
        let mut connection = pd.create_connection(&QpOptions::rc())?;
        connection.connect(&connection.address()?)?;
        connection.recv.post(pd.buffer(8)?)?;
        let target = pd.buffer(8)?.expose_writable()?;
        Ok(Self { connection, buffer: pd.buffer(8)?, target, best: Duration::MAX })
    }

    fn take_sample(&mut self) -> Result<()> {
        let Connection { send, recv, .. } = &mut self.connection;
        let (mut buffer, start) = (mem::take(&mut self.buffer), Instant::now());
        for _ in 0..ROUNDS {
            send.post(buffer)?;
            let received = recv.wait(PATIENCE)?.finish()?;
            recv.post(received)?;
            let sent = send.wait(PATIENCE)?.finish()?;
            send.post(Request::write(sent, self.target.remote()))?;
            buffer = send.wait(PATIENCE)?.finish()?;
        }
        (self.best, self.buffer) = (self.best.min(start.elapsed()), buffer);
        Ok(())
    }
}

pub(crate) fn measure() -> Result<Crowd> {
    let open = || anyhow::Ok(Fabric::private()?.device().open()?.create_pd()?);
    let (empty, crowded) = (open()?, open()?);
    let _regions = (0..IDLE).map(|_| crowded.buffer(8)).collect::<Result<Vec<_>, _>>()?;
    let (mut cq, mut spare) = (crowded.context().create_cq(2)?, crowded.buffers(2, 8)?);

    let (before, mut qps) = (resident_bytes()?, Vec::with_capacity(IDLE));
    for _ in 0..IDLE {
        let mut qp = crowded.create_qp(&QpOptions::rc(), &mut cq)?;
        qp.connect(&qp.address()?)?;
        qp.recv.post(&mut cq, spare.remove(0))?;
        qp.send.post(&mut cq, spare.remove(0))?;
        spare.extend([cq.wait(PATIENCE)?.finish()?, cq.wait(PATIENCE)?.finish()?]);
        qps.push(qp);
    }
    let bytes_per_qp = resident_bytes()?.saturating_sub(before) / IDLE as u64;

    let mut sides = [Busy::new(&empty)?, Busy::new(&crowded)?];
    for _ in 0..1000 {
        sides.iter_mut().try_for_each(Busy::take_sample)?;
    }
    let [alone_ns, crowded_ns] = sides.map(|side| side.best.as_nanos() as f64 / f64::from(ROUNDS));
    Ok(Crowd { alone_ns, crowded_ns, bytes_per_qp })
}

/// The process's memory, shared pages included.
fn resident_bytes() -> Result<u64> {
    let totals = fs::read_to_string("/proc/self/smaps_rollup")?;
    let line = totals.lines().find_map(|line| line.strip_prefix("Rss:"));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    Ok(1024 * kib.context("the kernel does not tell this process's size")?)
}
