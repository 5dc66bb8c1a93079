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
/// This is a whole provider, but for SRQs and resizing, for a driver that has no queue in user
/// space. rdmavt is one at version 1 of its ABI, and the embedded device can pose as that.
///
/// ```
/// use ib_provider::abi::{CreateCq, CreateQp, CreateSrq, ModifySrq, ResizeCq};
/// use ib_provider::uverbs::{self, Client, Driver};
/// use ib_provider::{Completions, Error, ErrorKind, Handle, NewCq, NewQp, NewSrq, PostRecv};
/// use ib_provider::{QpSpec, Result, codec::AbiVersion};
///
/// struct Commands;
///
/// // SAFETY: each end sends commands for the object that it is returned with.
/// unsafe impl Driver for Commands {
///     unsafe fn create_cq(&self, client: &Client, create: &CreateCq) -> Result<NewCq> {
///         // SAFETY: the command holds no address.
///         let cq = unsafe { client.call(create) }?;
///         let (end, arm) = (client.poll_commands(cq.cq_handle), client.arm_command(cq.cq_handle));
///         Ok(NewCq { handle: Handle(cq.cq_handle.into()), entries: cq.cqe, end, arm })
///     }
///
///     unsafe fn create_qp(&self, client: &Client, _: &QpSpec, create: &CreateQp) -> Result<NewQp> {
///         // SAFETY: the command holds no address.
///         let qp = unsafe { client.call(create) }?;
///         Ok(NewQp {
///             handle: Handle(qp.qp_handle.into()),
///             number: qp.qpn,
///             capacity: qp.into(),
///             sends: client.send_commands(qp.qp_handle, qp.max_send_wr, qp.max_send_sge),
///             receives: Some(client.recv_commands(qp.qp_handle, qp.max_recv_wr, qp.max_recv_sge)),
///         })
///     }
///
///     // The other three methods give `Unsupported`.
/// #   unsafe fn resize_cq(&self, _: &Client, _: &ResizeCq, _: &mut Completions) -> Result<u32> { lacking() }
/// #   unsafe fn create_srq(&self, _: &Client, _: Handle, _: &CreateSrq) -> Result<NewSrq> { lacking() }
/// #   unsafe fn resize_srq(&self, _: &Client, _: &ModifySrq, _: u32, _: &mut Box<dyn PostRecv>) -> Result<u32> { lacking() }
/// }
/// # fn lacking<T>() -> Result<T> { Err(Error::new(ErrorKind::Unsupported, "the driver lacks it")) }
///
/// let fabric = ib_soft::Fabric::private()?.posing_as(AbiVersion::V6, 1);
/// // SAFETY: the channel is fresh, and this is its driver.
/// let open = move || unsafe { uverbs::open(fabric.channel()?, &[], |_, ()| Ok(Commands)) };
/// let pd = ib_verbs::Device::new("mine0", "commands", open).open()?.create_pd()?;
///
/// let mut link = pd.create_connection(&ib_verbs::QpOptions::rc())?;
/// link.connect(&link.address()?)?; // to itself
/// link.recv.post(pd.buffer(64)?)?;
/// link.send.post(pd.register(b"hello".to_vec())?)?;
/// assert_eq!(&link.recv.wait(std::time::Duration::from_secs(30))?.finish()?[..], b"hello");
/// # Ok::<(), ib_provider::Error>(())
/// ```
///
/// # Safety
///
/// The ends that it returns must keep the promises of [`Provider`](crate::Provider). In return it
/// is called as a provider would be.
#[allow(clippy::missing_safety_doc, reason = "the trait's contract covers every method")]
pub unsafe trait Driver: Send + Sync + 'static {
    /// Makes a protection domain.
    ///
    /// # Errors
    ///
    /// As [`Client::call`].
    fn alloc_pd(&self, client: &Client, alloc: &AllocPd) -> Result<Handle> {
        // SAFETY: the command holds no address.
        Ok(Handle(unsafe { client.call(alloc) }?.pd_handle.into()))
    }

    /// Makes an address handle in `pd`.
    ///
    /// # Errors
    ///
    /// As [`Client::call`].
    unsafe fn create_ah(&self, client: &Client, _pd: Handle, create: &CreateAh) -> Result<Handle> {
        // SAFETY: the command holds no address.
        Ok(Handle(unsafe { client.call(create) }?.ah_handle.into()))
    }

    /// Makes a CQ.
    ///
    /// # Errors
    ///
    /// As [`Client::call`] and [`Client::map`]. It must leave
    /// [no object behind](Client::map_or_destroy).
    unsafe fn create_cq(&self, client: &Client, create: &CreateCq) -> Result<NewCq>;

    /// As [`Provider::resize_cq`](crate::Provider::resize_cq).
    ///
    /// # Errors
    ///
    /// As [`Client::call`], which leaves `end` as it is, and as [`replace_end`](crate::replace_end)
    /// if the new ring cannot be mapped.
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
    ///
    /// # Errors
    ///
    /// As [`Client::call`] and [`Client::map`]. It must leave
    /// [no object behind](Client::map_or_destroy).
    unsafe fn create_qp(&self, client: &Client, spec: &QpSpec, create: &CreateQp) -> Result<NewQp>;

    /// Changes a queue pair.
    ///
    /// # Errors
    ///
    /// As [`Client::call`].
    unsafe fn modify_qp(&self, client: &Client, modify: &ModifyQp) -> Result<()> {
        // SAFETY: the command holds no address.
        unsafe { client.call(modify) }
    }

    /// Makes an SRQ in `pd`.
    ///
    /// # Errors
    ///
    /// As [`Client::call`] and [`Client::map`]. It must leave
    /// [no object behind](Client::map_or_destroy).
    unsafe fn create_srq(&self, client: &Client, pd: Handle, create: &CreateSrq) -> Result<NewSrq>;

    /// As [`Provider::resize_srq`](crate::Provider::resize_srq).
    ///
    /// # Errors
    ///
    /// As [`Client::call`], which leaves `end` as it is, and as [`replace_end`](crate::replace_end)
    /// if the new ring cannot be mapped.
    unsafe fn resize_srq(
        &self,
        client: &Client,
        resize: &ModifySrq,
        max_sge: u32,
        end: &mut Box<dyn PostRecv>,
    ) -> Result<u32>;

    /// Sets an SRQ's limit.
    ///
    /// # Errors
    ///
    /// As [`Client::call`].
    unsafe fn arm_srq(&self, client: &Client, arm: &ModifySrq) -> Result<()> {
        // SAFETY: the command holds no address.
        unsafe { client.call(arm) }
    }

    /// Destroys an object.
    ///
    /// # Errors
    ///
    /// As [`Client::destroy`].
    unsafe fn destroy(&self, client: &Client, kind: ObjectKind, handle: Handle) -> Result<()> {
        // SAFETY: the handle is the caller's to destroy.
        unsafe { client.destroy(kind, handle.0 as u32) }
    }
}
