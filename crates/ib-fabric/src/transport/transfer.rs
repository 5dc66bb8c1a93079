//! Moving a queued request's bytes between two scatter lists, in whichever processes they are.
//!
//! Memory that the fabric allocated is mapped here too, and takes one `memcpy`. Any other memory of
//! another process is reached by [a system call](super::foreign), or by [proxy] where that is
//! refused.

use std::ptr::NonNull;

use ib_uverbs::abi::{SendWr, Sge, WcStatus};

use super::guard::{PeerGuard, Progress};
use super::operation::{Operation, Span};
use super::outcome::{LOCAL_FAULT, REMOTE_FAULT, Stop};
use super::protection::Rights;
use super::proxy;
use super::request::fetches;
use super::responder::Filled;
use crate::shared::space::BOUNCE_LEN;

/// The most that moves under one pin, which bounds how long a revoke waits for a running process.
pub(super) const CHUNK: u32 = 1 << 20;

/// The requester's side of one attempt at a request.
#[derive(Clone, Copy)]
pub(super) struct Message<'a> {
    pub(super) home: &'a PeerGuard<'a>,
    pub(super) wr: &'a SendWr,
    /// Bytes that precede the list's, for a datagram.
    pub(super) header: &'a [u8],
    pub(super) sges: &'a [Sge],
    pub(super) rights: Rights,
    /// How many bytes move, the header included.
    pub(super) len: u32,
}

/// The responder's side: a guard on its member, a scatter list, and what is asked of that.
type Remote<'r, 'a> = (&'r PeerGuard<'a>, &'r [Sge], Rights);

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

impl Message<'_> {
    /// Copies it into a receive that is long enough.
    pub(super) fn fill(
        &self,
        receive: Remote<'_, '_>,
        progress: &mut Progress,
    ) -> Result<Filled, Stop> {
        let (guard, sges, rights) = receive;
        let allowed = self.len == 0 || rights.cover(guard.view.tables(), sges);
        let moved = allowed.then(|| self.transfer(Operation::WRITE, receive, progress));
        match moved.unwrap_or(Err(REMOTE_FAULT)) {
            Err(REMOTE_FAULT) => {
                Ok(Filled::Failed { status: WcStatus::LOC_PROT_ERR, answer: WcStatus::REM_OP_ERR })
            }
            moved => moved.map(|()| Filled::Whole),
        }
    }

    /// Does the operation piece by piece, from where `progress` stands. A fault means that memory
    /// has been revoked or unmapped since the whole lists were checked.
    pub(super) fn transfer(
        &self,
        operation: Operation,
        (guard, remote, rights): Remote<'_, '_>,
        progress: &mut Progress,
    ) -> Result<(), Stop> {
        while progress.done < self.len {
            if let Some(len) = progress.proxied {
                proxy::wait(guard)?;
                if fetches(operation.opcode) {
                    let (here, len) = self.pin_local(progress.done, len)?;
                    // SAFETY: the local range is pinned, and the bounce buffer, which holds as
                    // much, is the guard's while its slot is idle.
                    unsafe { proxy::prepare(guard)?.copy_to(here, len as usize) };
                }
                (progress.done, progress.proxied) = (progress.done + len, None);
                continue;
            }
            let most = (self.len - progress.done).min(CHUNK);
            let target = piece(remote, progress.done, most).ok_or(REMOTE_FAULT)?;
            let (here, length) = self.pin_local(progress.done, target.length)?;
            let there = guard.pin(&Sge { length, ..target }, rights).ok_or(REMOTE_FAULT)?;
            // SAFETY: both ranges are pinned with this operation's rights.
            if unsafe { Span { here, there, len: length as usize }.apply(operation, guard) }? {
                progress.done += length;
                continue;
            }
            let (length, bounce) = (length.min(BOUNCE_LEN as u32), proxy::prepare(guard)?);
            if !fetches(operation.opcode) {
                // SAFETY: as for the copy out of it.
                unsafe { here.copy_to(bounce, length as usize) };
            }
            self.home.unpin();
            proxy::ask(guard, operation, Sge { length, ..target }, rights);
            progress.proxied = Some(length);
        }
        guard.unpin();
        Ok(())
    }

    /// The local bytes at `offset`, and how many of the `most` wanted lie together there.
    #[inline]
    fn pin_local(&self, offset: u32, most: u32) -> Result<(NonNull<u8>, u32), Stop> {
        let Some(offset) = offset.checked_sub(self.header.len() as u32) else {
            let rest = &self.header[offset as usize..];
            return Ok((NonNull::from(rest).cast(), most.min(rest.len() as u32)));
        };
        let here = piece(self.sges, offset, most).ok_or(LOCAL_FAULT)?;
        Ok((self.home.pin_own(&here, self.rights).ok_or(LOCAL_FAULT)?, here.length))
    }
}
