//! Two domains that are connected to each other.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use ib_soft::{Fabric, Model};
use ib_transfer::{Domain, Options, Peer};
use ib_verbs::{QpOptions, Result};

pub(crate) const WAIT: Duration = Duration::from_secs(60);
pub(crate) const MODELS: [Model; 2] = [Model::IPATH, Model::CONNECTX];

pub(crate) struct Rig {
    pub(crate) fabric: Fabric,
    pub(crate) here: Domain,
    pub(crate) there: Domain,
    /// From `here` to `there`, and the other way.
    pub(crate) out: Peer,
    pub(crate) back: Peer,
}

/// With retries that run out in milliseconds.
pub(crate) fn impatient() -> Options {
    Options::new().qp(QpOptions::rc().ack_timeout(8).retries(1)).timeout(WAIT)
}

impl Rig {
    pub(crate) fn new() -> Result<Self> {
        Self::of(Model::IPATH, &impatient())
    }

    /// With two adapters of this model.
    pub(crate) fn of(model: Model, options: &Options) -> Result<Self> {
        let fabric = Fabric::private()?.with_model(model).with_devices(2)?;
        let open = || Domain::open_with("test", &fabric.devices(), options);
        let (here, there) = (open()?, open()?);
        let [out, back] = connect(&here, &there);
        Ok(Self { out: out?, back: back?, fabric, here, there })
    }

    pub(crate) fn set_port_active(&self, adapter: usize, active: bool) -> Result<()> {
        self.fabric.adapters().nth(adapter).unwrap().set_port_active(active)
    }

    /// How many work requests this process has posted.
    pub(crate) fn requests(&self) -> u64 {
        let counts = self.fabric.path_counts().unwrap();
        counts.fast + counts.queued
    }
}

pub(crate) fn connect(here: &Domain, there: &Domain) -> [Result<Peer>; 2] {
    let (near, far) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        let back = scope.spawn(|| there.connect_over(far));
        [here.connect_over(near), back.join().unwrap()]
    })
}

/// The bytes that each of two adapters has carried.
pub(crate) fn carried(peer: &Peer) -> [u64; 2] {
    [0, 1].map(|n| peer.lanes().iter().filter(|it| it.adapter == n).map(|it| it.bytes).sum())
}

/// Bytes that do not repeat, and are never 0.
pub(crate) fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes.iter_mut().for_each(|byte| *byte |= 1);
    bytes
}

/// A waker that calls `wake`, and owns it.
pub(crate) fn waker(wake: impl Fn() + Send + Sync + 'static) -> Waker {
    struct Calls<F>(F);
    impl<F: Fn()> Wake for Calls<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }
    Arc::new(Calls(wake)).into()
}

#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < WAIT, "it never came true that {what}");
        thread::sleep(Duration::from_micros(200));
    }
}
