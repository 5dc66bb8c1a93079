//! Posting ends for a caller that knows their type.
//!
//! Such a caller can write each request straight to where the device takes it, in the same pass in
//! which it checks and records the request. All of it is inlined. What these calls decline goes
//! through [`PostSend`] or [`PostRecv`], which takes it or says why not.

use std::mem::ManuallyDrop;
use std::{hint, ptr, slice};

use ib_uverbs::abi::{SendFlags, Sge};

use crate::{Operation, PostRecv, PostSend, Refusal, SendRequest};

/// A send queue that takes requests one by one.
///
/// # Safety
///
/// As for [`PostSend`]. A request that is declined must never reach the device either.
pub unsafe trait WriteSends: PostSend {
    /// Its batch.
    type Batch<'a>: SendBatch;

    /// Starts on up to `len` requests, which share one doorbell or one call.
    fn batch(&mut self, len: usize) -> Self::Batch<'_>;
}

/// A send, a write or a read of one scatter entry, with no inline or immediate data. Every end takes it.
#[derive(Clone, Copy, Debug)]
pub struct PlainRequest {
    /// What its completion carries.
    pub id: u64,
    /// One of those three.
    pub operation: Operation<'static>,
    /// Its length is not 0, and below 2 GiB.
    pub sge: Sge,
    /// Any but `INLINE`.
    pub flags: SendFlags,
}

impl PlainRequest {
    /// The same, as any request is given.
    #[inline(always)]
    pub fn as_request(&self) -> SendRequest<'_> {
        let Self { id, operation, ref sge, flags } = *self;
        SendRequest {
            id,
            operation,
            sges: slice::from_ref(sge),
            immediate: None,
            flags: flags - SendFlags::INLINE,
        }
    }
}

/// Requests that have been written, and that the device has not seen.
///
/// # Safety
///
/// [`push_each`](Self::push_each) and [`room`](Self::room) must keep to what they say. It
/// must have nothing to drop.
pub unsafe trait SendBatch: Sized {
    /// How many more [`PlainRequest`]s it surely takes.
    fn room(&self) -> usize;

    /// Writes up to `len` requests, and counts them. It asks `describe` for number 0, 1 and so on until
    /// that gives none, and takes whatever that gives. It may stop early although it has room.
    ///
    /// # Safety
    ///
    /// As for [`push`](Self::push), and each request must be as its type says.
    #[inline(always)]
    unsafe fn push_each(
        &mut self,
        len: usize,
        mut describe: impl FnMut(usize) -> Option<PlainRequest>,
    ) -> usize {
        let len = len.min(self.room());
        // SAFETY: the copy is the only one in use until it is written back, so that the
        // compiler can keep it in registers. The caller answers for the requests, and there is room.
        unsafe {
            let (mut batch, mut count) = (ManuallyDrop::new(ptr::read(self)), 0);
            while count < len
                && let Some(request) = describe(count)
            {
                hint::assert_unchecked(batch.push(&request.as_request()));
                count += 1;
            }
            ptr::write(self, ManuallyDrop::into_inner(batch));
            count
        }
    }

    /// Writes a request, or declines it with `false`.
    ///
    /// # Safety
    ///
    /// As for [`PostSend::post`], but that inline data must stay readable until the batch has been
    /// [submitted](Self::submit), as it must be.
    unsafe fn push(&mut self, request: &SendRequest<'_>) -> bool;

    /// Hands the requests to the device.
    ///
    /// # Errors
    ///
    /// As [`PostSend::post`].
    ///
    /// # Safety
    ///
    /// What [`push`](Self::push) asks must still hold.
    unsafe fn submit(self) -> Result<(), Refusal>;
}

/// A receive queue that takes requests as they are made.
///
/// # Safety
///
/// As for [`WriteSends`], and [`post_each`](Self::post_each) must keep to what it says of `describe`.
pub unsafe trait WriteReceives: PostRecv {
    /// Posts one receive, or declines it with `false`. It declines a list that is too long or has
    /// a `None`.
    ///
    /// # Safety
    ///
    /// As for [`PostRecv::post`], and the queue must take at least one scatter entry.
    unsafe fn post_list(&mut self, id: u64, sges: impl Iterator<Item = Option<Sge>>) -> bool;

    /// Posts up to `len` receives of one entry, and counts them. It asks `describe` for the id and the
    /// entry of number 0, 1 and so on, while it has room and that gives any. Whatever that gives is
    /// accepted, unless the device refuses it.
    ///
    /// # Errors
    ///
    /// As [`PostRecv::post`], but that a full ring only ends the count.
    ///
    /// # Safety
    ///
    /// As for [`post_list`](Self::post_list).
    unsafe fn post_each(
        &mut self,
        len: usize,
        describe: impl FnMut(usize) -> Option<(u64, Sge)>,
    ) -> Result<usize, Refusal>;
}
