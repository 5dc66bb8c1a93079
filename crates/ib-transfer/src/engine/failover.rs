//! Lanes that fail or stall, and the end of a connection.

use std::collections::VecDeque;

use ib_verbs::{Error, ErrorKind, QpChange, QpState, WcStatus};

use super::jobs::Work;
use super::lane::{Batch, Lane, Load};
use super::state::{Engine, Held};
use crate::adapter::on;

impl Engine {
    /// Retires the lanes that have been found to have failed. Their work goes to the others.
    #[inline]
    pub(super) fn fail_over(&mut self) {
        if !self.failures.is_empty() {
            self.retire_failed();
        }
    }

    #[cold]
    fn retire_failed(&mut self) {
        while let Some((index, error)) = self.failures.pop() {
            // A flushed receive, or word from the peer, may come before the send that was the cause.
            let is_cause = |it: &Error| it.kind() != ErrorKind::Completion(WcStatus::WR_FLUSH_ERR);
            let error = self.reap_lane(index).err().filter(is_cause).unwrap_or(error);
            if error.kind() == ErrorKind::Completion(WcStatus::REM_ACCESS_ERR) {
                // Any other lane would be refused too.
                let text = "the peer has refused access, which ends the connection; it may have \
                            dropped the region";
                self.end(Error::new(ErrorKind::PermissionDenied, text));
            }
            self.retire(index, Some(on(&self.status[index].device, error)));
        }
        // The cause may have struck others, which are best found now and all at once.
        self.probe();
    }

    /// Retires those `lanes` that the peer has given up. No write lands through them any more.
    pub(crate) fn give_up(&mut self, lanes: u64) {
        self.failed_there |= lanes;
        let fresh = lanes & !self.failed_lanes();
        for index in (0..self.lanes.len()).filter(|index| fresh >> index & 1 != 0) {
            let text = "the peer has given up the queue pair";
            self.failures.push((index, Error::new(ErrorKind::Disconnected, text)));
        }
        self.fail_over();
        self.release_writes();
    }

    /// It has no `failure` if it only ends with its connection.
    fn retire(&mut self, index: usize, failure: Option<Error>) {
        let carried_packets = self.failed_lanes().trailing_ones() as usize == index;
        let Some(mut lane) = self.lanes[index].take() else { return };
        self.status[index].failure = failure;
        // An adapter that refuses this has been removed.
        let _ = lane.qp.modify(&QpChange::to(QpState::ERR));
        let mut news = Vec::new();
        while let Ok(Some(it)) = lane.receive(false, |packet| self.mailbox.receive(packet)) {
            news.push(it);
        }
        self.mailbox.lose_lane(carried_packets);
        news.into_iter().for_each(|news| self.heed(news));
        self.end_without_lanes();
        self.take_back(index, std::mem::take(&mut lane.batches));
        self.to_destroy.push((index, lane));
    }

    fn take_back(&mut self, lane: usize, batches: VecDeque<Batch>) {
        self.jobs.lose_lane(lane, batches.iter().filter_map(Batch::work).cloned());
        for Batch { load, sinks, .. } in batches {
            if let Load::Work(Work { job, .. }) = load {
                let is_read = self.jobs.get(job).plan.is_read;
                self.held.push(Held { lane, job, is_read, sinks, ticks: 0 });
            }
        }
        self.release_writes();
    }

    /// The queue pair of a `lane` that was retired has been destroyed.
    pub(crate) fn destroyed(&mut self, lane: usize) {
        self.release(|held| held.is_read && held.lane == lane, None);
    }

    /// Lets those writes go that can no longer land, and fails those that will never be known to be so.
    fn release_writes(&mut self) {
        let failed_there = self.failed_there;
        self.release(|held| !held.is_read && failed_there >> held.lane & 1 != 0, None);
        if let Some(cause) = self.ended.clone() {
            self.release(|held| !held.is_read, Some(cause));
        }
    }

    fn release(&mut self, is_due: impl Fn(&Held) -> bool, failure: Option<Error>) {
        for Held { job, sinks, .. } in self.held.extract_if(.., |held| is_due(held)) {
            failure.iter().for_each(|error| self.jobs.fail(job, error.clone()));
            self.jobs.release(job, sinks);
        }
    }

    pub(super) fn end_without_lanes(&mut self) {
        if self.lanes.iter().all(Option::is_none) {
            let mut causes =
                Vec::from_iter(self.status.iter().flat_map(|it| &it.failure).map(Error::to_string));
            causes.sort();
            causes.dedup();
            let text = format!("no adapter reaches the peer ({})", causes.join("; "));
            self.end(Error::new(ErrorKind::Disconnected, text));
        }
    }

    /// Fails whatever is unfinished and retires every lane, unless it has ended already.
    pub(crate) fn end(&mut self, cause: Error) {
        if self.ended.is_some() {
            return;
        }
        self.ended = Some(cause.clone());
        // What has arrived is not to fail for want of a poll.
        self.reap();
        let has_packets = self.lanes.iter().flatten().any(Lane::has_packets);
        self.was_flushed =
            self.mailbox.is_acknowledged() || !(has_packets || self.mailbox.has_unsent());
        self.jobs.fail_all(&cause);
        (0..self.lanes.len()).for_each(|index| self.retire(index, None));
        self.release_writes();
        self.jobs.deferred.wakers.extend(self.waiters.all().cloned());
    }

    /// Probes each idle lane.
    pub(crate) fn probe(&mut self) {
        self.each_lane(Lane::probe);
    }

    /// Lets one tick pass, of which `patience` make the timeout. They are counted, and not read off
    /// a clock, so that a process which was stopped does not blame its peer.
    pub(crate) fn tick(&mut self, patience: u32) {
        self.reap();
        let timeout = self.adapters.options.timeout;
        self.each_lane(|lane, adapter| {
            lane.quiet_ticks += u32::from(!lane.batches.is_empty());
            if lane.quiet_ticks > patience {
                return Err(Error::timed_out("nothing has completed for {} ms", timeout));
            }
            lane.probe(adapter)
        });
        for held in &mut self.held {
            held.ticks = held.ticks.saturating_add(1);
            if held.is_read && held.ticks == patience + 1 {
                let text =
                    "an adapter that has failed does not confirm that it is done with the memory";
                self.jobs.fail(held.job, Error::new(ErrorKind::DeviceRemoved, text));
            }
        }
        let silence = Error::timed_out(
            "a queue pair has failed, and the peer did not close its end within {} ms",
            timeout,
        );
        self.release(|held| !held.is_read && held.ticks > patience, Some(silence));
    }
}
