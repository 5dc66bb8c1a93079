//! Lanes that fail or stall, and the end of a connection.

use ib_verbs::{Error, ErrorKind, QpChange, QpState, WcStatus};

use super::lane::{Batch, Lane, Load};
use super::state::Engine;
use crate::adapter::on;
use crate::waiting::timed_out;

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
            if error.kind() == ErrorKind::Completion(WcStatus::REM_ACCESS_ERR) {
                // Any other lane would be refused too.
                let text = "the peer has refused access, which ends the connection; it may have \
                            dropped the region";
                self.end(Error::new(ErrorKind::PermissionDenied, text));
            }
            let name = self.adapters.list[self.status[index].adapter].name();
            self.retire(index, on(name, error));
        }
        // The cause may have struck others, which are best found now and all at once.
        self.probe();
    }

    /// Has those `lanes` retired that the peer has given up.
    pub(crate) fn give_up(&mut self, lanes: u64) {
        let lanes = lanes & !self.failed_lanes();
        for index in (0..self.lanes.len()).filter(|index| lanes >> index & 1 != 0) {
            let text = "the peer has given up the queue pair";
            self.failures.push((index, Error::new(ErrorKind::Disconnected, text)));
        }
        self.fail_over();
    }

    fn retire(&mut self, index: usize, cause: Error) {
        let carried_packets = self.failed_lanes().trailing_ones() as usize == index;
        let Some(mut lane) = self.lanes[index].take() else { return };
        self.status[index].failure = Some(cause);
        // An adapter that refuses this has been removed.
        let _ = lane.qp.modify(&QpChange::to(QpState::ERR));
        let mut news = Vec::new();
        while let Ok(Some(it)) = lane.receive(false, |packet| self.mailbox.receive(packet)) {
            news.push(it);
        }
        if carried_packets {
            self.mailbox.rewind();
        }
        news.into_iter().for_each(|news| self.heed(news));
        self.end_without_lanes();
        self.take_back(index, &mut lane);
        self.to_destroy.push((index, lane));
    }

    /// A write's memory is only read, so it is free at once. A read's may be filled until the queue
    /// pair has been destroyed.
    fn take_back(&mut self, index: usize, lane: &mut Lane) {
        self.jobs.lose_lane(index, lane.batches.iter().filter_map(Batch::work).cloned());
        let mut reads = Vec::new();
        for batch in lane.batches.drain(..) {
            match batch.load {
                Load::Work(ref work) if self.jobs.get(work.job).plan.is_read => reads.push(batch),
                Load::Work(work) => self.jobs.release(work.job, batch.sinks),
                Load::Packet | Load::Probe => {}
            }
        }
        self.held.insert(index, (reads, 0));
    }

    /// The queue pair of a lane that was retired has been destroyed.
    pub(crate) fn destroyed(&mut self, index: usize) {
        for batch in self.held.remove(&index).into_iter().flat_map(|(reads, _)| reads) {
            if let Load::Work(work) = batch.load {
                self.jobs.release(work.job, batch.sinks);
            }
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
        self.jobs.fail_all(&cause);
        (0..self.lanes.len()).for_each(|index| self.retire(index, cause.clone()));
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
                return Err(timed_out("nothing has completed for {} ms", timeout));
            }
            lane.probe(adapter)
        });
        for (reads, ticks) in self.held.values_mut() {
            *ticks = ticks.saturating_add(1);
            let text =
                "an adapter that has failed does not confirm that it is done with the memory";
            for work in reads.iter().filter_map(Batch::work).filter(|_| *ticks == patience + 1) {
                self.jobs.fail(work.job, Error::new(ErrorKind::DeviceRemoved, text));
            }
        }
    }
}
