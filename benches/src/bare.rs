//! The rounds of a layer that deals in ids and addresses.

use anyhow::Result;
use ib_verbs::abi::Sge;

use crate::device::{Device, LKEY, SEGMENT};
use crate::schedule::Pick;
use crate::stream::Remote;
use crate::{Case, DEPTH, Outcome, Placement, Queue, Workload};

/// The scatter entries of a round's requests, one list after another.
pub(crate) fn scatter_lists(case: Case) -> Vec<Sge> {
    let entry = |n| Sge { addr: (n * SEGMENT) as u64, length: SEGMENT as u32, lkey: LKEY };
    (0..DEPTH * usize::from(case.sges())).map(entry).collect()
}

/// The program's ends of the queues. Its requests have ids that count from 0.
pub(crate) trait Program {
    /// Makes a round's polls, and sums the fields.
    fn poll(&mut self, case: Case) -> u64;

    /// Builds a request for each pick and posts it, `batch` in a call.
    fn post(&mut self, queue: Queue, batch: usize, picks: &[Pick]);

    /// Polls `total` completions, up to `max` at a time, and sums the fields. After each poll it
    /// posts those receives again, unless enough are outstanding.
    fn stream(&mut self, total: usize, max: usize) -> u64;
}

/// A [`Program`] and its device.
pub(crate) struct Bare<P> {
    program: P,
    device: Remote,
    case: Case,
    picks: Vec<Pick>,
    sum: u64,
}

impl<P> Bare<P> {
    pub(crate) fn new(case: Case, program: impl FnOnce(&Device) -> Result<P>) -> Result<Self> {
        let device = Device::new(case)?;
        Ok(Self {
            program: program(&device)?,
            device: Remote::new(device),
            case,
            picks: Vec::new(),
            sum: 0,
        })
    }
}

impl<P: Program> Workload for Bare<P> {
    fn prepare(&mut self) {
        self.picks = self.device.here().begin_round();
        match self.case {
            Case::Poll { .. } => self.device.here().complete(0..DEPTH as u64),
            Case::Stream => {
                self.program.post(Queue::Receive, self.case.batch(), &self.picks);
                self.device.send_off(self.case);
            }
            _ => {}
        }
    }

    fn run(&mut self) {
        match self.case {
            Case::Post { queue, requests, .. } => self.program.post(queue, requests, &self.picks),
            Case::Stream => {
                self.device.start();
                self.sum = self.program.stream(self.case.calls(), self.case.batch());
            }
            _ => self.sum = self.program.poll(self.case),
        }
    }

    fn finish(&mut self) -> Outcome {
        Outcome { sum: self.sum, ..self.device.here().drain() }
    }

    fn placement(&self) -> Option<Placement> {
        self.device.placement
    }
}
