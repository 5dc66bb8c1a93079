//! The verbs that make and resize rings.

use std::sync::Arc;

use ib_provider::ring::Consumer;
use ib_provider::uverbs::{self, Channel, Client, Driver};
use ib_provider::{
    Completions, Handle, NewCq, NewQp, NewSrq, ObjectKind, PostRecv, Provider, QpSpec, replace_end,
};
use ib_provider::{Error, ErrorKind, Result};
use ib_uverbs::abi::{CreateAh, CreateCq, CreateQp, CreateSrq, DriverId, ModifySrq, ResizeCq, Wc};
use zerocopy::IntoBytes;

use crate::abi::{self, MmInfo};
use crate::send::SendRing;
use crate::{recv, ring};

/// The provider's name.
pub const NAME: &str = "rxe";

/// Whether this provider drives devices with the given driver id.
#[doc(alias = "RDMA_DRIVER_RXE")]
pub fn drives(id: DriverId) -> bool {
    id == DriverId::RXE
}

/// Starts a context on a fresh `channel`.
///
/// # Errors
///
/// [`Unsupported`](ErrorKind::Unsupported) unless the driver's ABI is version 2, and as
/// [`uverbs::open`].
///
/// # Safety
///
/// The channel's device must be one that this provider [`drives`], and nothing else may destroy or
/// use the objects that the provider makes on it.
pub unsafe fn open(channel: Arc<dyn Channel>) -> Result<Box<dyn Provider>> {
    match channel.driver_version() {
        // SAFETY: the version is the one declared here, and the caller answers for the rest.
        2 => unsafe { uverbs::open(channel, &[], |_, ()| Ok(Rxe)) },
        other => Err(Error::with_numbers(
            ErrorKind::Unsupported,
            "the driver's ABI is version {}, but the rxe provider knows {}",
            [other.into(), 2],
        )),
    }
}

struct Rxe;

/// Returns the ring's end and how many completions it holds.
fn map_completions(client: &Client, info: MmInfo) -> Result<(Completions, u32)> {
    let ring = ring::map(client, info, size_of::<Wc>())?;
    let entries = ring.capacity();
    // SAFETY: an offset maps once, so this is the only consumer; the kernel is the producer.
    Ok((Completions::ring(unsafe { Consumer::new(ring) }?), entries))
}

// SAFETY: each end is the ring of the object that it is returned with.
unsafe impl Driver for Rxe {
    unsafe fn create_cq(&self, client: &Client, create: &CreateCq) -> Result<NewCq> {
        // SAFETY: the command holds no address, and the new handle is ours to destroy.
        unsafe {
            let (cq, abi::CreateCqResp { mi }) = client.call_with(create, &[])?;
            let map = |client: &Client| map_completions(client, mi);
            let (end, entries) = client.map_or_destroy(ObjectKind::Cq, cq.cq_handle, map)?;
            let handle = Handle(cq.cq_handle.into());
            Ok(NewCq { handle, entries, end, arm: client.arm_command(cq.cq_handle) })
        }
    }

    unsafe fn resize_cq(
        &self,
        client: &Client,
        resize: &ResizeCq,
        end: &mut Completions,
    ) -> Result<u32> {
        // SAFETY: the command holds no address.
        let (_, abi::ResizeCqResp { mi }) = unsafe { client.call_with(resize, &[]) }?;
        replace_end(end, map_completions(client, mi))
    }

    unsafe fn create_qp(&self, client: &Client, _: &QpSpec, create: &CreateQp) -> Result<NewQp> {
        // SAFETY: the command holds no address.
        let (qp, abi::CreateQpResp { rq_mi, sq_mi }) = unsafe { client.call_with(create, &[]) }?;
        let map = |client: &Client| {
            Ok(NewQp {
                handle: Handle(qp.qp_handle.into()),
                number: qp.qpn,
                capacity: qp.into(),
                sends: Box::new(SendRing::map(client, sq_mi, qp.qp_handle)?),
                receives: match create.is_srq {
                    0 => Some(recv::map(client, rq_mi, qp.max_recv_sge)?.0),
                    _ => None,
                },
            })
        };
        // SAFETY: the new handle is ours to destroy.
        unsafe { client.map_or_destroy(ObjectKind::Qp, qp.qp_handle, map) }
    }

    unsafe fn create_srq(&self, client: &Client, _: Handle, create: &CreateSrq) -> Result<NewSrq> {
        // SAFETY: the command holds no address, and the new handle is ours to destroy.
        unsafe {
            let (srq, abi::CreateSrqResp { mi, .. }) = client.call_with(create, &[])?;
            let (handle, max_sge) = (Handle(srq.srq_handle.into()), srq.max_sge);
            let map = |client: &Client| recv::map(client, mi, max_sge);
            let (end, depth) = client.map_or_destroy(ObjectKind::Srq, srq.srq_handle, map)?;
            Ok(NewSrq { handle, depth, max_sge, end })
        }
    }

    unsafe fn resize_srq(
        &self,
        client: &Client,
        resize: &ModifySrq,
        max_sge: u32,
        end: &mut Box<dyn PostRecv>,
    ) -> Result<u32> {
        let mut info = MmInfo::default();
        let driver =
            abi::ModifySrqCmd { mmap_info_addr: (&raw mut info).expose_provenance() as u64 };
        // SAFETY: `info` outlives the call.
        let ((), ()) = unsafe { client.call_with(resize, driver.as_bytes()) }?;
        replace_end(end, recv::map(client, info, max_sge))
    }

    unsafe fn arm_srq(&self, client: &Client, arm: &ModifySrq) -> Result<()> {
        // The kernel wants its data with every change, and follows the address only in a resize.
        let driver = abi::ModifySrqCmd { mmap_info_addr: 0 };
        // SAFETY: the command holds no address that is followed.
        unsafe { client.call_with(arm, driver.as_bytes()) }.map(|((), ())| ())
    }

    unsafe fn create_ah(&self, client: &Client, _: Handle, create: &CreateAh) -> Result<Handle> {
        // SAFETY: the command holds no address, and the new handle is ours to destroy.
        unsafe {
            let (ah, abi::CreateAhResp { ah_num, .. }) = client.call_with(create, &[])?;
            client.map_or_destroy(ObjectKind::Ah, ah.ah_handle, |_| match ah_num {
                0 => Err(Error::new(
                    ErrorKind::Unsupported,
                    "this kernel's rxe does not number its address handles; use the rdmacore \
                     provider",
                )),
                _ => Ok(Handle(u64::from(ah_num) << 32 | u64::from(ah.ah_handle))),
            })
        }
    }
}
