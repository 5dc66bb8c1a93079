//! A program and a device, which play rounds.

use ib_bench::stand_in::KEY;
use ib_verbs::RemoteBuffer;
use ib_verbs::abi::Sge;

use crate::case::SEGMENT;
use crate::device::Device;
use crate::schedule::{Pick, Schedule};
use crate::stream::Remote;
use crate::{Case, DEPTH, Kind, Outcome, Placement, Queue, Workload};

/// The most scatter entries in a request.
const SGES: usize = 4;

/// The memory of the layers that have no buffers, and of inline sends.
pub(crate) static MEMORY: [[u8; SEGMENT]; SGES * DEPTH] = {
    let (mut memory, mut n) = ([[0; SEGMENT]; SGES * DEPTH], 0);
    while n < SGES * DEPTH {
        (memory[n], n) = ([n as u8; SEGMENT], n + 1);
    }
    memory
};

/// The scatter entries of a round's requests, one list after another.
pub(crate) fn scatter_lists(case: Case) -> &'static [Sge] {
    let entry = |bytes: &[u8; SEGMENT]| Sge {
        addr: bytes.as_ptr().expose_provenance() as u64,
        length: SEGMENT as u32,
        lkey: KEY,
    };
    Vec::from_iter(MEMORY[..DEPTH * usize::from(case.sges())].iter().map(entry)).leak()
}

/// What the write or the read with this id names.
#[inline(always)]
pub(crate) fn remote(id: u64) -> RemoteBuffer {
    let (address, len) = (0x10_0000 + SEGMENT as u64 * id, (SGES * SEGMENT) as u64);
    RemoteBuffer { address, len, rkey: 0x5600 + id as u32 }
}

/// The program's ends of the queues. Its requests have ids that count from 0.
pub(crate) trait Program {
    /// Polls for `max` requests in each of so many `calls`, and sums the fields.
    fn poll(&mut self, kind: Kind, calls: usize, max: usize) -> u64;

    /// Polls one completion, off the clock.
    fn next_id(&mut self) -> Option<u64>;

    /// Builds a request for each pick and posts it, `batch` in a call.
    fn post(&mut self, queue: Queue, batch: usize, picks: &[Pick]);

    /// Posts a send or a receive, off the clock.
    fn post_pick(&mut self, id: usize, pick: Pick);

    /// Polls `total` completions, up to `max` at a time, and sums the fields. After each poll it
    /// posts those receives again, unless enough are outstanding.
    fn stream(&mut self, _total: usize, _max: usize) -> u64 {
        unreachable!("this layer's peer has no stream")
    }
}

pub(crate) struct Rounds {
    /// Declared first, since it may use the device's memory.
    program: Box<dyn Program>,
    device: Remote,
    case: Case,
    schedule: Schedule,
    sum: u64,
}

impl Rounds {
    pub(crate) fn new(case: Case, program: Box<dyn Program>, device: impl Device) -> Self {
        let device = Remote::new(Box::new(device));
        Self { program, device, case, schedule: Schedule::new(case), sum: 0 }
    }

    /// Has the device take and complete whatever has been posted.
    fn complete(&mut self) -> Outcome {
        let mut seen = self.device.here().complete(self.schedule.picks());
        let base = seen.sges.first().map_or(0, |sge| sge.addr);
        seen.sges.iter_mut().for_each(|sge| sge.addr = sge.addr.wrapping_sub(base));
        seen
    }
}

impl Workload for Rounds {
    fn prepare(&mut self) {
        self.schedule.advance();
        if let Case::Poll { .. } | Case::Stream = self.case {
            let picks = self.schedule.picks().iter().enumerate();
            picks.for_each(|(id, &pick)| self.program.post_pick(id, pick));
        }
        match self.case {
            Case::Poll { .. } => drop(self.complete()),
            Case::Stream => self.device.send_off(self.case),
            _ => {}
        }
    }

    fn run(&mut self) {
        let (program, calls, batch) = (&mut self.program, self.case.calls(), self.case.batch());
        match self.case {
            Case::PollEmpty => self.sum = program.poll(Kind::Receives, calls, batch),
            Case::Poll { kind, .. } => self.sum = program.poll(kind, calls, batch),
            Case::Post { queue, .. } => program.post(queue, batch, self.schedule.picks()),
            Case::Stream => {
                self.device.start();
                self.sum = program.stream(calls, batch);
            }
        }
    }

    fn finish(&mut self) -> Outcome {
        let seen = self.complete();
        let ids = std::iter::from_fn(|| self.program.next_id()).collect();
        Outcome { sum: self.sum, ids, ..seen }
    }

    fn placement(&self) -> Option<Placement> {
        self.device.placement
    }
}
