//! Requests on RC and UC queue pairs.

use std::sync::atomic::Ordering::Relaxed;

use ib_types::Mtu;
use ib_verbs::abi::{Access, EventType, QpType, Sge, WcStatus, WrOpcode};

use super::copy::{self, LOCAL_FAULT, REMOTE_FAULT, Transfer};
use super::errand::{self, Task};
use super::pin::Spot;
use super::responder::{Filled, Receive, Responder};
use super::visit::Visit;
use super::{Message, Progress, Settings, Stop, UNREACHABLE};

const INVALID: Stop = Stop::Remote(WcStatus::REM_INV_REQ_ERR);

/// One attempt at one request.
pub(super) struct Exchange<'a> {
    pub(super) home: &'a Visit<'a>,
    pub(super) qp: &'a Settings,
    pub(super) message: &'a Message<'a>,
}

impl Exchange<'_> {
    /// Carries the request out, or has the responder refuse it with an `injected` status.
    #[inline]
    pub(super) fn attempt(
        &self,
        injected: Option<WcStatus>,
        progress: &mut Progress,
    ) -> Result<(), Stop> {
        let (node, qp) = (self.home.host.node, self.qp);
        // An errand that is out has already crossed the link.
        if progress.parked.is_none() && !qp.has_link(node) {
            return Err(UNREACHABLE);
        }
        let (slot, index) = qp.peer();
        Visit::attempt(node, (slot, index), progress, |visit, progress| {
            let responder = Responder::find(visit, index, qp.kind)?;
            if !responder.expects(qp) {
                return Err(UNREACHABLE);
            }
            responder.establish();
            let outcome = match injected {
                Some(status) => Err(Stop::Remote(status)),
                None => self.carry_out(&responder, progress),
            };
            match outcome {
                Ok(()) => {
                    responder.expect_next(qp.psn_after(self.message.wr.opcode, self.message.len))
                }
                // Its memory went after it did, which on hardware nothing would be left to report.
                Err(Stop::Remote(_)) if responder.is_gone() => return Err(UNREACHABLE),
                Err(Stop::Remote(status)) if qp.kind == QpType::RC => {
                    responder.fail(Some(match status {
                        WcStatus::REM_ACCESS_ERR => EventType::QP_ACCESS_ERR,
                        WcStatus::REM_INV_REQ_ERR => EventType::QP_REQ_ERR,
                        _ => EventType::QP_FATAL,
                    }))
                }
                Err(_) => {}
            }
            outcome
        })
    }

    #[inline]
    fn carry_out(
        &self,
        responder: &Responder<'_, '_>,
        progress: &mut Progress,
    ) -> Result<(), Stop> {
        let Message { wr, len, .. } = *self.message;
        // Packets of the wrong size are invalid, which shows once a message needs two of the smaller.
        let (mine, theirs) =
            (self.qp.attributes.path_mtu.0, responder.record.mtu.load(Relaxed) as u8);
        if mine != theirs && Some(len) > Mtu(mine.min(theirs)).bytes() {
            return Err(INVALID);
        }
        let arrival = self.qp.arrival(wr.opcode, len);
        let target = Sge { addr: wr.rdma().remote_addr, length: len, lkey: wr.rdma().rkey };
        match wr.opcode {
            WrOpcode::RDMA_WRITE => self.write(responder, target, progress),
            WrOpcode::RDMA_WRITE_WITH_IMM => {
                responder.receive(self.message, arrival, |_| {
                    match self.write(responder, target, progress) {
                        Err(Stop::Remote(status)) if self.qp.kind == QpType::RC => {
                            Ok(Filled::Failed { status, answer: status })
                        }
                        written => written.map(|()| Filled::Whole),
                    }
                })
            }
            WrOpcode::RDMA_READ => {
                authorise(responder, target, Access::REMOTE_READ)?;
                self.transfer(&[target], true).run(responder.visit, progress)
            }
            WrOpcode::ATOMIC_FETCH_AND_ADD => self.atomic(responder, Task::FetchAdd, progress),
            WrOpcode::ATOMIC_CMP_AND_SWP => self.atomic(responder, Task::CompareSwap, progress),
            _ => responder.receive(self.message, arrival, |receive| {
                if u64::from(len) > receive.room() {
                    let (status, answer) = (WcStatus::LOC_LEN_ERR, WcStatus::REM_INV_REQ_ERR);
                    return Ok(Filled::Failed { status, answer });
                }
                fill(responder.visit, &receive, &self.transfer(receive.sges, false), progress)
            }),
        }
    }

    #[inline]
    fn transfer<'t>(&'t self, remote: &'t [Sge], reads: bool) -> Transfer<'t> {
        let Message { sges: local, len, .. } = *self.message;
        Transfer { home: self.home, header: &[], local, remote, len, reads }
    }

    #[inline]
    fn write(
        &self,
        responder: &Responder<'_, '_>,
        target: Sge,
        progress: &mut Progress,
    ) -> Result<(), Stop> {
        authorise(responder, target, Access::REMOTE_WRITE)?;
        self.transfer(&[target], false).run(responder.visit, progress)
    }

    fn atomic(
        &self,
        responder: &Responder<'_, '_>,
        task: Task,
        progress: &mut Progress,
    ) -> Result<(), Stop> {
        let (visit, atomic) = (responder.visit, self.message.wr.atomic());
        let target = Sge { addr: atomic.remote_addr, length: 8, lkey: atomic.rkey };
        let operands = [atomic.compare_add, atomic.swap];
        if !target.addr.is_multiple_of(8) {
            return Err(INVALID);
        }
        let old = if progress.errand.is_some() {
            errand::wait(visit)?
        } else {
            authorise(responder, target, Access::REMOTE_ATOMIC)?;
            match visit.pin(&target).ok_or(REMOTE_FAULT)?.spot() {
                Spot::Mapped(word) => {
                    // SAFETY: the word is registered for atomics, and pinned.
                    unsafe { copy::update(word, task, operands) }.ok_or(INVALID)?
                }
                Spot::Foreign(_) => {
                    errand::prepare(visit)?;
                    errand::ask(visit, task, target, operands);
                    progress.errand = Some(8);
                    errand::wait(visit)?
                }
            }
        };
        let first = self.message.sges.first().filter(|sge| sge.length >= 8).ok_or(LOCAL_FAULT)?;
        // SAFETY: the entry has at least 8 bytes, is registered for writing, and is pinned.
        unsafe { self.home.pin_own(first).ok_or(LOCAL_FAULT)?.cast::<u64>().write_unaligned(old) };
        Ok(())
    }
}

/// Checks a one-sided request against the responder's queue pair and region.
#[inline]
fn authorise(responder: &Responder<'_, '_>, target: Sge, need: Access) -> Result<(), Stop> {
    if !responder.permits(need) {
        return Err(INVALID);
    }
    if responder.visit.allows(&[target], responder.pd(), need) { Ok(()) } else { Err(REMOTE_FAULT) }
}

/// Copies a message into a receive that is long enough.
#[inline]
pub(super) fn fill(
    visit: &Visit<'_>,
    receive: &Receive<'_>,
    transfer: &Transfer<'_>,
    progress: &mut Progress,
) -> Result<Filled, Stop> {
    let allowed = transfer.len == 0 || visit.allows(receive.sges, receive.pd, Access::LOCAL_WRITE);
    match if allowed { transfer.run(visit, progress) } else { Err(REMOTE_FAULT) } {
        Err(REMOTE_FAULT) => {
            Ok(Filled::Failed { status: WcStatus::LOC_PROT_ERR, answer: WcStatus::REM_OP_ERR })
        }
        moved => moved.map(|()| Filled::Whole),
    }
}
