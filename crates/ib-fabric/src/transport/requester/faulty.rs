//! Requests that a fault or a partition spreads over several attempts.
//!
//! An adapter sends a request without waiting for the responses to earlier ones. So while the front
//! request waits for its response, its *followers* are carried out, in order. Each completes only
//! once it is at the front itself, or is flushed if an earlier one has failed.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ib_uverbs::abi::{QpState, QpType, SendFlags, WcStatus, WrOpcode};

use super::Requester;
use super::attempt::Course;
use crate::faults::{Kind, Posted};
use crate::format::RingFormat;
use crate::member::Member;
use crate::shared::Slot;
use crate::transport::flight::Stage;
use crate::transport::outcome::{DEAD, Obstacle, Stop, UNREACHABLE};
use crate::transport::request::{Post, fetches, is_atomic, is_basic, is_local};
use crate::transport::retry::{self, Verdict};
use crate::transport::send_queue::Wqe;

/// How long a request whose acknowledgement is lost takes to fail.
const ACK_TIMEOUT: Duration = Duration::from_millis(1);
/// The most requests that are on the wire at once.
const WINDOW: usize = 128;

impl Requester {
    #[cold]
    pub(crate) fn describe(&self, post: Post<'_>) -> Posted {
        let (qp, wr) = (&self.settings, post.wr);
        let is_datagram = qp.spec.kind == QpType::UD;
        Posted {
            opcode: wr.opcode,
            transport: qp.spec.kind,
            qp: self.ordinal,
            qpn: qp.number,
            peer: if is_datagram { Slot::of_qpn(wr.ud().remote_qpn).0 } else { qp.peer().0 },
            len: post.len().try_into().unwrap_or(u32::MAX),
            address: wr.rdma().remote_addr,
            mtu: qp.attributes.path_mtu.bytes().unwrap_or(u32::MAX),
        }
    }

    /// Does what is due when a request with faults is at the front, whatever becomes of it.
    #[cold]
    pub(super) fn take_turn(&mut self, member: &Member, state: QpState) {
        if self.queue.wqes[0].lands().is_some() && state == QpState::RTS {
            self.queue.flight(0).faults.fire(member, Kind::LateReads);
            if !self.is_under_way() {
                self.queue.overtake();
            }
        }
        self.queue.flight(0).faults.lose_adapters(member);
    }

    #[cold]
    pub(super) fn attempt_under_faults<F: RingFormat>(&mut self, member: &Member) -> Verdict {
        loop {
            let (now, opcode) = (Instant::now(), self.queue.wqes[0].wr.opcode);
            let flight = self.queue.flight(0);
            flight.faults.fire(member, Kind::Delay);
            if let Some(at) = flight.pause(now) {
                return Verdict::RetryAt(at);
            }
            flight.faults.start_partitions(member);
            let (stage, follower) = (flight.stage, flight.follower);
            let is_answered = is_local(opcode) || self.gets_responses(member);
            let is_sent = stage == Stage::Executed
                || (stage == Stage::Accepted && opcode == WrOpcode::RDMA_READ);
            // A proxied operation that is out must be seen through before another is begun.
            let is_proxied = self.progress.parked.is_some() && follower.is_none();
            if is_sent
                && !is_proxied
                && let Some(verdict) = self.await_response::<F>(member, is_answered, now)
            {
                return verdict;
            }
            if stage == Stage::Executed {
                return self.acknowledge::<F>(member, now);
            }
            match self.step::<F>(member, 0, is_answered) {
                Ok(()) => self.waiting = None,
                // A NAK is lost as any response is.
                Err(Stop::Remote(_) | Stop::Wait(Obstacle::NoReceive(_))) if !is_answered => {
                    return self.judge(Err(UNREACHABLE), Some(now));
                }
                stopped => return self.judge(stopped, Some(now)),
            }
        }
    }

    /// Lets the followers go on for as long as the front request's response is held or lost. `None`
    /// once that is over.
    fn await_response<F: RingFormat>(
        &mut self,
        member: &Member,
        is_answered: bool,
        now: Instant,
    ) -> Option<Verdict> {
        let flight = self.queue.flight(0);
        let held_until = flight.held_until;
        if is_answered && held_until.is_none() && flight.follower.is_none() {
            return None;
        }
        // They get their turn even if the time is up, so that a slow machine changes nothing.
        let busy_until = match self.send_followers::<F>(member, now) {
            Ok(at) => at,
            Err(status) => return Some(Verdict::Ended(status)),
        };
        if !is_answered {
            return Some(match self.judge(Err(UNREACHABLE), Some(now)) {
                Verdict::RetryAt(at) => Verdict::RetryAt(busy_until.map_or(at, |it| it.min(at))),
                ended => ended,
            });
        }
        let at = busy_until.or(held_until.filter(|at| *at > now));
        if at.is_none() {
            self.queue.flight(0).held_until = None;
        }
        at.map(Verdict::RetryAt)
    }

    /// Ends the front request, which has been carried out.
    fn acknowledge<F: RingFormat>(&mut self, member: &Member, now: Instant) -> Verdict {
        let flight = self.queue.flight(0);
        let fetched = flight.fetched;
        let outcome = if flight.faults.loses_ack {
            Err(Stop::Local(WcStatus::RETRY_EXC_ERR))
        } else if self.waiting.is_some() && !member.is_alive(self.settings.peer().0) {
            // It died during a partition, and is not there to acknowledge the request again.
            Err(DEAD)
        } else if fetched.is_some() {
            self.transmit::<F>(member, 0, Course { fetched, ..Course::default() })
        } else {
            Ok(())
        };
        match outcome {
            Ok(()) => Verdict::Ended(WcStatus::SUCCESS),
            stopped => self.judge(stopped, Some(now)),
        }
    }

    /// Sends the followers that may go, and says when to go on if one of them has yet to end. One
    /// that is refused stays for its own turn. If one stalls for too long, the connection fails.
    fn send_followers<F: RingFormat>(
        &mut self,
        member: &Member,
        now: Instant,
    ) -> Result<Option<Instant>, WcStatus> {
        let mut waiting = self.queue.flight(0).follower.take();
        let mut fetching = u8::from(fetches(self.queue.wqes[0].wr.opcode));
        for index in 1..self.queue.wqes.len().min(WINDOW) {
            let opcode = self.queue.wqes[index].wr.opcode;
            let is_sent = |stage| match opcode {
                WrOpcode::RDMA_READ => stage != Stage::Unsent,
                _ => stage == Stage::Executed,
            };
            while !is_sent(self.queue.flight(index).stage) {
                if waiting.is_none() && !self.may_follow(member, index, fetching) {
                    return Ok(None);
                } else if let Some(at) = self.queue.flight(index).pause(Instant::now()) {
                    return Ok(Some(at));
                }
                let outcome = self.step::<F>(member, index, false);
                if let Err(Stop::Wait(obstacle)) = outcome
                    && obstacle.is_stall()
                {
                    let (qp, mark) = (&self.settings, (self.progress.done, index as u32));
                    let verdict = retry::judge(&mut waiting, qp, obstacle, mark, Some(now));
                    self.queue.flight(0).follower = waiting;
                    return match verdict {
                        Verdict::RetryAt(at) => Ok(Some(at)),
                        Verdict::Ended(status) => Err(status),
                    };
                }
                waiting = None;
                self.progress.abandon(member);
                self.question.set(None);
                if outcome.is_err() {
                    return Ok(None);
                }
            }
            fetching += u8::from(fetches(opcode));
        }
        Ok(None)
    }

    /// Whether the request at `index` may be sent while `fetching` reads and atomics are under way.
    fn may_follow(&self, member: &Member, index: usize, fetching: u8) -> bool {
        let (qp, wqe @ Wqe { wr, flight, .. }) = (&self.settings, &self.queue.wqes[index]);
        let is_sending = member.tables().qp(qp.index).status().state() == QpState::RTS;
        is_basic(wr.opcode)
            && (is_sending || wqe.has_started())
            && !(fetching > 0 && wr.send_flags.contains(SendFlags::FENCE))
            && !(fetches(wr.opcode) && fetching >= qp.attributes.max_rd_atomic)
            && !flight.as_ref().is_some_and(|it| it.faults.keeps_its_place(member))
    }

    /// Takes the request at `index` as far as it goes without a pause. Unless it `is_answered`, it
    /// fetches nothing into local memory.
    fn step<F: RingFormat>(
        &mut self,
        member: &Member,
        index: usize,
        is_answered: bool,
    ) -> Result<(), Stop> {
        let Wqe { wr, len, .. } = self.queue.wqes[index];
        let flight = self.queue.flight(index);
        let (faults, moved) = (&flight.faults, flight.moved);
        let is_answered = is_answered && !faults.loses_ack;
        let is_held = faults.hold.is_some() && !flight.has_started();
        let is_only_asked = wr.opcode == WrOpcode::RDMA_READ && (is_held || !is_answered);
        let stop = flight.next_stop(len).filter(|_| !faults.lost);
        let word = [const { Cell::new(0) }; 8];
        let course = Course {
            failure: faults.failure,
            is_lost: faults.lost,
            stop_at: if is_only_asked { Some(moved) } else { stop.map(|(offset, ..)| offset) },
            is_early: index > 0,
            sink: (is_atomic(wr.opcode) && !is_answered).then_some(&word),
            fetched: None,
        };
        if self.progress.parked.is_none() {
            self.progress.done = moved;
        }
        let outcome = self.transmit::<F>(member, index, course);

        let (flight, now) = (self.queue.flight(index), Instant::now());
        flight.faults.fire(member, Kind::Delay);
        if course.failure.is_some_and(|status| outcome == Err(Stop::Local(status))) {
            flight.faults.fire(member, Kind::Fail);
        }
        outcome?;
        match stop {
            _ if is_only_asked && !flight.faults.loses_ack => {
                flight.stage = Stage::Accepted;
                if is_held {
                    flight.held_until = flight.faults.hold.map(|hold| now + hold);
                    flight.faults.fire(member, Kind::Reorder);
                }
            }
            Some((offset, kind, gap)) if !is_only_asked => {
                flight.faults.fire(member, kind);
                if kind == Kind::PartialWrite {
                    return Err(Stop::Local(WcStatus::RETRY_EXC_ERR));
                }
                (flight.stage, flight.moved) = (Stage::Accepted, offset);
                flight.resumes = Some(now + gap);
            }
            _ => {
                flight.stage = Stage::Executed;
                flight.fetched = course.sink.map(|_| word.each_ref().map(Cell::get));
                flight.held_until = flight.faults.loses_ack.then(|| now + ACK_TIMEOUT);
                flight.faults.fire(member, Kind::LostAck);
                flight.faults.fire(member, Kind::Drop);
                if !is_only_asked {
                    self.count_packets(index);
                }
            }
        }
        Ok(())
    }
}
