//! The engine, and its progress while nothing fails.

use std::sync::Arc;
use std::task::{Poll, Waker};

use foldhash::HashMap;
use ib_verbs::abi::Wc;
use ib_verbs::{Error, ErrorKind, ObjectId, Result};

use super::jobs::{JobId, Jobs};
use super::lane::{Batch, Lane, Load, Unposted};
use super::mailbox::{Mailbox, News};
use crate::adapter::{Adapter, Adapters, on};
use crate::plan::Plan;
use crate::waiting::{Ticket, Waiters};

/// One of the queue pairs that lead to a [`Peer`](crate::Peer).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LaneStatus {
    /// The place of its adapter in this domain's list.
    pub adapter: usize,
    /// The place of the other end's in the peer's list.
    pub remote_adapter: usize,
    /// The bytes of this side's transfers that have arrived through it.
    pub bytes: u64,
    /// Why it is out of use, if it is. It stays so until the peers connect again.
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
    /// For a notice with its tag, or else a message.
    pub(super) waiters: Waiters<Option<u64>>,
    pub(crate) ended: Option<Error>,
    /// The lanes that have been found to have failed, and have yet to be dealt with.
    pub(super) failures: Vec<(usize, Error)>,
    /// Those that the caller is to destroy, and then to [report](Self::destroyed).
    pub(crate) to_destroy: Vec<(usize, Lane)>,
    /// Their reads, and for how many ticks those have been held.
    pub(super) held: HashMap<usize, (Vec<Batch>, u32)>,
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
            let failure =
                lane.as_ref().err().map(|it| on(adapters.list[*adapter].name(), it.clone()));
            LaneStatus { adapter: *adapter, remote_adapter: *remote_adapter, bytes: 0, failure }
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
            waiters: Waiters::default(),
            ended: None,
            failures: Vec::new(),
            to_destroy: Vec::new(),
            held: HashMap::default(),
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

    pub(crate) fn send(&mut self, message: &[u8]) -> Result<()> {
        self.check_open()?;
        self.mailbox.send(message)?;
        self.transmit();
        Ok(())
    }

    /// Tells the peer that this side is leaving, after whatever waits to be sent.
    pub(crate) fn close(&mut self) {
        self.mailbox.close();
        self.transmit();
    }

    /// Whether any packet has come.
    pub(crate) fn has_heard(&self) -> bool {
        self.mailbox.has_heard
    }

    fn check_open(&self) -> Result<()> {
        self.ended.clone().map_or(Ok(()), Err)
    }

    /// Whether a completion is awaited, or something waits to be posted.
    pub(crate) fn is_busy(&self) -> bool {
        self.jobs.has_queued() || self.lanes.iter().flatten().any(|lane| !lane.batches.is_empty())
    }

    /// Whether a packet has yet to reach the peer's adapter, and still can.
    pub(crate) fn has_packets(&self) -> bool {
        self.lanes.iter().flatten().any(|lane| lane.has_packets() || self.mailbox.has_unsent())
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
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let Some(lane) = lane.as_mut().filter(|lane| !lane.batches.is_empty()) else {
                continue;
            };
            let polled = lane.poll_sends(&mut *self.wcs);
            moved |= polled.as_ref().map_or(true, |moved| *moved);
            while let Some(Batch { load, bytes, sinks, .. }) = lane.reap() {
                if let Load::Work(work) = load {
                    self.status[index].bytes += bytes;
                    let job = work.job;
                    self.jobs.finish(work);
                    self.jobs.release(job, sinks);
                }
            }
            self.failures.extend(polled.err().map(|error| (index, error)));
        }
        self.fail_over();
        moved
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

    /// Sends packets on the first lane that works.
    fn transmit(&mut self) -> bool {
        self.jobs.notices.drain(..).for_each(|tag| self.mailbox.notify(tag));
        let (failed, mut moved) = (self.failed_lanes(), false);
        let index = failed.trailing_ones() as usize;
        let Some(Some(lane)) = self.lanes.get_mut(index) else { return false };
        while lane.takes_packet()
            && let Some(packet) = self.mailbox.next_packet(failed)
        {
            moved = true;
            if let Err(error) =
                lane.post_packet(&self.adapters.list[self.status[index].adapter], packet)
            {
                self.failures.push((index, error));
                break;
            }
        }
        self.fail_over();
        moved
    }

    pub(crate) fn failed_lanes(&self) -> u64 {
        self.lanes.iter().rev().fold(0, |set, lane| set << 1 | u64::from(lane.is_none()))
    }

    /// Takes the packets that have come, and says whether there were any.
    pub(crate) fn receive(&mut self) -> bool {
        let mut moved = false;
        for index in 0..self.lanes.len() {
            while let Some(lane) = &mut self.lanes[index] {
                match lane.receive(true, |packet| self.mailbox.receive(packet)) {
                    Ok(None) => break,
                    Ok(Some(news)) => self.heed(news),
                    Err(error) => self.failures.push((index, error)),
                }
                self.fail_over();
                moved = true;
            }
        }
        moved
    }

    /// The lanes that the peer has given up are stopped before anyone can see a notice, so nothing
    /// that lingers on one of them lands after that.
    pub(super) fn heed(&mut self, news: Result<News>) {
        let News { failed_lanes, is_close, arrival } = match news {
            Ok(news) => news,
            Err(error) => return self.end(error),
        };
        self.give_up(failed_lanes);
        arrival.into_iter().for_each(|tag| self.wake_for(tag));
        if is_close {
            self.end(Error::new(ErrorKind::Disconnected, "the peer has disconnected"));
        }
    }

    /// Takes a notice with this tag, or without one a message.
    pub(crate) fn poll_arrival(
        &mut self,
        tag: Option<u64>,
        ticket: Ticket,
        waker: &Waker,
    ) -> Poll<Result<Vec<u8>>> {
        self.receive();
        let taken = self.mailbox.take(tag);
        self.transmit();
        match taken {
            Some(bytes) => Poll::Ready(Ok(bytes)),
            None if self.mailbox.has(tag) => self.poll_arrival(tag, ticket, waker),
            None => {
                self.check_open()?;
                self.waiters.join(tag, ticket, waker);
                Poll::Pending
            }
        }
    }

    /// Passes on what a waiter may have been woken for.
    pub(crate) fn stop_waiting(&mut self, tag: Option<u64>, ticket: Ticket) {
        if self.waiters.leave(tag, ticket) && self.mailbox.has(tag) {
            self.wake_for(tag);
        }
    }

    fn wake_for(&mut self, tag: Option<u64>) {
        self.jobs.deferred.wakers.extend(self.waiters.first(tag).map(|(_, waker)| waker.clone()));
    }
}
