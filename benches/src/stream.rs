//! The device on another core.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use nix::sched::{sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

use crate::Case;
use crate::device::Device;

/// Counts polls that found nothing, and yields after many, in case both sides share a core.
#[derive(Default)]
pub(crate) struct Patience(u32);

impl Patience {
    #[inline]
    pub(crate) fn note(&mut self, found: usize) {
        self.0 = if found > 0 { 0 } else { self.0 + 1 };
        if self.0 >= 4096 {
            thread::yield_now();
        }
    }
}

/// A device, which a stream sends to a thread of its own for one round.
pub(crate) struct Remote {
    device: Option<Device>,
    away: Option<JoinHandle<Device>>,
    /// Set by the thread once it runs, and cleared to start it.
    waiting: Arc<AtomicBool>,
}

impl Remote {
    pub(crate) fn new(device: Device) -> Self {
        Self { device: Some(device), away: None, waiting: Arc::default() }
    }

    /// The device, once its thread has finished.
    pub(crate) fn here(&mut self) -> &mut Device {
        let away = &mut self.away;
        let back = || away.take().and_then(|it| it.join().ok()).expect("the device comes back");
        self.device.get_or_insert_with(back)
    }

    /// Returns once the device waits on another core, to serve a round of `case`.
    pub(crate) fn send_off(&mut self, case: Case) {
        let mut device = self.device.take().expect("the last round has finished");
        let (waiting, taken) = (self.waiting.clone(), sched_getcpu());
        self.away = Some(thread::spawn(move || {
            // With one core there is nowhere else to go.
            let _ = taken.and_then(avoid);
            waiting.store(true, Relaxed);
            spin_until(|| !waiting.load(Relaxed));
            device.serve(case.calls(), case.batch());
            device
        }));
        spin_until(|| self.waiting.load(Relaxed));
    }

    pub(crate) fn start(&self) {
        self.waiting.store(false, Relaxed);
    }
}

/// Keeps the calling thread off `cpu`.
fn avoid(cpu: usize) -> nix::Result<()> {
    let mut cpus = sched_getaffinity(Pid::from_raw(0))?;
    cpus.unset(cpu)?;
    sched_setaffinity(Pid::from_raw(0), &cpus)
}

fn spin_until(done: impl Fn() -> bool) {
    let mut patience = Patience::default();
    while !done() {
        patience.note(0);
    }
}
