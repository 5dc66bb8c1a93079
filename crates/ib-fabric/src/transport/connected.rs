//! Queued requests on RC and UC queue pairs.

use std::sync::atomic::Ordering::Relaxed;

use ib_uverbs::abi::{EventType, QpType, WcStatus, WrOpcode};

use super::outcome::{REMOTE_FAULT, Stop, UNREACHABLE};
use super::protection;
use super::request::{fetches, takes_receive};
use super::responder::{Filled, Responder};
use super::transfer::Attempt;
use super::window;
use crate::format::RingFormat;

impl Attempt<'_> {
    /// Carries the request out, or has the responder refuse it with an injected `fault`.
    pub(super) fn connected<F: RingFormat>(&mut self, fault: Option<WcStatus>) -> Result<(), Stop> {
        let qp = self.qp;
        self.with_responder(qp.peer(), |this, responder| {
            let refusal = fault.map(|status| Err(Stop::Remote(status)));
            let outcome = refusal.unwrap_or_else(|| this.carry_out::<F>(responder));
            match outcome {
                Ok(()) if this.stop_at.is_some() => {}
                Ok(()) => responder.expect_next(qp.psn_after(this.wr.opcode, this.len)),
                // Its memory went after it did, which on hardware nothing would be left to report.
                Err(Stop::Remote(_)) if responder.is_gone() => return Err(UNREACHABLE),
                Err(Stop::Remote(status)) if qp.spec.kind == QpType::RC && !this.is_early => {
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

    fn carry_out<F: RingFormat>(&mut self, responder: &Responder<'_, '_>) -> Result<(), Stop> {
        let Self { qp, wr, len, .. } = *self;
        protection::check_mtu(responder.record, qp, len)?;
        if fetches(wr.opcode) {
            protection::check_depth(responder.record, qp, self.fetches_waiting)?;
        }
        let invalidates = wr.opcode == WrOpcode::SEND_WITH_INV;
        // Only a write's last packet has its immediate data.
        if (!takes_receive(wr.opcode) && !invalidates) || self.stop_at.is_some() {
            return self.one_sided(responder);
        }
        let refused = |status| Ok(Filled::Failed { status, answer: WcStatus::REM_INV_REQ_ERR });
        let scatter = responder.record.scatter.load(Relaxed);
        responder.receive::<F>((wr, self.question), qp.arrival(wr.opcode, len), |sges, rights| {
            let filled = match wr.opcode {
                WrOpcode::RDMA_WRITE_WITH_IMM => match self.one_sided(responder) {
                    Err(Stop::Remote(status)) if qp.spec.kind == QpType::RC => {
                        Ok(Filled::Failed { status, answer: status })
                    }
                    written => written.map(|()| Filled::Whole),
                },
                _ if invalidates && !window::invalidate(responder, wr.invalidate_rkey()) => {
                    refused(WcStatus::REM_INV_REQ_ERR)
                }
                _ if (1..=scatter).contains(&len) => self.gather().map(Filled::Scattered),
                _ if protection::holds(sges, len) => {
                    self.fill((responder.guard, sges, rights), len)
                }
                _ => refused(WcStatus::LOC_LEN_ERR),
            };
            match filled {
                Ok(Filled::Failed { answer, .. }) if self.is_early => Err(Stop::Remote(answer)),
                filled => filled,
            }
        })
    }

    fn one_sided(&mut self, responder: &Responder<'_, '_>) -> Result<(), Stop> {
        let (target, rights) = protection::target(responder.identity(), self.wr, self.len)?;
        // No byte moves unless all may. What is out has passed this check, and may have been done.
        let tables = responder.guard.view.tables();
        if self.progress.proxied.is_none() && !rights.cover(tables, &[target]) {
            return Err(REMOTE_FAULT);
        }
        self.transfer((responder.guard, &[target], rights), self.stop_at.unwrap_or(target.length))
    }
}
