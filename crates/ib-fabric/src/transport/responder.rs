//! The responder's part, as the requester plays it: taking a receive, and failing.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use ib_types::{Psn, Qpn};
use ib_uverbs::abi::{EventType, QpState, QpType, SendWr, Sge, Wc, WcFlags, WcStatus, WrOpcode};

use super::cq::Unwritten;
use super::guard::PeerGuard;
use super::outcome::{BUSY, Obstacle, Stop, UNREACHABLE};
use super::protection::{self, Rights};
use super::request::is_solicited;
use super::rq::{LockedRq, Question};
use super::settings::Settings;
use crate::format::{Cqe, RingFormat, RqReader};
use crate::limits::SCATTER_BYTES;
use crate::shared::{BRIEFLY, Kind, QpRecord, Status, Tables};

/// A queue pair that was found open to requests.
pub(super) struct Responder<'g, 'a> {
    pub(super) guard: &'g PeerGuard<'a>,
    pub(super) record: &'a QpRecord,
    index: u32,
    number: Qpn,
    status: Status,
}

/// What became of a receive.
pub(super) enum Filled {
    /// It holds the message.
    Whole,
    /// It is untouched, and its CQE carries the message.
    Scattered([u8; SCATTER_BYTES]),
    /// It completes with `status`, its queue pair fails, and a reliable requester sees `answer`.
    Failed { status: WcStatus, answer: WcStatus },
}

impl<'g, 'a> Responder<'g, 'a> {
    /// The queue pair with this record and index, if it takes `qp`'s next request. The first that
    /// a connection gets in RTR raises `COMM_EST`.
    #[inline(always)]
    pub(super) fn admit(
        guard: &'g PeerGuard<'a>,
        record: &'a QpRecord,
        index: u32,
        qp: &Settings,
    ) -> Result<Self, Stop> {
        let status = protection::admit(record, qp)?;
        let is_early = status.state() == QpState::RTR && qp.spec.kind != QpType::UD;
        if is_early && record.established.swap(1, Relaxed) == 0 {
            guard.view.raise(Kind::Qp, index, EventType::COMM_EST);
        }
        Ok(Self { guard, record, index, number: guard.view.slot().qpn(index), status })
    }

    #[inline(always)]
    pub(super) fn expect_next(&self, psn: Psn) {
        self.record.psn.store(psn.get(), Relaxed);
    }

    /// Its member's tables, its record and its number.
    #[inline(always)]
    pub(super) fn identity(&self) -> (&'a Tables, &'a QpRecord, Qpn) {
        (self.guard.view.tables(), self.record, self.number)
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

    /// Adds what the responder knows to the completion of the receive `id`, which `wr` has taken.
    #[inline(always)]
    pub(super) fn completion(&self, id: u64, wr: &SendWr, wc: Wc) -> Wc {
        let mut wc = Wc { wr_id: id, qp_num: self.number, ..wc };
        if wr.opcode != WrOpcode::SEND {
            let invalidates = wr.opcode == WrOpcode::SEND_WITH_INV;
            wc.wc_flags |= if invalidates { WcFlags::WITH_INV } else { WcFlags::WITH_IMM };
            wc.ex = wr.ex;
        }
        wc
    }

    /// Moves to ERR, with `event` if no completion will tell why. Its owner then flushes it.
    #[cold]
    pub(super) fn fail(&self, event: Option<EventType>) {
        let is_open = |now: Status| now.same_generation(self.status) && now.receives();
        if self.record.change(QpState::ERR, is_open) {
            match event {
                Some(event) => self.guard.view.raise(Kind::Qp, self.index, event),
                None => self.guard.view.flag(Kind::Qp, self.index),
            }
        }
    }

    /// Has `fill` put the message of `wr` into the next receive, which then completes like `wc`.
    pub(super) fn receive<F: RingFormat>(
        &self,
        (wr, question): (&SendWr, &Cell<Option<Question>>),
        wc: Wc,
        fill: impl FnOnce(&[Sge], Rights) -> Result<Filled, Stop>,
    ) -> Result<(), Stop> {
        let (guard, record) = (self.guard, self.record);
        let held = || guard.rq.take().map(|index| LockedRq::<F>::resume(guard.view, index));
        let lock = || LockedRq::new(guard.view, record.rq.load(Relaxed), BRIEFLY);
        let rq = held().or_else(lock).ok_or(BUSY)?;
        let is_behind = rq.may_be_behind() && !rq.catch_up(question);
        let (reader, rights) = (rq.reader(), protection::receive_rights(rq.record));
        // The guard holds the lock from here on, so that it is kept if a proxied write is left out.
        guard.rq.set(Some(rq.park()));
        if !self.is_open() {
            return Err(UNREACHABLE);
        } else if is_behind {
            return Err(Stop::Wait(Obstacle::Mirror));
        }
        let no_receive = || {
            question.set(None);
            Stop::Wait(Obstacle::NoReceive(record.rnr_timer.load(Relaxed) as u8))
        };
        let mut reader = reader.ok_or_else(no_receive)?;
        let front = reader.front().ok_or_else(no_receive)?;

        let filled = fill(front.sges, rights)?;
        let mut wc = self.completion(front.id, wr, wc);
        if let Filled::Failed { status, .. } = filled {
            let Wc { wr_id, qp_num, opcode, .. } = wc;
            wc = Wc { wr_id, qp_num, opcode, status, ..Wc::default() };
            self.fail(None);
        }
        let (rq, cq) = (held().ok_or(BUSY)?, record.recv_cq.load(Relaxed));
        let data =
            if let Filled::Scattered(data) = &filled { &data[..wc.byte_len as usize] } else { &[] };
        let cqe = Cqe { data, ..Cqe::new(&wc, is_solicited(wr)) };
        match (rq.complete(cq, cqe, &mut reader, || !self.is_gone()), filled) {
            (_, Filled::Failed { answer, .. }) => Err(Stop::Remote(answer)),
            (Ok(true), _) => Ok(()),
            (Ok(false), _) => Err(UNREACHABLE),
            (Err(Unwritten::Busy), _) => Err(BUSY),
            (Err(Unwritten::Broken), _) => {
                self.fail(Some(EventType::QP_FATAL));
                Err(UNREACHABLE)
            }
        }
    }
}
