//! Having a member's responder thread touch memory that the requester cannot: for atomics on
//! memory that is not shared, and for copies where `process_vm_*` is refused.
//!
//! Each seat has room for one errand. It cannot be called back, so the responder checks the key
//! again itself, and a receive queue remembers an errand that may still be filling its front.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use ib_verbs::abi::Sge;

use super::copy::{self, REMOTE_FAULT};
use super::visit::Visit;
use super::{BRIEFLY, BUSY, Obstacle, Stop};
use crate::member::Node;
use crate::shared::futex;
use crate::shared::records::Seat;
use crate::shared::space::BOUNCE_LEN;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    Write,
    Read,
    FetchAdd,
    CompareSwap,
}

pub(super) fn is_idle(seat: &Seat) -> bool {
    // Pairs with the responder's release of `served`: the errand's effects are then visible.
    seat.served.load(Acquire) == seat.asked.load(Relaxed)
}

/// Makes sure that no earlier visitor's errand is out, and returns the seat's bounce buffer.
pub(super) fn prepare(visit: &Visit<'_>) -> Result<NonNull<u8>, Stop> {
    let (node, slot) = (visit.host.node, visit.host.slot());
    if !is_idle(visit.seat) {
        // Its asker may have died before it rang.
        node.ring(slot);
        return Err(BUSY);
    }
    node.space.bounce(slot, visit.index()).ok_or(BUSY)
}

pub(super) fn ask(visit: &Visit<'_>, task: Task, target: Sge, operands: [u64; 2]) {
    let seat = visit.seat;
    visit.unpin();
    visit.mark_errand(true);
    seat.task.store(task as u32, Relaxed);
    seat.key.store(target.lkey, Relaxed);
    seat.address.store(target.addr, Relaxed);
    seat.len.store(target.length, Relaxed);
    seat.operands.iter().zip(operands).for_each(|(field, operand)| field.store(operand, Relaxed));
    // Pairs with the responder's acquire of `asked`.
    seat.asked.fetch_add(1, Release);
    visit.host.node.ring(visit.host.slot());
}

/// Waits briefly for the errand that is out, and returns an atomic's old value.
pub(super) fn wait(visit: &Visit<'_>) -> Result<u64, Stop> {
    let seat = visit.seat;
    if !futex::poll_until(Duration::from_micros(4), || is_idle(seat)) {
        futex::wait(&seat.served, seat.asked.load(Relaxed).wrapping_sub(1), Some(BRIEFLY));
    }
    if !is_idle(seat) {
        let alive = visit.host.node.is_alive(visit.host.slot());
        return Err(if alive { Stop::Wait(Obstacle::Errand) } else { Stop::Dead });
    }
    visit.mark_errand(false);
    if seat.succeeded.load(Relaxed) == 0 {
        Err(REMOTE_FAULT)
    } else {
        Ok(seat.operands[0].load(Relaxed))
    }
}

impl Visit<'_> {
    /// Tells the receive queue that this visit holds, if any, whether an errand is out.
    fn mark_errand(&self, out: bool) {
        if let Some(rq) = self.rq.get() {
            let seat = if out { self.index() as u32 + 1 } else { 0 };
            self.host.tables().rq(rq).errand_from.store(seat, Release);
        }
    }
}

/// Runs every errand that is waiting in this process's seats.
pub(crate) fn serve_all(node: &Node) {
    let visit = Visit::of_responder(node);
    for (index, seat) in visit.host.seats().iter().enumerate() {
        let asked = seat.asked.load(Acquire);
        if asked != seat.served.load(Relaxed) {
            seat.succeeded.store(serve(&visit, index, seat).is_some().into(), Relaxed);
            visit.unpin();
            seat.served.store(asked, Release);
            futex::wake(&seat.served);
        }
    }
}

fn serve(visit: &Visit<'_>, index: usize, seat: &Seat) -> Option<()> {
    let tasks = [Task::Write, Task::Read, Task::FetchAdd, Task::CompareSwap];
    let task = *tasks.get(seat.task.load(Relaxed) as usize)?;
    let (addr, length, lkey) =
        (seat.address.load(Relaxed), seat.len.load(Relaxed), seat.key.load(Relaxed));
    let len = Some(length as usize).filter(|len| (1..=BOUNCE_LEN).contains(len))?;
    let memory = visit.pin_own(&Sge { addr, length, lkey })?;
    let bounce = visit.host.node.space.bounce(visit.host.slot(), index)?;
    // SAFETY: `len` bytes of registered memory are pinned, and the asker, which has checked its
    // rights, leaves the bounce buffer alone until the errand is served.
    unsafe {
        match task {
            Task::Write => copy::write_in_order(bounce, memory, len),
            Task::Read => memory.copy_to(bounce, len),
            _ if len != 8 => return None,
            _ => {
                let old = copy::update(
                    memory,
                    task,
                    seat.operands.each_ref().map(|it| it.load(Relaxed)),
                )?;
                seat.operands[0].store(old, Relaxed);
            }
        }
    }
    Some(())
}
