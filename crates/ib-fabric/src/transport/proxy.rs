//! Having a member's responder thread touch memory that the requester cannot: for atomics on
//! memory that is not shared, and for copies where `process_vm_*` is refused.
//!
//! Each hazard slot has room for one proxied operation, and a bounce buffer that stands in for the
//! requester's memory. It cannot be called back, so the responder checks the region again itself,
//! and a receive queue remembers an operation that may still be filling its front.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use ib_uverbs::abi::{Access, Sge, WrOpcode};

use super::guard::PeerGuard;
use super::operation::{Operation, Span};
use super::outcome::{BUSY, DEAD, Obstacle, REMOTE_FAULT, Stop};
use super::pin::Location;
use super::protection::Rights;
use crate::member::Member;
use crate::shared::{BOUNCE_LEN, BRIEFLY, HazardSlot, futex};

/// Makes sure that no earlier holder's operation is out, and returns the slot's bounce buffer.
pub(super) fn prepare(guard: &PeerGuard<'_>) -> Result<NonNull<u8>, Stop> {
    if !guard.hazard.is_idle() {
        // Its requester may have died before it woke the responder.
        guard.view.member.wake(guard.view.slot());
        return Err(BUSY);
    }
    guard.view.bounce(guard.index()).ok_or(BUSY)
}

pub(super) fn ask(guard: &PeerGuard<'_>, operation: Operation, target: Sge, rights: Rights) {
    let hazard = guard.hazard;
    guard.unpin();
    mark(guard, guard.index() as u32 + 1);
    hazard.opcode.store(operation.opcode.0 as u16, Relaxed);
    hazard.need.store(rights.need.bits() as u16, Relaxed);
    hazard.pd.store(rights.pd, Relaxed);
    hazard.key.store(target.lkey, Relaxed);
    hazard.address.store(target.addr, Relaxed);
    hazard.len.store(target.length, Relaxed);
    hazard.operands.iter().zip(operation.operands).for_each(|(field, it)| field.store(it, Relaxed));
    // Pairs with the responder's acquire of `asked`.
    hazard.asked.fetch_add(1, Release);
    guard.view.member.wake(guard.view.slot());
}

/// Waits briefly for the operation that is out.
pub(super) fn wait(guard: &PeerGuard<'_>) -> Result<(), Stop> {
    let hazard = guard.hazard;
    if !futex::poll_until(Duration::from_micros(4), || hazard.is_idle()) {
        futex::wait(&hazard.served, hazard.asked.load(Relaxed).wrapping_sub(1), Some(BRIEFLY));
    }
    if !hazard.is_idle() {
        let alive = guard.view.member.is_alive(guard.view.slot());
        return Err(if alive { Stop::Wait(Obstacle::Proxy) } else { DEAD });
    }
    mark(guard, 0);
    if hazard.succeeded.load(Relaxed) == 0 { Err(REMOTE_FAULT) } else { Ok(()) }
}

/// Tells the receive queue that the guard holds, if any, whether an operation is out.
fn mark(guard: &PeerGuard<'_>, proxied_by: u32) {
    guard.rq.get().inspect(|&rq| guard.view.tables().rq(rq).proxied_by.store(proxied_by, Release));
}

/// Runs every operation that is waiting in this process's hazard slots.
pub(crate) fn serve_all(member: &Member) {
    let guard = PeerGuard::of_responder(member);
    for (index, hazard) in guard.view.hazards().iter().enumerate() {
        let asked = hazard.asked.load(Acquire);
        if asked != hazard.served.load(Relaxed) {
            hazard.succeeded.store(serve(&guard, index, hazard).is_some().into(), Relaxed);
            guard.unpin();
            hazard.served.store(asked, Release);
            futex::wake(&hazard.served);
        }
    }
}

fn serve(guard: &PeerGuard<'_>, index: usize, hazard: &HazardSlot) -> Option<bool> {
    let [pd, lkey, length] = [&hazard.pd, &hazard.key, &hazard.len].map(|it| it.load(Relaxed));
    let [opcode, need] = [&hazard.opcode, &hazard.need].map(|it| u32::from(it.load(Relaxed)));
    let target = Sge { addr: hazard.address.load(Relaxed), length, lkey };
    let rights = Rights { pd, need: Access::from_bits_retain(need) };
    let len = Some(length as usize).filter(|len| (1..=BOUNCE_LEN).contains(len))?;
    let here = guard.view.bounce(index)?;
    let span = Span { here, there: Location::Mapped(guard.pin_own(&target, rights)?), len };
    let operands = hazard.operands.each_ref().map(|it| it.load(Relaxed));
    // SAFETY: the registered memory is pinned, and the requester leaves the bounce buffer, which
    // holds `len` bytes, alone until the operation is served.
    unsafe { span.apply(Operation { opcode: WrOpcode(opcode), operands }, guard) }.ok()
}
