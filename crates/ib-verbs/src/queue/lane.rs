//! The loop of a batch poll.
//!
//! The usual case is messages for the CQ's first receive queue, in their order. A lane takes those
//! straight from the ring. Any others are settled beforehand, some at a time, and wait in [`Ready`].

use std::ptr::NonNull;

use super::account::Run;
use super::backlog::Backlog;
use super::ready::Ready;
use super::{Completion, CompletionQueue};
use crate::abi::{Wc, WcOpcode, WcStatus};
use crate::provider::Completions;
use crate::ring::{Consumer, rarely};

/// Either a run of usual completions or the ready ones. The drop tells the ring and the ledger.
pub(super) struct Lane<'a> {
    /// The ring holds a completion for each of these, from `slot` on.
    requests: Run<'a>,
    slot: NonNull<u8>,
    stride: usize,
    ring: Option<&'a mut Consumer>,
    ready: &'a mut Ready,
    /// How many ready completions it covers, and how many of those are left.
    quota: (usize, usize),
    backlog: &'a mut Backlog,
}

impl<'a> Lane<'a> {
    /// Covers up to `max` completions.
    #[inline(always)]
    pub(super) fn open(cq: &'a mut CompletionQueue, max: usize) -> Self {
        let CompletionQueue { raw, ledger, backlog, ready, .. } = cq;
        if backlog.is_clear()
            && ready.len() == 0
            && let Completions::Ring(ring) = &mut raw.end
            && let Ok((slot, waiting)) = ring.ahead()
        {
            let (requests, stride) = (ledger.run(max.min(waiting)), ring.ring().stride());
            return Self {
                requests,
                slot,
                stride,
                ring: Some(ring),
                ready,
                quota: (0, 0),
                backlog,
            };
        }
        rarely();
        // A forked child gets none, and then the error.
        let quota = if raw.process.is_current() { max.min(ready.len()) } else { 0 };
        let (requests, slot) = (ledger.run(0), NonNull::dangling());
        Self { requests, slot, stride: 0, ring: None, ready, quota: (quota, quota), backlog }
    }

    #[inline(always)]
    pub(super) fn next(&mut self) -> Option<Completion> {
        if self.requests.len() > 0 {
            // SAFETY: while a request is left, this is a published slot. The provider promises that
            // it begins with a `Wc`, and the device leaves it alone until the drop passes it.
            let wc: Wc = unsafe { self.slot.cast().read() };
            if !is_message(&wc) {
                rarely();
                return None;
            }
            let entry = self.requests.take(wc.wr_id, wc.byte_len)?;
            // SAFETY: the end of a slot is within the ring's memory.
            self.slot = unsafe { self.slot.add(self.stride) };
            let wc = Wc { status: WcStatus::SUCCESS, opcode: WcOpcode::RECV, ..wc };
            return Some(Completion::new(wc, entry));
        }
        if self.quota.1 == 0 {
            return None;
        }
        rarely();
        self.quota.1 -= 1;
        self.ready.pop()
    }

    /// Counts the completions that it has given, and says whether the queue may hold more.
    #[inline(always)]
    pub(super) fn close(mut self) -> (usize, bool) {
        let taken = self.requests.taken() + self.quota.0 - self.quota.1;
        (taken, self.release().is_none_or(|ring| !ring.is_drained()))
    }

    #[inline(always)]
    fn release(&mut self) -> Option<&mut Consumer> {
        let (ring, taken) = (self.ring.take()?, self.requests.taken());
        if taken > 0 {
            // SAFETY: the run is no longer than what `ahead` counted.
            unsafe { ring.pass(taken as u32) };
        }
        Some(ring)
    }
}

impl Drop for Lane<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
        if self.ready.len() > 0 {
            self.backlog.divert();
        }
    }
}

/// Whether a receive has succeeded and holds a message, in one comparison.
#[inline(always)]
fn is_message(wc: &Wc) -> bool {
    let pair = |status: WcStatus, opcode: WcOpcode| u64::from(status.0) | u64::from(opcode.0) << 32;
    pair(wc.status, wc.opcode) == pair(WcStatus::SUCCESS, WcOpcode::RECV)
}
