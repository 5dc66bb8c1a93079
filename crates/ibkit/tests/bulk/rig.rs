//! What the parts that are played in a guest have in common.

use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Result, ensure};
use ibkit::transfer::{Domain, Options, Peer};
use ibkit::{Devices, QpOptions};

/// Set in a guest, to the part that the test plays there.
pub(crate) const PART: &str = "IBKIT_TEST_IN_GUEST";
/// A guest's adapters, and their network interfaces.
pub(crate) const ADAPTERS: [&str; 2] = ["rail0", "rail1"];
pub(crate) const LINKS: [&str; 2] = ["link0", "link1"];

/// Generous, since the guests are emulated and the host may be busy.
pub(crate) const WAIT: Duration = Duration::from_secs(120);
pub(crate) const PAGE: usize = 4096;

/// A check with its name.
pub(crate) type Case = (&'static str, fn() -> Result<()>);

/// A process that does not outlive a test that fails.
pub(crate) struct Reaped(pub(crate) Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// With retries that last about 4 s, since the host may hold a guest up.
pub(crate) fn options() -> Options {
    Options::new().qp(QpOptions::rc().ack_timeout(17).retries(6))
}

/// A domain on so many of the adapters.
pub(crate) fn open(adapters: usize, options: &Options) -> Result<Domain> {
    let find = |name: &&str| Devices::system().named(name).first();
    let devices: ibkit::Result<Vec<_>> = ADAPTERS[..adapters].iter().map(find).collect();
    Ok(Domain::open_with("test", &devices?, options)?)
}

/// Two domains in this process.
pub(crate) struct Rig {
    pub(crate) here: Domain,
    pub(crate) there: Domain,
    /// From `here` to `there`, and the other way.
    pub(crate) out: Peer,
    pub(crate) back: Peer,
}

impl Rig {
    pub(crate) fn new() -> Result<Self> {
        Self::of(2, &options())
    }

    pub(crate) fn of(adapters: usize, options: &Options) -> Result<Self> {
        let (here, there) = (open(adapters, options)?, open(adapters, options)?);
        let [out, back] = connect(&here, &there)?;
        Ok(Self { here, there, out, back })
    }
}

/// Every queue pair must come up.
pub(crate) fn connect(here: &Domain, there: &Domain) -> Result<[Peer; 2]> {
    let (near, far) = UnixStream::pair()?;
    let [out, back] = thread::scope(|scope| {
        let back = scope.spawn(|| there.connect_over(far));
        [here.connect_over(near), back.join().unwrap()]
    });
    let out = out?;
    ensure!(out.lanes().iter().all(|lane| lane.failure.is_none()), "{out:?}");
    Ok([out, back?])
}

/// Bytes in which no two pages are alike. They are quick to make under emulation.
pub(crate) fn noise(len: usize) -> Vec<u8> {
    // A prime.
    let mut period = [0; 65_521];
    fastrand::Rng::with_seed(len as u64).fill(&mut period);
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

/// Each page of `len` bytes, with the place that it has when they are [`reversed`].
pub(crate) fn scattered(len: usize) -> impl Iterator<Item = (Range<usize>, u64)> + Clone {
    (0..len).step_by(PAGE).map(move |at| (at..at + PAGE, (len - PAGE - at) as u64))
}

pub(crate) fn reversed(bytes: &[u8]) -> Vec<u8> {
    Vec::from_iter(bytes.rchunks(PAGE)).concat()
}

/// The bytes that each adapter has carried.
pub(crate) fn carried(peer: &Peer) -> [u64; 2] {
    [0, 1].map(|n| peer.lanes().iter().filter(|it| it.adapter == n).map(|it| it.bytes).sum())
}

#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < WAIT, "it never came true that {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Writes to a file of the kernel's.
pub(crate) fn set(path: &str, value: &str) -> Result<()> {
    assert!(env::var_os(PART).is_some(), "this changes the system, so it belongs in a guest");
    Ok(fs::write(path, value)?)
}
