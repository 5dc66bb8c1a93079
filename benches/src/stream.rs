//! The device on another core.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

use crate::device::Device;
use crate::patience::Patience;
use crate::{Case, Placement};

/// The round trips by which the two threads find their [`Placement`].
const TRIPS: u32 = 32;
const THIS_THREAD: Pid = Pid::from_raw(0);

/// A device, which a stream sends to a thread of its own for one round.
pub(crate) struct Remote {
    device: Option<Box<dyn Device>>,
    away: Option<Away>,
    /// Where the threads of the last round were.
    pub(crate) placement: Option<Placement>,
}

struct Away {
    thread: JoinHandle<Box<dyn Device>>,
    /// The program makes it odd, and the device even.
    turn: Arc<AtomicU32>,
    /// The cores that the program had before it was pinned.
    cores: nix::Result<CpuSet>,
}

impl Remote {
    pub(crate) fn new(device: Box<dyn Device>) -> Self {
        Self { device: Some(device), away: None, placement: None }
    }

    /// The device, once its thread has finished.
    pub(crate) fn here(&mut self) -> &mut dyn Device {
        if let Some(Away { thread, cores, .. }) = self.away.take() {
            let _ = cores.and_then(|cores| sched_setaffinity(THIS_THREAD, &cores));
            self.device = thread.join().ok();
        }
        self.device.as_deref_mut().expect("the device has not panicked")
    }

    /// Returns once the device waits on another core, to serve a round of `case`. If there is no
    /// other, or pinning is refused, the two take their chances.
    pub(crate) fn send_off(&mut self, case: Case) {
        let mut device = self.device.take().expect("the last round has finished");
        let (turn, cores, ours) =
            (Arc::new(AtomicU32::new(0)), sched_getaffinity(THIS_THREAD), sched_getcpu());
        let shared = turn.clone();
        let thread = thread::spawn(move || {
            let _ = pin(cores, |core| Ok(core) != ours);
            for trip in 0..=TRIPS {
                shared.store(2 * trip + 2, Relaxed);
                spin_until(|| shared.load(Relaxed) == 2 * trip + 3);
            }
            device.serve(case.calls(), case.batch());
            device
        });
        let _ = pin(cores, |core| Ok(core) == ours);
        spin_until(|| turn.load(Relaxed) == 2);
        let start = Instant::now();
        for trip in 1..=TRIPS {
            turn.store(2 * trip + 1, Relaxed);
            spin_until(|| turn.load(Relaxed) == 2 * trip + 2);
        }
        self.placement =
            Some(Placement::of(start.elapsed().as_nanos() as f64 / f64::from(2 * TRIPS)));
        self.away = Some(Away { thread, turn, cores });
    }

    pub(crate) fn start(&self) {
        self.away.iter().for_each(|away| away.turn.store(2 * TRIPS + 3, Relaxed));
    }
}

/// Keeps the calling thread to those of `cores` that it wants.
fn pin(cores: nix::Result<CpuSet>, wants: impl Fn(usize) -> bool) -> nix::Result<()> {
    let mut cores = cores?;
    (0..CpuSet::count()).filter(|&core| !wants(core)).try_for_each(|core| cores.unset(core))?;
    sched_setaffinity(THIS_THREAD, &cores)
}

fn spin_until(done: impl Fn() -> bool) {
    let mut patience = Patience::default();
    while !done() {
        patience.note(0);
    }
}
