//! What differs from one kernel driver to the next.

use super::client::Client;
use crate::{Completions, Handle, NewCq, NewQp, NewSrq, ObjectId, ObjectKind, PostRecv};
use crate::{QpSpec, Result};
use ib_uverbs::abi::{
    AllocPd, CreateAh, CreateCq, CreateQp, CreateSrq, ModifyQp, ModifySrq, ResizeCq,
};

/// The verbs whose commands may carry a driver's own data. Each is given its command ready to send.
///
/// The lower 32 bits of a [`Handle`] are the kernel's. The upper ones are free for the driver's own
/// number, such as the one by which the adapter knows a protection domain.
///
/// # Safety
///
/// The ends that it returns must keep the promises of [`Provider`](crate::Provider). In return it
/// is called as a provider would be.
#[allow(clippy::missing_safety_doc, reason = "the trait's contract covers every method")]
pub unsafe trait Driver: Send + Sync + 'static {
    /// Makes a protection domain.
    fn alloc_pd(&self, client: &Client, alloc: &AllocPd) -> Result<Handle> {
        // SAFETY: the command holds no address.
        Ok(Handle(unsafe { client.call(alloc) }?.pd_handle.into()))
    }

    /// Makes an address handle in `pd`.
    unsafe fn create_ah(&self, client: &Client, _pd: Handle, create: &CreateAh) -> Result<Handle> {
        // SAFETY: the command holds no address.
        Ok(Handle(unsafe { client.call(create) }?.ah_handle.into()))
    }

    /// Makes a CQ.
    unsafe fn create_cq(&self, client: &Client, create: &CreateCq) -> Result<NewCq>;

    /// As [`Provider::resize_cq`](crate::Provider::resize_cq).
    unsafe fn resize_cq(
        &self,
        client: &Client,
        resize: &ResizeCq,
        end: &mut Completions,
    ) -> Result<u32>;

    /// Learns that a completion event of `cq` has been read. A ConnectX counts those, to tell a new
    /// request for an event from an old one.
    fn completion_event(&self, _cq: ObjectId) {}

    /// Makes the queue pair that `spec` describes.
    unsafe fn create_qp(&self, client: &Client, spec: &QpSpec, create: &CreateQp) -> Result<NewQp>;

    /// Changes a queue pair.
    unsafe fn modify_qp(&self, client: &Client, modify: &ModifyQp) -> Result<()> {
        // SAFETY: the command holds no address.
        unsafe { client.call(modify) }
    }

    /// Makes an SRQ in `pd`.
    unsafe fn create_srq(&self, client: &Client, pd: Handle, create: &CreateSrq) -> Result<NewSrq>;

    /// As [`Provider::resize_srq`](crate::Provider::resize_srq).
    unsafe fn resize_srq(
        &self,
        client: &Client,
        resize: &ModifySrq,
        max_sge: u32,
        end: &mut Box<dyn PostRecv>,
    ) -> Result<u32>;

    /// Sets an SRQ's limit.
    unsafe fn arm_srq(&self, client: &Client, arm: &ModifySrq) -> Result<()> {
        // SAFETY: the command holds no address.
        unsafe { client.call(arm) }
    }

    /// Destroys an object.
    unsafe fn destroy(&self, client: &Client, kind: ObjectKind, handle: Handle) -> Result<()> {
        // SAFETY: the handle is the caller's to destroy.
        unsafe { client.destroy(kind, handle.0 as u32) }
    }
}
