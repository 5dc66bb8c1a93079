//! One attempt at a queued request, which moves bytes between two scatter lists in any processes.
//!
//! Memory that the fabric allocated is mapped here too, and takes one `memcpy`. Any other memory of
//! another process is reached by [a system call](super::foreign), or by [proxy] where that is
//! refused.

use std::cell::Cell;
use std::ptr::NonNull;

use ib_provider::Grh;
use ib_uverbs::abi::{SendWr, Sge, WcStatus};

use super::guard::{PeerGuard, Progress};
use super::operation::{Operation, Span};
use super::outcome::{DEAD, LOCAL_FAULT, Obstacle, REMOTE_FAULT, Stop};
use super::protection::Rights;
use super::proxy;
use super::request::fetches;
use super::responder::{Filled, Responder};
use super::rq::Question;
use super::settings::Settings;
use crate::limits::SCATTER_BYTES;
use crate::shared::{BOUNCE_LEN, Slot};

/// The most that moves under one pin, which bounds how long a revoke waits for a running process.
pub(super) const CHUNK: u32 = 1 << 20;

/// One attempt at a queued request.
pub(super) struct Attempt<'a> {
    pub(super) qp: &'a Settings,
    pub(super) progress: &'a mut Progress,
    pub(super) home: &'a PeerGuard<'a>,
    pub(super) wr: &'a SendWr,
    /// Bytes that precede the list's, for a datagram.
    pub(super) header: Option<[u8; Grh::LEN]>,
    pub(super) sges: &'a [Sge],
    /// The bytes that stand for the list's, for an inline request.
    pub(super) inline: Option<&'a [Cell<u8>]>,
    pub(super) rights: Rights,
    /// The length of the list.
    pub(super) len: u32,
    /// For a read or an atomic, how many were in the send queue once it was.
    pub(super) fetches_waiting: u8,
    pub(super) question: &'a Cell<Option<Question>>,
    /// For a read or a write that is not to end yet, the offset at which it stops.
    pub(super) stop_at: Option<u32>,
    /// Whether it is made ahead of its turn, so that a refusal must leave the responder as it is.
    pub(super) is_early: bool,
}

/// The responder's memory: a guard on its member, a scatter list, and what is asked of that.
type Remote<'r> = (&'r PeerGuard<'r>, &'r [Sge], Rights);

/// The part of a list from `offset` to the end of its entry, up to `most` bytes.
#[inline]
fn piece(sges: &[Sge], mut offset: u32, most: u32) -> Option<Sge> {
    sges.iter().find_map(|sge| match offset.checked_sub(sge.length) {
        Some(beyond) => {
            offset = beyond;
            None
        }
        None => {
            let addr = sge.addr.wrapping_add(offset.into());
            Some(Sge { addr, length: (sge.length - offset).min(most), lkey: sge.lkey })
        }
    })
}

impl Attempt<'_> {
    /// Has `work` deal with a queue pair of the member in `slot`, if that admits the request. If
    /// it leaves a proxied operation out, the guard is kept for the next attempt; otherwise that
    /// starts from the beginning.
    pub(super) fn with_responder(
        &mut self,
        (slot, index): (Slot, u32),
        work: impl FnOnce(&mut Self, &Responder<'_, '_>) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let (member, adapter) = (self.home.view.member, self.qp.spec.port.adapter);
        let outcome = self.progress.guard(member, adapter, (slot, index)).and_then(|guard| {
            let responder = Responder::admit(&guard, guard.view.tables().qp(index), index, self.qp);
            let outcome = work(self, &responder?);
            if outcome == Err(Stop::Wait(Obstacle::Proxy)) {
                self.progress.park(guard);
            }
            outcome
        });
        if self.progress.parked.is_none() {
            self.progress.abandon(member);
        }
        if outcome == Err(DEAD) {
            member.clear_up(slot);
        }
        outcome
    }

    /// Copies `len` bytes into a receive that is long enough.
    pub(super) fn fill(&mut self, receive: Remote<'_>, len: u32) -> Result<Filled, Stop> {
        let (guard, sges, rights) = receive;
        let allowed = len == 0 || rights.cover(guard.view.tables(), sges);
        let moved = allowed.then(|| self.transfer(receive, len));
        match moved.unwrap_or(Err(REMOTE_FAULT)) {
            Err(REMOTE_FAULT) => {
                Ok(Filled::Failed { status: WcStatus::LOC_PROT_ERR, answer: WcStatus::REM_OP_ERR })
            }
            moved => moved.map(|()| Filled::Whole),
        }
    }

    /// The local bytes of a message that is short enough for a CQE.
    pub(super) fn gather(&self) -> Result<[u8; SCATTER_BYTES], Stop> {
        let (mut bytes, mut done) = ([0; SCATTER_BYTES], 0);
        while done < self.len {
            let (here, len) = self.pin_local(done, self.len - done)?;
            let part = &mut bytes[done as usize..][..len as usize];
            // SAFETY: the local range is pinned, and as long as `part`.
            unsafe { here.as_ptr().copy_to(part.as_mut_ptr(), part.len()) };
            done += len;
        }
        Ok(bytes)
    }

    /// Puts what an atomic has fetched into its local memory.
    pub(super) fn scatter(&self, word: [u8; 8]) -> Result<(), Stop> {
        let (here, len) = self.pin_local(0, word.len() as u32)?;
        // SAFETY: the local range is pinned, and no longer than `word`.
        unsafe { word.as_ptr().copy_to(here.as_ptr(), len as usize) };
        Ok(())
    }

    /// Does the operation on `len` bytes, from where it has got to. A fault means that memory
    /// has been revoked or unmapped since the whole lists were checked.
    pub(super) fn transfer(&mut self, remote: Remote<'_>, len: u32) -> Result<(), Stop> {
        let ((guard, remote, rights), operation) = (remote, Operation::of(self.wr));
        while self.progress.done < len {
            if let Some(len) = self.progress.proxied {
                proxy::wait(guard)?;
                if fetches(operation.opcode) {
                    let (here, len) = self.pin_local(self.progress.done, len)?;
                    // SAFETY: the local range is pinned, and the bounce buffer, which holds as
                    // much, is the guard's while its slot is idle.
                    unsafe { proxy::prepare(guard)?.copy_to(here, len as usize) };
                }
                self.progress.done += len;
                self.progress.proxied = None;
                continue;
            }
            let most = (len - self.progress.done).min(CHUNK);
            let target = piece(remote, self.progress.done, most).ok_or(REMOTE_FAULT)?;
            let (here, length) = self.pin_local(self.progress.done, target.length)?;
            let there = guard.pin(&Sge { length, ..target }, rights).ok_or(REMOTE_FAULT)?;
            // SAFETY: both ranges are pinned with this operation's rights.
            if unsafe { Span { here, there, len: length as usize }.apply(operation, guard) }? {
                self.progress.done += length;
                continue;
            }
            let (length, bounce) = (length.min(BOUNCE_LEN as u32), proxy::prepare(guard)?);
            if !fetches(operation.opcode) {
                // SAFETY: as for the copy out of it.
                unsafe { here.copy_to(bounce, length as usize) };
            }
            self.home.unpin();
            proxy::ask(guard, operation, Sge { length, ..target }, rights);
            self.progress.proxied = Some(length);
        }
        guard.unpin();
        Ok(())
    }

    /// The local bytes at `offset`, and how many of the `most` wanted lie together there.
    #[inline]
    fn pin_local(&self, offset: u32, most: u32) -> Result<(NonNull<u8>, u32), Stop> {
        let header = self.header.as_slice().as_flattened();
        let Some(offset) = offset.checked_sub(header.len() as u32) else {
            let rest = &header[offset as usize..];
            return Ok((NonNull::from(rest).cast(), most.min(rest.len() as u32)));
        };
        if let Some(rest) = self.inline.map(|bytes| &bytes[offset as usize..]) {
            return Ok((NonNull::from(rest).cast(), most.min(rest.len() as u32)));
        }
        let here = piece(self.sges, offset, most).ok_or(LOCAL_FAULT)?;
        Ok((self.home.pin_own(&here, self.rights).ok_or(LOCAL_FAULT)?, here.length))
    }
}
