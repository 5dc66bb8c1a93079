//! Queued requests on RC and UC queue pairs.

use ib_uverbs::abi::{EventType, QpType, WcStatus, WrOpcode};

use super::guard::{PeerGuard, Progress};
use super::operation::Operation;
use super::outcome::{REMOTE_FAULT, Stop, UNREACHABLE};
use super::protection;
use super::responder::{Filled, Responder};
use super::settings::Settings;
use super::transfer::Message;
use crate::format::RingFormat;

/// Carries the request out, or has the responder refuse it with an `injected` status.
pub(super) fn attempt<F: RingFormat>(
    qp: &Settings,
    message: &Message<'_>,
    injected: Option<WcStatus>,
    progress: &mut Progress,
) -> Result<(), Stop> {
    let member = message.home.view.member;
    // A proxied operation that is out has already crossed the link.
    if progress.parked.is_none() && !qp.has_link(member) {
        return Err(UNREACHABLE);
    }
    PeerGuard::attempt(member, qp.peer(), progress, |guard, progress| {
        let index = qp.peer().1;
        let responder = Responder::admit(guard, (guard.view.tables().qp(index), index), qp)?;
        let outcome = match injected {
            Some(status) => Err(Stop::Remote(status)),
            None => carry_out::<F>(qp, message, &responder, progress),
        };
        match outcome {
            Ok(()) => responder.expect_next(qp.psn_after(message.wr.opcode, message.len)),
            // Its memory went after it did, which on hardware nothing would be left to report.
            Err(Stop::Remote(_)) if responder.is_gone() => return Err(UNREACHABLE),
            Err(Stop::Remote(status)) if qp.spec.kind == QpType::RC => {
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

fn carry_out<F: RingFormat>(
    qp: &Settings,
    message: &Message<'_>,
    responder: &Responder<'_, '_>,
    progress: &mut Progress,
) -> Result<(), Stop> {
    let (Message { wr, len, .. }, guard) = (*message, responder.guard);
    protection::check_mtu(responder.record, qp, len)?;
    let one_sided = |progress: &mut Progress| {
        let (target, rights) = protection::target(responder.record, wr, len)?;
        // No byte moves unless all may. What is out has passed this check, and may have been done.
        if progress.proxied.is_none() && !rights.cover(guard.view.tables(), &[target]) {
            return Err(REMOTE_FAULT);
        }
        Message { len: target.length, ..*message }.transfer(
            Operation::of(wr),
            (guard, &[target], rights),
            progress,
        )
    };
    let arrival = qp.arrival(wr.opcode, len);
    match wr.opcode {
        WrOpcode::SEND | WrOpcode::SEND_WITH_IMM => {
            responder.receive::<F>(wr, arrival, |sges, rights| {
                if !protection::holds(sges, len) {
                    let (status, answer) = (WcStatus::LOC_LEN_ERR, WcStatus::REM_INV_REQ_ERR);
                    return Ok(Filled::Failed { status, answer });
                }
                message.fill((guard, sges, rights), progress)
            })
        }
        WrOpcode::RDMA_WRITE_WITH_IMM => {
            responder.receive::<F>(wr, arrival, |_, _| match one_sided(progress) {
                Err(Stop::Remote(status)) if qp.spec.kind == QpType::RC => {
                    Ok(Filled::Failed { status, answer: status })
                }
                written => written.map(|()| Filled::Whole),
            })
        }
        _ => one_sided(progress),
    }
}
