//! Moving bytes between two scatter lists, in whichever processes they are.
//!
//! Memory that the device allocated is mapped here too, and takes one `memcpy`. Any other memory of
//! another process is reached by [a system call](super::foreign), or by an [errand](super::errand)
//! where that is refused. These copies stand for DMA: like a NIC's, they may race with the owner's
//! atomic loads of memory that it has exposed.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

use ib_verbs::abi::{Sge, WcStatus};

use super::errand::{self, Task};
use super::pin::Spot;
use super::visit::Visit;
use super::{Progress, Stop};
use crate::shared::space::BOUNCE_LEN;

/// The most that moves under one pin, which bounds how long a revoke waits for a running process.
pub(super) const CHUNK: u32 = 1 << 20;
pub(super) const LOCAL_FAULT: Stop = Stop::Local(WcStatus::LOC_PROT_ERR);
/// The responder's memory has been revoked or unmapped since it was checked.
pub(super) const REMOTE_FAULT: Stop = Stop::Remote(WcStatus::REM_ACCESS_ERR);

/// A copy between the requester's memory and the responder's. Both lists have been checked.
pub(super) struct Transfer<'a> {
    pub(super) home: &'a Visit<'a>,
    /// Bytes that precede the local list's, for a datagram.
    pub(super) header: &'a [u8],
    pub(super) local: &'a [Sge],
    pub(super) remote: &'a [Sge],
    /// The whole length, header included.
    pub(super) len: u32,
    pub(super) reads: bool,
}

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

impl Transfer<'_> {
    #[inline]
    pub(super) fn run(&self, visit: &Visit<'_>, progress: &mut Progress) -> Result<(), Stop> {
        while progress.done < self.len {
            if let Some(len) = progress.errand {
                self.finish_errand(visit, progress.done, len)?;
                (progress.done, progress.errand) = (progress.done + len, None);
                continue;
            }
            let most = (self.len - progress.done).min(CHUNK);
            let there = piece(self.remote, progress.done, most).ok_or(REMOTE_FAULT)?;
            let (here, length) = self.pin_local(progress.done, there.length)?;
            let there = Sge { length, ..there };
            let spot = visit.pin(&there).ok_or(REMOTE_FAULT)?.spot();
            let span = Span { here, there: spot, len: length as usize };
            // SAFETY: both ranges are registered for this access, and pinned.
            if !unsafe { span.copy(visit, self.reads) }? {
                progress.errand = Some(self.start_errand(visit, here, there)?);
                continue;
            }
            progress.done += length;
        }
        visit.unpin();
        Ok(())
    }

    /// The local bytes at `offset`, and how many of the `most` wanted lie together there.
    #[inline]
    fn pin_local(&self, offset: u32, most: u32) -> Result<(NonNull<u8>, u32), Stop> {
        let Some(offset) = offset.checked_sub(self.header.len() as u32) else {
            let rest = &self.header[offset as usize..];
            return Ok((NonNull::from(rest).cast(), most.min(rest.len() as u32)));
        };
        let here = piece(self.local, offset, most).ok_or(LOCAL_FAULT)?;
        Ok((self.home.pin_own(&here).ok_or(LOCAL_FAULT)?, here.length))
    }

    fn start_errand(&self, visit: &Visit<'_>, here: NonNull<u8>, there: Sge) -> Result<u32, Stop> {
        let length = there.length.min(BOUNCE_LEN as u32);
        let bounce = errand::prepare(visit)?;
        if !self.reads {
            // SAFETY: the local range is pinned, and the bounce buffer is the seat holder's while idle.
            unsafe { here.copy_to(bounce, length as usize) };
        }
        self.home.unpin();
        errand::ask(
            visit,
            if self.reads { Task::Read } else { Task::Write },
            Sge { length, ..there },
            [0; 2],
        );
        Ok(length)
    }

    fn finish_errand(&self, visit: &Visit<'_>, offset: u32, len: u32) -> Result<(), Stop> {
        errand::wait(visit)?;
        if self.reads {
            let bounce = errand::prepare(visit)?;
            let (here, len) = self.pin_local(offset, len)?;
            // SAFETY: as in `start_errand`; the errand was cut to lie within this local piece.
            unsafe { bounce.copy_to(here, len as usize) };
        }
        Ok(())
    }
}

/// Bytes that lie together in the requester, and as many in the responder. There is at least one.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) here: NonNull<u8>,
    pub(super) there: Spot,
    pub(super) len: usize,
}

impl Span {
    /// Copies to the visit's host, or from it if it `reads`. False if that takes an errand.
    ///
    /// # Safety
    ///
    /// Both ranges must be registered for this access, and pinned.
    #[inline(always)]
    pub(super) unsafe fn copy(self, visit: &Visit<'_>, reads: bool) -> Result<bool, Stop> {
        let Self { here, there, len } = self;
        // SAFETY: the caller says so.
        unsafe {
            match there {
                Spot::Mapped(there) if reads => there.copy_to(here, len),
                Spot::Mapped(there) => write_in_order(here, there, len),
                Spot::Foreign(there) => {
                    return visit.copy_foreign(here, there as usize, len, reads);
                }
            }
        }
        Ok(true)
    }
}

/// Copies so that the end arrives last, since programs poll on a message's last byte or word.
///
/// # Safety
///
/// Both ranges must be valid for `len` bytes, which must not be 0.
#[inline(always)]
pub(super) unsafe fn write_in_order(from: NonNull<u8>, to: NonNull<u8>, len: usize) {
    let whole_word = len >= 8 && (to.addr().get() + len).is_multiple_of(8);
    // SAFETY: all accesses lie within the two ranges, and the word is aligned.
    unsafe {
        let body = |body: usize| {
            if body > 0 {
                from.copy_to(to, body);
            }
            (from.add(body), to.add(body).as_ptr())
        };
        if whole_word {
            let (last, end) = body(len - 8);
            AtomicU64::from_ptr(end.cast()).store(last.cast::<u64>().read_unaligned(), Release);
        } else {
            let (last, end) = body(len - 1);
            AtomicU8::from_ptr(end).store(last.read(), Release);
        }
    }
}

/// Does a fetch-and-add or a compare-and-swap, and returns the old value. `None` if it is misaligned.
///
/// # Safety
///
/// `word` must be valid for 8 bytes.
#[inline]
pub(super) unsafe fn update(
    word: NonNull<u8>,
    task: Task,
    [operand, new]: [u64; 2],
) -> Option<u64> {
    let word = Some(word.cast::<AtomicU64>()).filter(|word| word.is_aligned())?;
    // SAFETY: it is valid and aligned.
    let word = unsafe { word.as_ref() };
    Some(match task {
        Task::CompareSwap => {
            word.compare_exchange(operand, new, SeqCst, SeqCst).unwrap_or_else(|old| old)
        }
        _ => word.fetch_add(operand, SeqCst),
    })
}
