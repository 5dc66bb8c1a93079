//! Touching memory that has been checked and pinned: a write, a read or an atomic.
//!
//! These accesses stand for DMA: like an adapter's, they may race with the owner's atomic loads of
//! memory that it has exposed.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

use ib_uverbs::abi::{SendWr, WrOpcode};

use super::guard::PeerGuard;
use super::outcome::{INVALID, Stop};
use super::pin::Location;
use super::request::{fetches, is_atomic};

/// What a request does to the responder's memory. Any opcode but a read or an atomic writes.
#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub(super) opcode: WrOpcode,
    pub(super) operands: [u64; 2],
}

impl Operation {
    pub(super) const WRITE: Self = Self { opcode: WrOpcode::RDMA_WRITE, operands: [0; 2] };

    #[inline(always)]
    pub(super) fn of(wr: &SendWr) -> Self {
        Self { opcode: wr.opcode, operands: [wr.atomic().compare_add, wr.atomic().swap] }
    }
}

/// Bytes that lie together in the requester, and as many in the responder. There is at least one.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) here: NonNull<u8>,
    pub(super) there: Location,
    pub(super) len: usize,
}

impl Span {
    /// Does the operation in the member that `guard` is on. False if that takes a proxy.
    ///
    /// # Safety
    ///
    /// Both ranges must be valid for it, as they are while they are pinned with its rights.
    #[inline(always)]
    pub(super) unsafe fn apply(
        self,
        operation: Operation,
        guard: &PeerGuard<'_>,
    ) -> Result<bool, Stop> {
        let (Self { here, there, len }, Operation { opcode, operands }) = (self, operation);
        // SAFETY: the caller says so, and an atomic's word is seen to be whole and aligned.
        unsafe {
            match there {
                Location::Mapped(there) if !fetches(opcode) => write_in_order(here, there, len),
                Location::Mapped(there) if !is_atomic(opcode) => there.copy_to(here, len),
                Location::Mapped(there) if len == 8 && there.cast::<AtomicU64>().is_aligned() => {
                    let old = update(there.cast().as_ref(), opcode, operands);
                    here.cast::<u64>().write_unaligned(old);
                }
                Location::Mapped(_) => return Err(INVALID),
                Location::Foreign(_) if is_atomic(opcode) => return Ok(false),
                Location::Foreign(there) => {
                    return guard.copy_foreign(here, there as usize, len, fetches(opcode));
                }
            }
        }
        Ok(true)
    }
}

/// Does a compare-and-swap or a fetch-and-add, and returns the old value.
#[inline(always)]
fn update(word: &AtomicU64, opcode: WrOpcode, [operand, new]: [u64; 2]) -> u64 {
    if opcode == WrOpcode::ATOMIC_FETCH_AND_ADD {
        return word.fetch_add(operand, SeqCst);
    }
    word.compare_exchange(operand, new, SeqCst, SeqCst).unwrap_or_else(|old| old)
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
