//! The engine, and its progress while nothing fails.

use std::sync::Arc;

use ib_verbs::abi::Wc;
use ib_verbs::raw::MemoryRegion;
use ib_verbs::{Error, ObjectId, Result};

use super::jobs::{JobId, Jobs};
use super::lane::{Batch, Lane, Load};
use super::mailbox::{Awaited, Mailbox};
use super::requests::Unposted;
use crate::adapter::{Adapter, Adapters, on};
use crate::plan::Plan;
use crate::waiting::Waiters;

/// A batch of a lane that has been retired. A read may fill its memory until the queue pair has been
/// destroyed, and a write may land until the peer has given the lane up too.
pub(super) struct Held {
    pub(super) lane: usize,
    pub(super) job: JobId,
    pub(super) is_read: bool,
    pub(super) sinks: Vec<MemoryRegion>,
    pub(super) ticks: u32,
}

/// One of the queue pairs that lead to a [`Peer`](crate::Peer).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LaneStatus {
    /// The name of its adapter.
    pub device: String,
    /// The place of that in this domain's list.
    pub adapter: usize,
    /// The place of the other end's in the peer's list.
    pub remote_adapter: usize,
    /// The bytes of this side's transfers that have arrived through it.
    pub bytes: u64,
    /// Why it has failed, if it has. It stays out of use until the peers connect again.
    pub failure: Option<Error>,
}

pub(crate) struct Engine {
    pub(super) adapters: Arc<Adapters>,
    peers_domain: u64,
    /// There are at most 64, so a set of them is a `u64`.
    pub(super) lanes: Vec<Option<Lane>>,
    pub(crate) status: Vec<LaneStatus>,
    pub(crate) jobs: Jobs,
    pub(super) mailbox: Mailbox,
    pub(super) waiters: Waiters<Awaited>,
    pub(crate) ended: Option<Error>,
    /// Whether it ended with every message and notice delivered.
    pub(super) was_flushed: bool,
    /// The lanes that have been found to have failed, and have yet to be dealt with.
    pub(super) failures: Vec<(usize, Error)>,
    /// The lanes that the peer has said it has given up.
    pub(super) failed_there: u64,
    /// Retired lanes that the caller is to destroy, and then to [report](Self::destroyed).
    pub(crate) to_destroy: Vec<(usize, Lane)>,
    /// The unfinished batches of those, which still hold their jobs.
    pub(super) held: Vec<Held>,
    /// The lane that took the latest batch.
    turn: usize,
    wcs: Box<[Wc; 64]>,
}

impl Engine {
    /// Each lane comes with its local and its remote adapter.
    pub(crate) fn new(
        adapters: Arc<Adapters>,
        peers_domain: u64,
        lanes: Vec<([usize; 2], Result<Lane>)>,
    ) -> Self {
        let status = |([adapter, remote_adapter], lane): &([usize; 2], Result<Lane>)| {
            let device = adapters.list[*adapter].name().to_owned();
            let failure = lane.as_ref().err().map(|it| on(&device, it.clone()));
            LaneStatus {
                device,
                adapter: *adapter,
                remote_adapter: *remote_adapter,
                bytes: 0,
                failure,
            }
        };
        let mut engine = Self {
            status: lanes.iter().map(status).collect(),
            jobs: Jobs::new(
                lanes.iter().map(|(ends, lane)| lane.is_ok().then_some(*ends)).collect(),
            ),
            lanes: lanes.into_iter().map(|(_, lane)| lane.ok()).collect(),
            adapters,
            peers_domain,
            mailbox: Mailbox::default(),
            waiters: Waiters::new(),
            ended: None,
            was_flushed: false,
            failures: Vec::new(),
            failed_there: 0,
            to_destroy: Vec::new(),
            held: Vec::new(),
            turn: 0,
            wcs: Box::new([Wc::default(); 64]),
        };
        engine.end_without_lanes();
        engine
    }

    pub(crate) fn cq_ids(&self) -> Vec<ObjectId> {
        self.lanes.iter().flatten().flat_map(Lane::cq_ids).collect()
    }

    /// Queues a transfer, or says why not.
    pub(crate) fn add(&mut self, plan: Plan) -> Result<JobId, (Error, Plan)> {
        let has_room = || if plan.notice.is_some() { self.mailbox.check_room() } else { Ok(()) };
        let checked =
            self.check_open().and_then(|()| plan.check(&self.adapters, self.peers_domain));
        match checked.and_then(|()| has_room()) {
            Ok(()) => Ok(self.jobs.add(plan)),
            Err(error) => Err((error, plan)),
        }
    }

    pub(super) fn check_open(&self) -> Result<()> {
        self.ended.clone().map_or(Ok(()), Err)
    }

    /// Whether a completion is awaited, or something waits to be posted.
    pub(crate) fn is_busy(&self) -> bool {
        self.jobs.has_queued() || self.lanes.iter().flatten().any(|lane| !lane.batches.is_empty())
    }

    /// Fills the lanes and reaps them, and says whether anything happened.
    pub(crate) fn progress(&mut self) -> bool {
        let (reaped, posted) = (self.reap(), self.transmit() | self.fill());
        // The embedded device may complete a request as it is posted.
        if posted && self.reap() {
            self.transmit();
        }
        reaped || posted
    }

    /// Calls `work` with each lane that works, and deals with those for which it fails.
    pub(super) fn each_lane(&mut self, mut work: impl FnMut(&mut Lane, &Adapter) -> Result<()>) {
        for (index, (lane, status)) in self.lanes.iter_mut().zip(&self.status).enumerate() {
            if let Some(Err(error)) =
                lane.as_mut().map(|it| work(it, &self.adapters.list[status.adapter]))
            {
                self.failures.push((index, error));
            }
        }
        self.fail_over();
    }

    /// Arms the CQs for receives, and if `sends` the others too. Those in `announced` have fired.
    pub(crate) fn arm(&mut self, announced: &[ObjectId], sends: bool) {
        self.each_lane(|lane, _| {
            lane.note_events(announced);
            lane.arm(sends)
        });
    }

    pub(super) fn reap(&mut self) -> bool {
        let mut moved = false;
        for index in 0..self.lanes.len() {
            moved |= self.reap_lane(index).unwrap_or_else(|error| {
                self.failures.push((index, error));
                true
            });
        }
        self.fail_over();
        moved
    }

    /// Finishes the batches that have succeeded, and says whether anything has completed.
    #[inline]
    pub(super) fn reap_lane(&mut self, index: usize) -> Result<bool> {
        let Some(lane) = self.lanes[index].as_mut().filter(|lane| !lane.batches.is_empty()) else {
            return Ok(false);
        };
        let polled = lane.poll_sends(&mut *self.wcs);
        while let Some(Batch { load, bytes, sinks, .. }) = lane.reap() {
            if let Load::Work(work) = load {
                self.status[index].bytes += bytes;
                let job = work.job;
                self.jobs.finish(work);
                self.jobs.release(job, sinks);
            }
        }
        polled
    }

    /// Gives the lanes a batch each in turn, until none takes more.
    fn fill(&mut self) -> bool {
        let (mut moved, mut refusals) = (false, 0);
        while self.jobs.has_queued() && refusals < self.lanes.len() && self.failures.is_empty() {
            self.turn = if self.turn + 1 < self.lanes.len() { self.turn + 1 } else { 0 };
            refusals += 1;
            let (index, LaneStatus { adapter, remote_adapter, .. }) =
                (self.turn, &self.status[self.turn]);
            let Some(lane) = &mut self.lanes[index] else { continue };
            let Some(batch) = lane.appetite().and_then(|most| self.jobs.take(index, most)) else {
                continue;
            };
            let adapter = (&self.adapters.list[*adapter], [*adapter, *remote_adapter]);
            let job = batch.0.job;
            // SAFETY: the plan keeps the registration. Its job now has a hold, and the memory stays
            // with the job's handle, which lends none of it, until `release` has ended every hold.
            match unsafe { lane.post_work(adapter, batch) } {
                Ok(()) => {}
                Err(Unposted::LaneFailed(error)) => self.failures.push((index, error)),
                Err(Unposted::SinkRefused(error, sinks)) => {
                    self.jobs.fail(job, on(adapter.0.name(), error));
                    self.jobs.release(job, sinks);
                }
            }
            (moved, refusals) = (true, 0);
        }
        self.fail_over();
        moved
    }

    pub(crate) fn failed_lanes(&self) -> u64 {
        self.lanes.iter().rev().fold(0, |set, lane| set << 1 | u64::from(lane.is_none()))
    }
}
