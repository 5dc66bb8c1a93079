//! The responder's part, as the requester plays it: taking a receive, and failing.

use std::sync::atomic::Ordering::Relaxed;

use ib_verbs::abi::{EventType, QpState, QpType, SendFlags, Sge, Wc, WcFlags, WcStatus, WrOpcode};

use super::cq::Unwritten;
use super::rq::LockedRq;
use super::visit::Visit;
use super::{BRIEFLY, BUSY, Message, Obstacle, Stop, UNREACHABLE};
use crate::PORT;
use crate::shared::records::{Kind, QpRecord, Status};

/// A queue pair that was found open to requests.
pub(super) struct Responder<'v, 'a> {
    pub(super) visit: &'v Visit<'a>,
    pub(super) record: &'a QpRecord,
    index: u32,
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
    #[inline]
    pub(super) fn find(visit: &'v Visit<'a>, index: u32, kind: QpType) -> Result<Self, Stop> {
        let record = visit.host.tables.qp(index);
        let status = record.status();
        if !status.receives() || record.kind.load(Relaxed) != u32::from(kind.0) {
            return Err(UNREACHABLE);
        }
        Ok(Self { visit, record, index, status })
    }

    /// Raises `COMM_EST` for the first request that a connected queue pair gets in RTR.
    #[inline]
    pub(super) fn establish(&self) {
        if self.status.state() == QpState::RTR && self.record.established.swap(1, Relaxed) == 0 {
            self.raise(EventType::COMM_EST);
        }
    }

    fn raise(&self, event: EventType) {
        let host = self.visit.host;
        host.node.raise(host.slot, host.tables, (Kind::Qp, self.index), event);
    }

    /// Moves to ERR, with `event` if no completion will tell why. Its owner then flushes it.
    #[cold]
    pub(super) fn fail(&self, event: Option<EventType>) {
        let host = self.visit.host;
        if self
            .record
            .change(QpState::ERR, |now| now.same_generation(self.status) && now.receives())
        {
            match event {
                Some(event) => self.raise(event),
                None => host.node.flag(host.slot, host.tables, (Kind::Qp, self.index)),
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
        let (mut reader, pd) = (rq.reader(), rq.record.pd.load(Relaxed));
        // The visit holds the lock from here on, so that it is kept if an errand is left out.
        visit.rq.set(Some(rq.park()));
        // Whoever closes the queue pair takes this lock afterwards, so this look is the one that counts.
        let status = record.status();
        if !status.same_generation(self.status) || !status.receives() {
            return Err(UNREACHABLE);
        }
        let no_receive = || Stop::Wait(Obstacle::NoReceive(record.rnr_timer.load(Relaxed) as u8));
        let front =
            reader.as_mut().and_then(|reader| reader.front().ok()?).ok_or_else(no_receive)?;

        let filled = fill(Receive { sges: front.request.sges, pd })?;
        let mut wc = Wc {
            wr_id: front.request.id,
            qp_num: visit.host.slot.qpn(self.index),
            port_num: PORT,
            ..wc
        };
        if matches!(message.wr.opcode, WrOpcode::SEND_WITH_IMM | WrOpcode::RDMA_WRITE_WITH_IMM) {
            (wc.ex, wc.wc_flags) = (message.wr.ex, wc.wc_flags | WcFlags::WITH_IMM);
        }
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
        let solicited = message.wr.send_flags.contains(SendFlags::SOLICITED);
        let still_there = || record.status().same_generation(self.status);
        let rq = visit.take_rq().ok_or(BUSY)?;
        match (
            rq.complete(
                record.recv_cq.load(Relaxed),
                (&wc, solicited),
                front.next_tail,
                still_there,
            ),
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
