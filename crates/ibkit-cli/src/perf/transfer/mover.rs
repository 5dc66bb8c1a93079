//! One side of a run: its domain and its peer, and the loop that moves the pages.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ibkit::QpOptions;
use ibkit::transfer::{Domain, LaneStatus, Options, Peer, RemoteRegion, Transfer};
use serde::Serialize;

use super::memory::Memory;
use super::rails::Rails;
use super::shuffle::Shuffle;
use super::tunnel;
use crate::perf::control::Control;
use crate::perf::figures::Tally;
use crate::perf::run::{PATIENCE, Role, Run};
use crate::perf::work::Work;
use crate::perf::worker::{Meter, Payload};

/// A side that is still to be connected.
pub(in crate::perf) struct End {
    run: Run,
    domain: Domain,
    memory: Memory,
}

pub(in crate::perf) struct Mover {
    run: Run,
    peer: Peer,
    remote: RemoteRegion,
    /// Absent while a transfer has it.
    memory: Option<Memory>,
    shuffle: Shuffle,
    /// The pages that this side has moved, with those of the warm-up.
    moved: u64,
    /// As they were when the timing ended. The peer's leaving may fail some later.
    lanes: Vec<LaneStatus>,
    verified: bool,
}

/// What one of the leader's adapters has done in a run, with the warm-up.
#[derive(Clone, Debug, Serialize)]
pub(in crate::perf) struct Carried {
    pub(in crate::perf) device: String,
    pub(in crate::perf) bytes: u64,
    /// Why a queue pair of it is out of use, if one is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::perf) failure: Option<String>,
}

impl End {
    pub(in crate::perf) fn new(
        rails: &Rails,
        qp: &QpOptions,
        run: Run,
        role: Role,
    ) -> Result<Self> {
        let mut options = Options::new().qp(qp.clone()).timeout(PATIENCE);
        if let Some(count) = run.options.qps {
            options = options.queue_pairs(count.try_into()?);
        }
        let domain = Domain::open_with("ibkit perf", &rails.0, &options)?;
        Ok(Self { memory: Memory::new(&domain, &run, role)?, run, domain })
    }

    /// Waits up to `patience` for the other side to make its memory.
    pub(in crate::perf) fn connect(
        self,
        control: &mut Control,
        patience: Duration,
    ) -> Result<Mover> {
        let Self { run, domain, memory } = self;
        let peer = tunnel::connect(&domain, control, patience)?;
        peer.send(&memory.remote().to_bytes())?;
        let remote = RemoteRegion::from_bytes(&peer.recv().wait(PATIENCE)?)?;
        let shuffle = Shuffle::new(run.pages, run.seed);
        Ok(Mover {
            run,
            peer,
            remote,
            memory: Some(memory),
            shuffle,
            moved: 0,
            lanes: Vec::new(),
            verified: true,
        })
    }
}

impl Mover {
    /// For each of the `rails` that it was made with.
    pub(in crate::perf) fn carried(&self, rails: &Rails) -> Vec<Carried> {
        let idle = |device| Carried { device, bytes: 0, failure: None };
        let mut all = Vec::from_iter(rails.names().into_iter().map(idle));
        for lane in &self.lanes {
            let Carried { bytes, failure, .. } = &mut all[lane.adapter];
            *bytes += lane.bytes;
            *failure = failure.take().or(lane.failure.as_ref().map(ToString::to_string));
        }
        all
    }

    /// Takes a sample for each transfer.
    fn drive(&mut self, meter: &mut Meter<'_>, stop: &AtomicBool) -> Result<()> {
        let (goal, depth) = (self.moved + meter.count, self.run.queues.tx_depth.into());
        let mut since = meter.start();
        while self.moved < goal && !meter.is_out_of_time {
            ensure!(!stop.load(Relaxed), "the run was stopped");
            let messages = self.shuffle.in_round(self.moved, (goal - self.moved).min(depth));
            self.transfer(&messages)?;
            let (now, count) = (Instant::now(), messages.end - messages.start);
            meter.record(since, now, count, 1);
            if count == depth {
                let rate = count as f64 / (now - since).as_nanos().max(1) as f64;
                meter.tally.peak = meter.tally.peak.max(rate);
            }
            (since, self.moved) = (now, messages.end);
        }
        Ok(())
    }

    fn transfer(&mut self, messages: &Range<u64>) -> Result<()> {
        let Some(Memory::Owned(region)) = self.memory.take() else {
            bail!("this side has no memory to transfer");
        };
        let (size, pulls) = (self.run.size.bytes(), self.run.options.pull);
        let bytes = |page: usize| page * size..(page + 1) * size;
        let range = |[own, peers]: [usize; 2]| (bytes(own), peers as u64 * size as u64);
        let transfer = if pulls { Transfer::read() } else { Transfer::write() };
        let transfer =
            transfer.ranges(region, &self.remote, self.shuffle.pairs(messages).map(range));
        // The domain's own timeout ends one that makes no progress.
        let mut regions = self.peer.run(transfer, Duration::MAX).map_err(ibkit::Error::from)?;
        let region = regions.pop().context("the transfer has kept its memory")?;
        if pulls {
            let payload = Payload::of(&self.run);
            for [own, peers] in self.shuffle.pairs(messages) {
                self.verified &= payload.is_in(peers as u64, false, &region[bytes(own)]);
            }
        }
        self.memory = Some(Memory::Owned(region));
        Ok(())
    }

    /// Checks every byte of the destination, which is here, after so many messages.
    fn check_whole(&mut self, messages: u64) -> Result<()> {
        let origins = self.shuffle.origins(messages, self.run.options.pull);
        let origins = origins.context("the peer has left out its warm-up")?;
        let memory = self.memory.as_ref().context("a transfer has kept the memory")?;
        self.verified &= memory.holds(&self.run, &origins)?;
        Ok(())
    }
}

impl Work for Mover {
    /// Makes one round.
    fn warm_up(&mut self, stop: &AtomicBool) -> Result<()> {
        self.drive(&mut Meter::counting(self.shuffle.pages(), &AtomicU64::new(0))?, stop)?;
        if self.run.options.pull { self.check_whole(self.moved) } else { Ok(()) }
    }

    fn time(&mut self, stop: &AtomicBool, progress: &AtomicU64) -> Result<Tally> {
        let mut meter = Meter::new(&self.run, progress)?;
        self.drive(&mut meter, stop)?;
        self.lanes = self.peer.lanes();
        Ok(meter.tally)
    }

    fn requests(&self) -> Vec<u64> {
        vec![self.moved]
    }

    fn check_end(&mut self, peers: Option<&[u64]>) -> Result<u64> {
        match (&self.memory, peers) {
            (Some(Memory::Written(_)), Some(&[messages])) => self.check_whole(messages)?,
            (Some(Memory::Written(_)), _) => bail!("the peer has not counted its pages"),
            _ => {}
        }
        Ok(0)
    }

    fn is_verified(&self) -> bool {
        self.verified
    }
}
