//! The responder's part, as the requester plays it: taking a receive, and failing.

use std::sync::atomic::Ordering::Relaxed;

use ib_types::{Psn, Qpn};
use ib_verbs::abi::{
    Access, EventType, QpState, QpType, SendWr, Sge, Wc, WcFlags, WcStatus, WrOpcode,
};

use super::cq::Unwritten;
use super::posts::is_solicited;
use super::rings::Receives;
use super::rq::LockedRq;
use super::visit::Visit;
use super::{BRIEFLY, BUSY, Message, Obstacle, Settings, Stop, UNREACHABLE};
use crate::PORT;
use crate::shared::records::{Kind, QpRecord, Status};

/// A queue pair that was found open to requests.
pub(super) struct Responder<'v, 'a> {
    pub(super) visit: &'v Visit<'a>,
    pub(super) record: &'a QpRecord,
    index: u32,
    number: Qpn,
    status: Status,
}

/// A posted receive, while a message is put into it.
pub(super) struct Receive<'a> {
    pub(super) sges: &'a [Sge],
    pub(super) pd: u32,
}

impl Receive<'_> {
    #[inline]
    pub(super) fn room(&self) -> u64 {
        self.sges.iter().map(|sge| u64::from(sge.length)).sum()
    }
}

/// What became of a receive.
pub(super) enum Filled {
    /// It holds the message.
    Whole,
    /// It completes with `status`, its queue pair fails, and a reliable requester sees `answer`.
    Failed { status: WcStatus, answer: WcStatus },
}

impl<'v, 'a> Responder<'v, 'a> {
    #[inline(always)]
    pub(super) fn find(visit: &'v Visit<'a>, index: u32, kind: QpType) -> Result<Self, Stop> {
        Self::at(visit, visit.host.tables().qp(index), index, kind)
    }

    /// Likewise, given the record of that index.
    #[inline(always)]
    pub(super) fn at(
        visit: &'v Visit<'a>,
        record: &'a QpRecord,
        index: u32,
        kind: QpType,
    ) -> Result<Self, Stop> {
        let status = record.status();
        if !status.receives() || record.kind.load(Relaxed) != u32::from(kind.0) {
            return Err(UNREACHABLE);
        }
        Ok(Self { visit, record, index, number: visit.host.slot().qpn(index), status })
    }

    /// Whether it would answer `qp`'s next request. On hardware, the answers to a stranger go
    /// astray and a wrong packet number gets none.
    #[inline(always)]
    pub(super) fn expects(&self, qp: &Settings) -> bool {
        self.record.peer.load(Relaxed) == qp.number.get()
            && (self.record.psn.0.load(Relaxed) == qp.attributes.sq_psn.get()
                || qp.kind != QpType::RC)
    }

    #[inline(always)]
    pub(super) fn expect_next(&self, psn: Psn) {
        self.record.psn.0.store(psn.get(), Relaxed);
    }

    /// Whether it has been neither closed nor reset since it was found. Whoever closes it locks its
    /// receive queue afterwards, so a look under that lock is the one that counts.
    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        let status = self.record.status();
        status == self.status || (status.same_generation(self.status) && status.receives())
    }

    /// Whether it has been reset or destroyed since it was found.
    pub(super) fn is_gone(&self) -> bool {
        !self.record.status().same_generation(self.status)
    }

    /// Whether the queue pair itself allows a one-sided request.
    #[inline(always)]
    pub(super) fn permits(&self, need: Access) -> bool {
        let QpRecord { access, responder_resources, .. } = self.record;
        access.load(Relaxed) & need.bits() != 0
            && (need == Access::REMOTE_WRITE || responder_resources.load(Relaxed) > 0)
    }

    #[inline(always)]
    pub(super) fn pd(&self) -> u32 {
        self.record.pd.load(Relaxed)
    }

    /// Adds what the responder knows to the completion of the receive `id`, which `wr` has taken.
    #[inline(always)]
    pub(super) fn completion(&self, id: u64, wr: &SendWr, wc: Wc) -> Wc {
        let mut wc = Wc { wr_id: id, qp_num: self.number, port_num: PORT, ..wc };
        if wr.opcode != WrOpcode::SEND {
            (wc.ex, wc.wc_flags) = (wr.ex, wc.wc_flags | WcFlags::WITH_IMM);
        }
        wc
    }

    /// Raises `COMM_EST` for the first request that a connected queue pair gets in RTR.
    #[inline(always)]
    pub(super) fn establish(&self) {
        if self.status.state() == QpState::RTR && self.record.established.swap(1, Relaxed) == 0 {
            self.raise(EventType::COMM_EST);
        }
    }

    #[inline(always)]
    fn raise(&self, event: EventType) {
        self.visit.host.raise(Kind::Qp, self.index, event);
    }

    /// Moves to ERR, with `event` if no completion will tell why. Its owner then flushes it.
    #[cold]
    pub(super) fn fail(&self, event: Option<EventType>) {
        if self
            .record
            .change(QpState::ERR, |now| now.same_generation(self.status) && now.receives())
        {
            match event {
                Some(event) => self.raise(event),
                None => self.visit.host.flag(Kind::Qp, self.index),
            }
        }
    }

    /// Has `fill` put `message` into the next receive, which then completes like `wc`.
    #[inline]
    pub(super) fn receive(
        &self,
        message: &Message<'_>,
        wc: Wc,
        fill: impl FnOnce(Receive<'_>) -> Result<Filled, Stop>,
    ) -> Result<(), Stop> {
        let (visit, record) = (self.visit, self.record);
        let rq = match visit.take_rq() {
            Some(rq) => rq,
            None => LockedRq::new(visit.host, record.rq.load(Relaxed), BRIEFLY).ok_or(BUSY)?,
        };
        let (receives, pd) = (rq.receives(), rq.record.pd.load(Relaxed));
        // The visit holds the lock from here on, so that it is kept if an errand is left out.
        visit.rq.set(Some(rq.park()));
        if !self.is_open() {
            return Err(UNREACHABLE);
        }
        let no_receive = || Stop::Wait(Obstacle::NoReceive(record.rnr_timer.load(Relaxed) as u8));
        let (front, rest) = receives.and_then(Receives::split_first).ok_or_else(no_receive)?;

        let filled = fill(Receive { sges: front.sges, pd })?;
        let mut wc = self.completion(front.id, message.wr, wc);
        if let Filled::Failed { status, .. } = filled {
            wc = Wc {
                wr_id: wc.wr_id,
                qp_num: wc.qp_num,
                opcode: wc.opcode,
                status,
                ..Wc::default()
            };
            self.fail(None);
        }
        let solicited = is_solicited(message.wr);
        let still_there = || !self.is_gone();
        let rq = visit.take_rq().ok_or(BUSY)?;
        match (
            rq.complete(record.recv_cq.load(Relaxed), (&wc, solicited), rest, still_there),
            filled,
        ) {
            (_, Filled::Failed { answer, .. }) => Err(Stop::Remote(answer)),
            (Ok(true), Filled::Whole) => Ok(()),
            (Ok(false), _) => Err(UNREACHABLE),
            (Err(Unwritten::Busy), _) => Err(BUSY),
            (Err(Unwritten::Broken), _) => {
                self.fail(Some(EventType::QP_FATAL));
                Err(UNREACHABLE)
            }
        }
    }
}
