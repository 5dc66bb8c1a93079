//! The verbs that a provider carries out.

use std::any::Any;
use std::fmt;
use std::os::fd::BorrowedFd;

use ib_sys::Mapping;
use ib_types::{Gid, Lid, PKey};

use crate::specs::{CqSpec, MrSpec, NewCq, NewMr, NewQp, NewSrq, QpSpec, SrqSpec};
use crate::{Completions, Error, Events, GidEntry, Handle, ObjectId, ObjectKind, Path, PostRecv};
use crate::{Quirks, Result, SrqStatus};
use ib_uverbs::abi::{
    AsyncEventDesc, ModifyQp, MwType, QueryDeviceResp, QueryPortResp, QueryQpResp,
};

/// An open device.
///
/// [`Driver`](crate::uverbs::Driver) has an example. A method may give a
/// [bare errno](Error::from_errno): `ib-verbs` then looks for the cause, and names it.
///
/// # Safety
///
/// An implementation promises that:
///
/// - the device touches a request's memory only between its post and its end, and only as the
///   request says;
/// - a request ends by its own completion, which comes at most once, carries its id and goes to its
///   queue's CQ. The completions of one send queue may come in any order;
/// - an unsignalled request that is neither a read nor an atomic has also ended, and succeeded, once
///   a later request of its queue completes. If it fails, its own completion comes before those;
/// - a peer reaches registered memory only as its access flags allow, or through a window if they
///   include `MW_BIND`;
/// - once [`destroy`](Self::destroy) succeeds, the device makes no more use of the object, of a
///   region's memory, or of the memory that a queue's requests name;
/// - the device departs from these terms only as the [`quirks`](Self::quirks) that it reports say;
/// - no method unwinds after it has passed a request to the device.
///
/// In return, every `unsafe` method is given only live handles of the right kind from this
/// provider, an object is destroyed only after its dependants and its queue ends are gone, and
/// nothing is called in a forked child.
#[allow(clippy::missing_safety_doc, reason = "the trait's contract covers every method")]
#[doc(alias = "ibv_context_ops")]
pub unsafe trait Provider: Any + Send + Sync {
    /// The device's limits and capabilities.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands).
    #[doc(alias = "ibv_query_device")]
    fn query_device(&self) -> Result<QueryDeviceResp>;

    /// A port's state and addresses.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands), with `EINVAL` if there is no such port.
    #[doc(alias = "ibv_query_port")]
    fn query_port(&self, port: u8) -> Result<QueryPortResp>;

    /// The entries in use in a port's GID table.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) or [`InvalidInput`](crate::ErrorKind::InvalidInput)
    /// if there is no such port.
    #[doc(alias = "ibv_query_gid_table")]
    fn gids(&self, port: u8) -> Result<Vec<GidEntry>>;

    /// A port's P_Key table.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) or [`InvalidInput`](crate::ErrorKind::InvalidInput)
    /// if there is no such port.
    #[doc(alias = "ibv_query_pkey")]
    fn pkeys(&self, port: u8) -> Result<Vec<PKey>>;

    /// How many completion vectors there are.
    fn completion_vectors(&self) -> u32;

    /// The faults of the device's driver that the objects must make up for.
    fn quirks(&self) -> Quirks {
        Quirks::default()
    }

    /// The device's asynchronous events. Their `element` is an [`ObjectId`] or a port number.
    fn events(&self) -> &dyn Events<AsyncEventDesc>;

    /// Zeroed memory that nothing else uses, of the sort that this device moves best.
    ///
    /// # Errors
    ///
    /// [`Exhausted`](crate::ErrorKind::Exhausted) if there is no memory. The default gives
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a `len` of 0.
    fn allocate(&self, len: usize) -> Result<Mapping> {
        Ok(Mapping::anonymous(len)?)
    }

    /// Makes a protection domain.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands).
    #[doc(alias = "ibv_alloc_pd")]
    fn alloc_pd(&self) -> Result<Handle>;

    /// Registers memory, which the caller keeps valid until the region is destroyed.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands), with `ENOMEM` or `EPERM` at the limit on locked
    /// memory, and `EFAULT` for memory that cannot be pinned.
    #[doc(alias = "ibv_reg_mr")]
    unsafe fn register(&self, spec: &MrSpec) -> Result<NewMr>;

    /// Registers part of a dma-buf. The `address` is an offset into it.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) by default. Otherwise as
    /// [any command](crate::Error#commands).
    #[doc(alias = "ibv_reg_dmabuf_mr")]
    unsafe fn register_dmabuf(&self, _dmabuf: BorrowedFd<'_>, _spec: &MrSpec) -> Result<NewMr> {
        Err(Error::from_errno(libc::EOPNOTSUPP))
    }

    /// Makes a memory window, and returns its first key too. A provider that makes one must take
    /// the operations on windows in its send queues.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) by default, and for a type that the device
    /// lacks. Otherwise as [any command](crate::Error#commands).
    #[doc(alias = "ibv_alloc_mw")]
    unsafe fn create_window(&self, _pd: Handle, _kind: MwType) -> Result<(Handle, u32)> {
        Err(Error::from_errno(libc::EOPNOTSUPP))
    }

    /// Makes an address handle.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands), for a port or a source GID that does not exist too.
    #[doc(alias = "ibv_create_ah")]
    unsafe fn create_ah(&self, pd: Handle, path: &Path) -> Result<Handle>;

    /// Makes a completion channel, whose events are the ids of CQs. Dropping it destroys it.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::ErrorKind::Busy) if a context can have only one and that is taken, and as
    /// [any command](crate::Error#commands).
    #[doc(alias = "ibv_create_comp_channel")]
    fn create_channel(&self) -> Result<(Handle, Box<dyn Events<ObjectId>>)>;

    /// Makes a completion queue.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands), with `EINVAL` for a size beyond the device's. No
    /// object may be left behind.
    #[doc(alias = "ibv_create_cq")]
    unsafe fn create_cq(&self, spec: &CqSpec) -> Result<NewCq>;

    /// Resizes a CQ and returns the size granted. If the ring has moved, it must
    /// [replace](crate::replace_end) `end`.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands), and [`Unsupported`](crate::ErrorKind::Unsupported)
    /// if the device cannot resize.
    #[doc(alias = "ibv_resize_cq")]
    unsafe fn resize_cq(&self, cq: Handle, entries: u32, end: &mut Completions) -> Result<u32>;

    /// Makes a queue pair, in the RESET state.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands), with `EINVAL` for a size beyond the device's. No
    /// object may be left behind.
    #[doc(alias = "ibv_create_qp")]
    unsafe fn create_qp(&self, spec: &QpSpec) -> Result<NewQp>;

    /// Changes a queue pair. The record's `qp_handle` is not set.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands), with `EINVAL` for a move or a mask that the state
    /// table forbids.
    #[doc(alias = "ibv_modify_qp")]
    unsafe fn modify_qp(&self, qp: Handle, change: &ModifyQp) -> Result<()>;

    /// Reads all of a queue pair's attributes.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands).
    #[doc(alias = "ibv_query_qp")]
    unsafe fn query_qp(&self, qp: Handle) -> Result<QueryQpResp>;

    /// Adds a UD queue pair to a multicast group.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands), with `EINVAL` for another transport or a GID that
    /// is no group's.
    #[doc(alias = "ibv_attach_mcast")]
    unsafe fn attach_multicast(&self, qp: Handle, gid: Gid, lid: Lid) -> Result<()>;

    /// Takes a UD queue pair out of a multicast group.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands), with `EINVAL` for a group that it is not in.
    #[doc(alias = "ibv_detach_mcast")]
    unsafe fn detach_multicast(&self, qp: Handle, gid: Gid, lid: Lid) -> Result<()>;

    /// Makes a shared receive queue.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands), with `EINVAL` for a size beyond the device's. No
    /// object may be left behind.
    #[doc(alias = "ibv_create_srq")]
    unsafe fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq>;

    /// Resizes an SRQ to `depth` and returns the depth granted, replacing `end` as
    /// [`resize_cq`](Self::resize_cq) does. `max_sge` is what the SRQ was granted.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands), and [`Unsupported`](crate::ErrorKind::Unsupported)
    /// if the device cannot resize.
    #[doc(alias = "ibv_modify_srq")]
    unsafe fn resize_srq(
        &self,
        srq: Handle,
        depth: u32,
        max_sge: u32,
        end: &mut Box<dyn PostRecv>,
    ) -> Result<u32>;

    /// Asks for one event when fewer than `limit` receives are left in an SRQ.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands), with `EINVAL` for a limit beyond the depth.
    #[doc(alias = "ibv_modify_srq")]
    unsafe fn arm_srq(&self, srq: Handle, limit: u32) -> Result<()>;

    /// Reads an SRQ's size and limit.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands).
    #[doc(alias = "ibv_query_srq")]
    unsafe fn query_srq(&self, srq: Handle) -> Result<SrqStatus>;

    /// Destroys an object.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::ErrorKind::Busy) while other objects use it,
    /// [`TimedOut`](crate::ErrorKind::TimedOut) if the device may yet finish with it, and as
    /// [any command](crate::Error#commands). The object is then still live, and the call may be
    /// repeated.
    #[doc(
        alias = "ibv_dealloc_pd",
        alias = "ibv_dereg_mr",
        alias = "ibv_dealloc_mw",
        alias = "ibv_destroy_ah",
        alias = "ibv_destroy_cq",
        alias = "ibv_destroy_qp",
        alias = "ibv_destroy_srq"
    )]
    unsafe fn destroy(&self, kind: ObjectKind, handle: Handle) -> Result<()>;
}

impl fmt::Debug for dyn Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Provider")
    }
}
