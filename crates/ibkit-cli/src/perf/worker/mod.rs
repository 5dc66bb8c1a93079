//! One thread's part of a run: its queue pairs and their CQs, and the loops that drive them.

mod bandwidth;
mod flow;
mod latency;
mod meter;
mod payload;
mod setup;
mod wait;

use std::collections::HashMap;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ibkit::verbs::SharedReceiveQueue;
use ibkit::{Buffer, Completion, CompletionQueue, Qpn, Receive, RemoteWritable, Request};

use self::flow::{CREDIT, Flow, Traffic, widen};
pub(super) use self::meter::Meter;
pub(super) use self::payload::Payload;
use self::wait::Waiter;
use super::figures::Tally;
use super::options::{Test, Verb};
use super::run::{PATIENCE, Role};
use super::work::{Work, idle};

pub(super) struct Worker {
    traffic: Traffic,
    role: Role,
    flows: Vec<Flow>,
    /// The flows' indices, for the completions of an SRQ.
    by_number: HashMap<Qpn, usize>,
    srq: Option<SharedReceiveQueue>,
    send_cq: CompletionQueue,
    recv_cq: CompletionQueue,
    waiter: Waiter,
    /// What the peer writes or reads here: each flow's places in turn.
    memory: Option<RemoteWritable>,
    /// The bytes of each inline request in a list.
    staging: Vec<Vec<u8>>,
    /// The requests that have completed, on all flows.
    completed: u64,
    /// The flow whose turn it is in a latency test.
    turn: usize,
    /// Whether all that has arrived was right.
    verified: bool,
}

impl Work for Worker {
    fn warm_up(&mut self, stop: &AtomicBool) -> Result<()> {
        let (run, unseen) = (self.traffic.run, AtomicU64::new(0));
        if run.is_timed_by(self.role) {
            self.drive(&mut Meter::counting(run.queues.tx_depth.into(), &unseen)?, stop)?;
        }
        if run.test == Test::SendBw && self.serves() {
            bandwidth::await_warm_up(self, stop)?;
        }
        Ok(())
    }

    fn time(&mut self, stop: &AtomicBool, progress: &AtomicU64) -> Result<Tally> {
        let mut meter = Meter::new(&self.traffic.run, progress)?;
        self.drive(&mut meter, stop)?;
        self.await_writes()?;
        Ok(meter.tally)
    }

    fn serves(&self) -> bool {
        match self.traffic.run.test {
            Test::SendLat | Test::WriteLat => self.role == Role::Follower,
            test => test == Test::SendBw && self.traffic.run.targets(self.role),
        }
    }

    fn serve(&mut self, stop: &AtomicBool) -> Result<()> {
        match self.traffic.run.test {
            _ if !self.serves() => {
                idle(stop);
                Ok(())
            }
            Test::SendBw => bandwidth::sink(self, stop),
            _ => latency::echo(self, stop),
        }
    }

    fn requests(&self) -> Vec<u64> {
        self.flows.iter().map(|flow| flow.requests.made).collect()
    }

    fn check_end(&mut self, peers: Option<&[u64]>) -> Result<u64> {
        peers.map_or(Ok(0), |requests| self.check_arrivals(requests))
    }

    fn is_verified(&self) -> bool {
        self.verified
    }
}

impl Worker {
    fn drive(&mut self, meter: &mut Meter<'_>, stop: &AtomicBool) -> Result<()> {
        let time = if self.traffic.run.test.is_stream() { bandwidth::time } else { latency::time };
        time(self, meter, stop)
    }

    /// Waits until a stream's writes have landed. On iWARP they complete once TCP has taken them,
    /// and only a later read shows more.
    fn await_writes(&mut self) -> Result<()> {
        for Flow { qp, peer, .. } in &mut self.flows {
            if let (Test::WriteBw, Some(places)) = (self.traffic.run.test, peer.places)
                && qp.pd().context().device().is_iwarp()
            {
                let byte = qp.pd().buffer(1)?;
                qp.send.post(&mut self.send_cq, Request::read(byte, places))?;
                self.send_cq.wait(PATIENCE)?.finish()?;
            }
        }
        Ok(())
    }

    /// Checks what this side should have, now that the peer has made so many `requests` on each
    /// queue pair. Returns how many sends were lost.
    fn check_arrivals(&mut self, requests: &[u64]) -> Result<u64> {
        ensure!(requests.len() == self.flows.len(), "the peer has other queue pairs than agreed");
        let (run, start) = (self.traffic.run, Instant::now());
        let missing = |flows: &[Flow]| {
            let counts = flows.iter().zip(requests);
            counts.fold(0, |sum: u64, (flow, made)| {
                sum.saturating_add(made.abs_diff(flow.arrivals.count))
            })
        };
        // A request can complete for its sender before it has arrived.
        let patience = if run.is_lossy() { run.loss_timeout() } else { PATIENCE };
        match run.test.verb() {
            Verb::Send => {
                let mut last = start;
                while missing(&self.flows) > 0 && last.elapsed() < patience {
                    match bandwidth::take_messages(self)? {
                        true => last = Instant::now(),
                        false => thread::sleep(Duration::from_micros(100)),
                    }
                }
                let (lost, any) = (missing(&self.flows), |it: &Flow| it.arrivals.count > 0);
                self.verified &=
                    if run.is_lossy() { self.flows.iter().all(any) } else { lost == 0 };
                return Ok(lost);
            }
            Verb::Write => {
                let mut has_landed = self.holds_last_writes(requests)?;
                while !has_landed && run.is_lossy() && start.elapsed() < PATIENCE / 10 {
                    thread::sleep(Duration::from_millis(1));
                    has_landed = self.holds_last_writes(requests)?;
                }
                self.verified &= has_landed;
            }
            Verb::Read => {}
            Verb::Atomic => {
                for (index, made) in requests.iter().enumerate() {
                    let counter = self.memory()?.atomic(self.offset(index, 0))?.load(Acquire);
                    self.verified &= counter == run.seed.wrapping_add(*made);
                }
            }
        }
        Ok(0)
    }

    /// Whether each place holds its last write. If writes may be lost, one place of each flow will do.
    fn holds_last_writes(&self, requests: &[u64]) -> Result<bool> {
        for (index, &made) in requests.iter().enumerate() {
            let last = made.saturating_sub(self.traffic.places.count as u64)..made;
            let held = last.map(|number| self.holds(index, number, true));
            let held = held.collect::<Result<Vec<_>>>()?;
            if !held.contains(&true) || (held.contains(&false) && !self.traffic.run.is_lossy()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a write of the peer's is in its place, by its ends or as a `whole`.
    #[inline(always)]
    fn holds(&self, flow: usize, number: u64, whole: bool) -> Result<bool> {
        let (stamp, start) = (self.traffic.stamp(flow as u64, number), self.offset(flow, number));
        Ok(self.traffic.payload.is_at(stamp, whole, self.memory()?, start)?)
    }

    #[inline(always)]
    fn memory(&self) -> Result<&RemoteWritable> {
        self.memory.as_ref().context("this side exposes no memory")
    }

    /// Where a flow's message lies in the exposed memory.
    #[inline(always)]
    fn offset(&self, flow: usize, number: u64) -> usize {
        flow * self.traffic.places.bytes() as usize + self.traffic.offset(number)
    }

    /// Takes back the buffer of every request that has ended, and counts the completions.
    fn reap(&mut self) -> Result<usize> {
        let mut failure = None;
        let count = self.send_cq.poll_batch(usize::MAX, |completion| {
            let tag = completion.tag();
            let flow = &mut self.flows[(tag & !CREDIT) as usize];
            match completion.finish() {
                Ok(_) if tag & CREDIT != 0 => flow.arrivals.credits_posted -= 1,
                Ok(buffer) => {
                    self.verified &= flow.requests.take_back(&self.traffic, buffer);
                    self.completed += 1;
                }
                Err(error) => _ = failure.get_or_insert(error),
            }
        })?;
        failure.map_or(Ok(count), |failure| Err(failure.into()))
    }

    /// Posts a flow's spent receives again.
    #[inline]
    fn post_spent(&mut self, index: usize) -> Result<()> {
        let Flow { qp, arrivals, .. } = &mut self.flows[index];
        while !arrivals.spent.is_empty() {
            match &mut self.srq {
                Some(srq) => srq.post_batch(&mut self.recv_cq, &mut arrivals.spent)?,
                None => qp.recv.post_batch(&mut self.recv_cq, &mut arrivals.spent)?,
            };
        }
        Ok(())
    }
}

/// The index of the flow that a receive has completed on.
#[inline(always)]
fn flow_of(by_number: &HashMap<Qpn, usize>, completion: &Completion) -> usize {
    let shared = (by_number.len() > 1).then(|| by_number.get(&completion.qp_number()));
    shared.flatten().copied().unwrap_or(completion.tag() as usize)
}

/// Counts a send of the peer's, readies its receive to be posted again, and says whether it is right.
#[inline(always)]
fn accept_send(traffic: &Traffic, flow: &mut Flow, number: Option<u32>, buffer: Buffer) -> bool {
    let (arrivals, index) = (&mut flow.arrivals, flow.requests.index);
    let number = number.map_or(arrivals.next, |low| widen(low, arrivals.next));
    let bytes = buffer.get(traffic.run.header()..).unwrap_or_default();
    let is_right =
        traffic.payload.is_in(traffic.stamp(index, number), traffic.is_warm_up(number), bytes);
    (arrivals.count, arrivals.next) = (arrivals.count + 1, arrivals.next.max(number + 1));
    arrivals.spent.push(Receive::new(buffer).tag(index));
    is_right
}
