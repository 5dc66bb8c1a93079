//! The commands whose record is followed by arrays. Each is checked whole, so iterating over it
//! cannot fail.

use core::marker::PhantomData;

use zerocopy::FromBytes;

use super::{Decoder, Error, Opcode, Request};
use crate::abi::{
    CmdHdr, CreateFlow, ExCreateRwqIndTable, FLOW_SPEC_SUPPORT_LAYERS, FlowSpecHdr, FlowSpecIpv6,
    MAX_LOG_IND_TBL_SIZE, PostRecv, PostSend, PostSendResp, PostSrqRecv, RecvWr, SendWr, Sge,
};

/// An iterator over records that lie side by side, at any alignment.
#[derive(Clone, Debug)]
pub struct Array<'a, T> {
    bytes: &'a [u8],
    element: PhantomData<T>,
}

impl<'a, T: FromBytes> Array<'a, T> {
    /// The whole records in `bytes`, such as the completions after a `PollCqResp`.
    #[inline]
    pub const fn new(bytes: &'a [u8]) -> Self {
        const { assert!(size_of::<T>() > 0) };
        Self { bytes, element: PhantomData }
    }

    /// The bytes of the records that remain.
    #[inline]
    pub const fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

impl<T: FromBytes> Iterator for Array<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        let (record, rest) = T::read_from_prefix(self.bytes).ok()?;
        self.bytes = rest;
        Some(record)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.bytes.len() / size_of::<T>();
        (len, Some(len))
    }
}

impl<T: FromBytes> ExactSizeIterator for Array<'_, T> {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::SendWr {}
    impl Sealed for super::RecvWr {}
}

/// A [`SendWr`] or a [`RecvWr`].
pub trait WorkRequest: FromBytes + sealed::Sealed {
    /// How many SGEs it takes.
    fn num_sge(&self) -> u32;
}

impl WorkRequest for SendWr {
    #[inline]
    fn num_sge(&self) -> u32 {
        self.num_sge
    }
}

impl WorkRequest for RecvWr {
    #[inline]
    fn num_sge(&self) -> u32 {
        self.num_sge
    }
}

/// An iterator over the requests of a post, each with its SGEs.
#[derive(Clone, Debug)]
pub struct WorkRequests<'a, W> {
    requests: &'a [u8],
    /// At least the size of `W`.
    stride: usize,
    sges: &'a [u8],
    request: PhantomData<W>,
}

impl<'a, W: WorkRequest> Iterator for WorkRequests<'a, W> {
    type Item = (W, Array<'a, Sge>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (request, _) = W::read_from_prefix(self.requests).ok()?;
        let (sges, rest) = self
            .sges
            .split_at_checked((request.num_sge() as usize).checked_mul(size_of::<Sge>())?)?;
        (self.requests, self.sges) = (self.requests.get(self.stride..)?, rest);
        Some((request, Array::new(sges)))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.requests.len() / self.stride;
        (len, Some(len))
    }
}

impl<W: WorkRequest> ExactSizeIterator for WorkRequests<'_, W> {}

/// An iterator over the specs of a flow rule: each one's header, and all its bytes from that header
/// on.
#[derive(Clone, Debug)]
pub struct FlowSpecs<'a> {
    bytes: &'a [u8],
}

impl<'a> Iterator for FlowSpecs<'a> {
    type Item = (FlowSpecHdr, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let (header, _) = FlowSpecHdr::read_from_prefix(self.bytes).ok()?;
        let size =
            Some(usize::from(header.size)).filter(|size| *size >= size_of::<FlowSpecHdr>())?;
        let (spec, rest) = self.bytes.split_at_checked(size)?;
        self.bytes = rest;
        Some((header, spec))
    }
}

impl Decoder {
    /// The parts of a `PostSend` where they lie, if the command is as clients write it: aligned to
    /// 8, with no padding, no spare scatter entry and a response of one word.
    ///
    /// It takes far fewer steps than [`decode`](Self::decode), which judges any other bytes.
    #[inline(always)]
    pub fn plain_post_send(self, bytes: &[u8]) -> Option<(&PostSend, &[SendWr], &[Sge])> {
        let (header, body) = CmdHdr::read_from_prefix(bytes).ok()?;
        let (post, tail) = PostSend::ref_from_prefix(body).ok()?;
        let plain = Some(header.command) == Opcode::PostSend.code(self.version())
            && 4 * usize::from(header.in_words) == bytes.len()
            && 4 * usize::from(header.out_words) == size_of::<PostSendResp>()
            && post.wqe_size as usize == size_of::<SendWr>();
        if !plain {
            return None;
        }
        let (requests, rest) =
            <[SendWr]>::ref_from_prefix_with_elems(tail, post.wr_count as usize).ok()?;
        let (sges, rest) =
            <[Sge]>::ref_from_prefix_with_elems(rest, post.sge_count as usize).ok()?;
        let unclaimed = (requests.iter())
            .try_fold(post.sge_count, |left, request| left.checked_sub(request.num_sge))?;
        (rest.is_empty() && unclaimed == 0).then_some((post, requests, sges))
    }
}

impl<'a> Request<'a> {
    /// The record of a `PostSend`, and its requests.
    ///
    /// # Errors
    ///
    /// As [`command`](Self::command). Also [`Error::ShortRequest`] if its counts pass its end,
    /// [`Error::InvalidField`] if `wqe_size` is less than a request, and [`Error::TooFewSges`].
    #[inline]
    pub fn post_send(&self) -> Result<(PostSend, WorkRequests<'a, SendWr>), Error> {
        let (post, tail) = self.split::<PostSend>()?;
        let arrays = self.arrays(tail, post.wr_count, post.wqe_size, post.sge_count)?;
        self.check_stride::<SendWr>(post.wqe_size)?;
        Ok((post, self.work_requests(arrays, post.wqe_size, post.sge_count)?))
    }

    /// The record of a `PostRecv`, and its requests.
    ///
    /// # Errors
    ///
    /// As [`post_send`](Self::post_send).
    #[inline]
    pub fn post_recv(&self) -> Result<(PostRecv, WorkRequests<'a, RecvWr>), Error> {
        let (post, tail) = self.split::<PostRecv>()?;
        Ok((post, self.receives(tail, post.wr_count, post.wqe_size, post.sge_count)?))
    }

    /// The record of a `PostSrqRecv`, and its requests.
    ///
    /// # Errors
    ///
    /// As [`post_send`](Self::post_send).
    #[inline]
    pub fn post_srq_recv(&self) -> Result<(PostSrqRecv, WorkRequests<'a, RecvWr>), Error> {
        let (post, tail) = self.split::<PostSrqRecv>()?;
        Ok((post, self.receives(tail, post.wr_count, post.wqe_size, post.sge_count)?))
    }

    /// The record of a `CreateFlow`, and its specs. What each spec holds is for the device to
    /// judge.
    ///
    /// # Errors
    ///
    /// As [`command`](Self::command). Also [`Error::ShortRequest`] if the specs pass its end, and
    /// [`Error::InvalidField`] if they are too many or do not add up to `size`.
    pub fn create_flow(&self) -> Result<(CreateFlow, FlowSpecs<'a>), Error> {
        let (create, tail) = self.split::<CreateFlow>()?;
        let (count, size) = (create.flow_attr.num_of_specs, create.flow_attr.size);
        if count > FLOW_SPEC_SUPPORT_LAYERS {
            return Err(self.invalid("num_of_specs", count.into()));
        }
        if usize::from(size) > usize::from(count) * size_of::<FlowSpecIpv6>() {
            return Err(self.invalid("size", size.into()));
        }
        let (bytes, rest) = self.take(tail, size.into())?;
        self.finish(rest)?;
        let mut specs = FlowSpecs { bytes };
        if specs.by_ref().take(count.into()).count() != count.into() || !specs.bytes.is_empty() {
            return Err(self.invalid("size", size.into()));
        }
        Ok((create, FlowSpecs { bytes }))
    }

    /// The record of an `ExCreateRwqIndTable`, and the handles of its work queues.
    ///
    /// # Errors
    ///
    /// As [`command`](Self::command). Also [`Error::ShortRequest`] if the handles pass its end, and
    /// [`Error::InvalidField`] beyond [`MAX_LOG_IND_TBL_SIZE`].
    pub fn create_rwq_ind_table(&self) -> Result<(ExCreateRwqIndTable, Array<'a, u32>), Error> {
        let (create, tail) = self.split::<ExCreateRwqIndTable>()?;
        if create.log_ind_tbl_size > MAX_LOG_IND_TBL_SIZE {
            return Err(self.invalid("log_ind_tbl_size", create.log_ind_tbl_size));
        }
        let (handles, rest) =
            self.take(tail, (size_of::<u32>() as u64) << create.log_ind_tbl_size)?;
        self.finish(rest)?;
        Ok((create, Array::new(handles)))
    }

    /// Linux checks the stride of receives before the lengths, and that of sends after them.
    #[inline]
    fn receives(
        &self,
        tail: &'a [u8],
        count: u32,
        stride: u32,
        sges: u32,
    ) -> Result<WorkRequests<'a, RecvWr>, Error> {
        self.check_stride::<RecvWr>(stride)?;
        self.work_requests(self.arrays(tail, count, stride, sges)?, stride, sges)
    }

    #[inline]
    fn check_stride<W>(&self, stride: u32) -> Result<(), Error> {
        if (stride as usize) < size_of::<W>() {
            Err(self.invalid("wqe_size", stride))
        } else {
            Ok(())
        }
    }

    /// Splits a post's tail into its requests and its SGEs.
    #[inline]
    fn arrays(
        &self,
        tail: &'a [u8],
        count: u32,
        stride: u32,
        sges: u32,
    ) -> Result<[&'a [u8]; 2], Error> {
        let (requests, rest) = self.take(tail, u64::from(count) * u64::from(stride))?;
        let (sges, rest) = self.take(rest, u64::from(sges) * size_of::<Sge>() as u64)?;
        self.finish(rest)?;
        Ok([requests, sges])
    }

    #[inline]
    fn work_requests<W: WorkRequest>(
        &self,
        [requests, sges]: [&'a [u8]; 2],
        stride: u32,
        sge_count: u32,
    ) -> Result<WorkRequests<'a, W>, Error> {
        let stride = stride as usize;
        let (mut rest, mut claimed) = (requests, 0);
        while let Ok((request, _)) = W::read_from_prefix(rest) {
            claimed += u64::from(request.num_sge());
            rest = rest.get(stride..).unwrap_or_default();
        }
        if claimed > sge_count.into() {
            return Err(Error::TooFewSges { opcode: self.opcode, claimed, sge_count });
        }
        Ok(WorkRequests { requests, stride, sges, request: PhantomData })
    }

    /// Splits `len` bytes off `rest`, which is what remains of the request.
    #[inline]
    fn take(&self, rest: &'a [u8], len: u64) -> Result<(&'a [u8], &'a [u8]), Error> {
        usize::try_from(len).ok().and_then(|len| rest.split_at_checked(len)).ok_or_else(|| {
            let needed = len.saturating_add((self.core.len() - rest.len()) as u64);
            Error::ShortRequest { opcode: self.opcode, len: self.core.len(), needed }
        })
    }

    fn invalid(&self, field: &'static str, value: u32) -> Error {
        Error::InvalidField { opcode: self.opcode, field, value: value.into() }
    }
}
