//! The device's ends of the rings, which are the same code under every layer.

use anyhow::{Context, Result};
use ib_verbs::WcOpcode;
use ib_verbs::abi::{Sge, Wc};
use ib_verbs::provider::Mapping;
use ib_verbs::ring::{Geometry, Ring};
use ipath::{cq, rq};

use crate::{Case, DEPTH, Outcome, Workload};

/// The size of the memory that one scatter entry names.
pub(crate) const SEGMENT: usize = 64;
/// The key of all memory.
pub(crate) const LKEY: u32 = 0x1234;

/// A ring and the memory that it is in.
pub(crate) struct Shared {
    pub(crate) memory: Mapping,
    pub(crate) ring: Ring,
}

impl Shared {
    fn new(geometry: Geometry) -> Result<Self> {
        let memory = Mapping::anonymous(geometry.size().context("the ring is too large")?)?;
        let ring = Ring::new(memory.clone(), geometry)?;
        Ok(Self { memory, ring })
    }
}

/// Completes receives without touching their memory.
pub(crate) struct Device {
    pub(crate) cq: Shared,
    pub(crate) rq: Shared,
    completions: cq::Writer,
    receives: rq::Reader,
}

impl Device {
    pub(crate) fn new(case: Case) -> Result<Self> {
        let cq = Shared::new(cq::geometry(DEPTH as u32))?;
        let rq = Shared::new(rq::geometry(DEPTH as u32, case.sges()))?;
        Ok(Self {
            // SAFETY: the ring is new and has this module's geometry, and this is its one writer.
            completions: unsafe { cq::Writer::new(cq.ring.clone()) }?,
            // SAFETY: likewise, and this is its one reader.
            receives: unsafe { rq::Reader::new(rq.ring.clone()) }?,
            cq,
            rq,
        })
    }

    /// Takes every posted receive.
    pub(crate) fn drain(&mut self) -> Outcome {
        let mut seen = Outcome::default();
        self.receives
            .take(usize::MAX, |request| {
                seen.ids.push(request.id);
                seen.sges.extend(request.sges);
            })
            .expect("the receive ring is sound");
        let base = seen.sges.first().map_or(0, |sge| sge.addr);
        seen.sges.iter_mut().for_each(|sge| sge.addr -= base);
        seen
    }

    /// Completes receives, with lengths that vary.
    pub(crate) fn complete(&mut self, ids: impl IntoIterator<Item = u64>) {
        for (n, wr_id) in ids.into_iter().enumerate() {
            let wc = Wc {
                wr_id,
                opcode: WcOpcode::RECV,
                byte_len: (n % SEGMENT) as u32 + 1,
                ..Wc::default()
            };
            self.completions.push(&[wc]).expect("the CQ has room");
        }
    }
}

/// The scatter entries of a round's receives, one list after another.
pub(crate) fn scatter_lists(case: Case) -> Vec<Sge> {
    let entry = |n| Sge { addr: (n * SEGMENT) as u64, length: SEGMENT as u32, lkey: LKEY };
    (0..DEPTH * usize::from(case.sges())).map(entry).collect()
}

/// The program's ends of the rings, on a layer that deals in ids and addresses.
pub(crate) trait Program {
    /// Makes a round's polls, and sums the fields.
    fn poll(&mut self, case: Case) -> u64;

    /// Makes a round's posts, with ids that count from 0.
    fn post(&mut self, case: Case);
}

/// A [`Program`] and its device.
pub(crate) struct Bare<P> {
    program: P,
    device: Device,
    case: Case,
    sum: u64,
}

impl<P> Bare<P> {
    pub(crate) fn new(case: Case, program: impl FnOnce(&Device) -> Result<P>) -> Result<Self> {
        let device = Device::new(case)?;
        Ok(Self { program: program(&device)?, device, case, sum: 0 })
    }
}

impl<P: Program> Workload for Bare<P> {
    fn prepare(&mut self) {
        if let Case::Poll(_) = self.case {
            self.device.complete(0..DEPTH as u64);
        }
    }

    fn run(&mut self) {
        match self.case {
            Case::Post { .. } => self.program.post(self.case),
            _ => self.sum = self.program.poll(self.case),
        }
    }

    fn finish(&mut self) -> Outcome {
        Outcome { sum: self.sum, ..self.device.drain() }
    }
}
