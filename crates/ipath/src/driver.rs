//! The verbs that make and resize rings, for both of the provider's ABIs.

use std::sync::Arc;

use ib_verbs::abi::{CreateCq, CreateQp, CreateQpResp, CreateSrq, DriverId, ModifySrq, ResizeCq};
use ib_verbs::provider::{
    Completions, Handle, NewCq, NewQp, NewSrq, ObjectKind, Provider, Receives,
};
use ib_verbs::ring::{Consumer, Producer};
use ib_verbs::uverbs::{self, Channel, Client, Driver};
use ib_verbs::{Capacity, Error, ErrorKind, Result};

use crate::{cq, ring_in, rq};

/// The provider's name.
pub const NAME: &str = "ipath";

/// Whether this provider drives devices with the given driver id.
pub fn drives(id: DriverId) -> bool {
    matches!(id, DriverId::QIB | DriverId::HFI1)
}

/// Starts a context on a fresh `channel`. Provider ABI 2 has rings; with ABI 1, polls and receives
/// are commands too.
///
/// # Safety
///
/// The channel's device must be one that this provider [`drives`], and nothing else may destroy or
/// use the objects that the provider makes on it.
pub unsafe fn open(channel: Arc<dyn Channel>) -> Result<Box<dyn Provider>> {
    // SAFETY: the driver matches the version, and the caller answers for the rest.
    unsafe {
        match channel.driver_version() {
            1 => uverbs::open(channel, Commands),
            2 => uverbs::open(channel, Rings),
            other => Err(Error::with_numbers(
                ErrorKind::Unsupported,
                "the driver's ABI is version {}, but the ipath provider knows 1 and 2",
                [other.into(), 0],
            )),
        }
    }
}

/// Provider ABI 2. Each response ends in the offset at which to map a ring, but not its size.
struct Rings;

fn map_completions(client: &Client, offset: u64, entries: u32) -> Result<Completions> {
    let ring = ring_in(cq::geometry(entries), |len| client.map(offset, len))?;
    // SAFETY: an offset maps once, so this is the only consumer; the device is the producer.
    Ok(Completions::Ring(unsafe { Consumer::new(ring) }?))
}

fn map_receives(client: &Client, offset: u64, depth: u32, max_sge: u32) -> Result<Receives> {
    let max_sge = max_sge.try_into().map_err(|_| {
        let text = "the device granted {} scatter entries, but a ring's slot counts to {}";
        Error::with_numbers(ErrorKind::Protocol, text, [max_sge.into(), u8::MAX.into()])
    })?;
    let ring = ring_in(rq::geometry(depth, max_sge), |len| client.map(offset, len))?;
    // SAFETY: an offset maps once, so this is the only producer. It goes to the raw layer, whose
    // callers answer for the memory that they post.
    Ok(Receives::Ring(unsafe { Producer::new(ring) }?))
}

fn new_qp(client: &Client, qp: CreateQpResp, receives: Receives) -> NewQp {
    NewQp {
        handle: Handle(qp.qp_handle.into()),
        number: qp.qpn,
        // Sends are commands, which have no room for inline bytes, whatever the kernel echoes.
        capacity: Capacity { max_inline: 0, ..qp.into() },
        sends: client.send_commands(qp.qp_handle, qp.max_send_wr, qp.max_send_sge),
        receives,
    }
}

// SAFETY: each end is the ring or the command of the object that it is returned with.
unsafe impl Driver for Rings {
    unsafe fn create_cq(&self, client: &Client, create: &CreateCq) -> Result<NewCq> {
        // SAFETY: the command holds no address, and the new handle is ours to destroy.
        unsafe {
            let (cq, offset) = client.call_with(create, &[])?;
            let map = |client: &Client| map_completions(client, offset, cq.cqe);
            let end = client.map_or_destroy(ObjectKind::Cq, cq.cq_handle, map)?;
            Ok(NewCq { handle: Handle(cq.cq_handle.into()), entries: cq.cqe, end })
        }
    }

    unsafe fn resize_cq(
        &self,
        client: &Client,
        resize: &ResizeCq,
        end: &mut Completions,
    ) -> Result<u32> {
        // SAFETY: the command holds no address.
        let (cq, offset) = unsafe { client.call_with(resize, &[]) }?;
        // The device has left the old ring, whether or not the new one can be mapped.
        let mapped = map_completions(client, offset, cq.cqe);
        let outcome = mapped.as_ref().map(|_| cq.cqe).map_err(Error::clone);
        *end = mapped.unwrap_or_else(Completions::broken);
        outcome
    }

    unsafe fn create_qp(&self, client: &Client, create: &CreateQp) -> Result<NewQp> {
        // SAFETY: the command holds no address, and the new handle is ours to destroy.
        unsafe {
            let (qp, offset) = client.call_with(create, &[])?;
            let map = |client: &Client| match create.is_srq {
                0 => map_receives(client, offset, qp.max_recv_wr, qp.max_recv_sge),
                _ => Ok(Receives::shared()),
            };
            Ok(new_qp(client, qp, client.map_or_destroy(ObjectKind::Qp, qp.qp_handle, map)?))
        }
    }

    unsafe fn create_srq(&self, client: &Client, create: &CreateSrq) -> Result<NewSrq> {
        // SAFETY: the command holds no address, and the new handle is ours to destroy.
        unsafe {
            let (srq, offset) = client.call_with(create, &[])?;
            let (depth, max_sge) = (srq.max_wr, srq.max_sge);
            let map = |client: &Client| map_receives(client, offset, depth, max_sge);
            let end = client.map_or_destroy(ObjectKind::Srq, srq.srq_handle, map)?;
            Ok(NewSrq { handle: Handle(srq.srq_handle.into()), depth, max_sge, end })
        }
    }

    unsafe fn resize_srq(
        &self,
        client: &Client,
        resize: &ModifySrq,
        max_sge: u32,
        end: &mut Receives,
    ) -> Result<u32> {
        // This command has no response, so it carries the address at which to store the offset.
        let mut offset = 0u64;
        let address = (&raw mut offset).expose_provenance() as u64;
        // SAFETY: `offset` outlives the call.
        let ((), ()) = unsafe { client.call_with(resize, &address.to_ne_bytes()) }?;
        let mapped = map_receives(client, offset, resize.max_wr, max_sge);
        let outcome = mapped.as_ref().map(|_| resize.max_wr).map_err(Error::clone);
        *end = mapped.unwrap_or_else(Receives::broken);
        outcome
    }
}

/// Provider ABI 1, which has no rings.
struct Commands;

// SAFETY: each end sends commands for the object that it is returned with.
unsafe impl Driver for Commands {
    unsafe fn create_cq(&self, client: &Client, create: &CreateCq) -> Result<NewCq> {
        // SAFETY: the command holds no address.
        let cq = unsafe { client.call(create) }?;
        let end = client.poll_commands(cq.cq_handle);
        Ok(NewCq { handle: Handle(cq.cq_handle.into()), entries: cq.cqe, end })
    }

    unsafe fn resize_cq(
        &self,
        client: &Client,
        resize: &ResizeCq,
        _: &mut Completions,
    ) -> Result<u32> {
        // SAFETY: the command holds no address.
        Ok(unsafe { client.call(resize) }?.cqe)
    }

    unsafe fn create_qp(&self, client: &Client, create: &CreateQp) -> Result<NewQp> {
        // SAFETY: the command holds no address.
        let qp = unsafe { client.call(create) }?;
        let receives = match create.is_srq {
            0 => client.recv_commands(qp.qp_handle, qp.max_recv_wr, qp.max_recv_sge),
            _ => Receives::shared(),
        };
        Ok(new_qp(client, qp, receives))
    }

    unsafe fn create_srq(&self, client: &Client, create: &CreateSrq) -> Result<NewSrq> {
        // SAFETY: the command holds no address.
        let srq = unsafe { client.call(create) }?;
        let (depth, max_sge) = (srq.max_wr, srq.max_sge);
        let end = client.srq_commands(srq.srq_handle, depth, max_sge);
        Ok(NewSrq { handle: Handle(srq.srq_handle.into()), depth, max_sge, end })
    }

    unsafe fn resize_srq(
        &self,
        client: &Client,
        resize: &ModifySrq,
        max_sge: u32,
        end: &mut Receives,
    ) -> Result<u32> {
        // SAFETY: the command holds no address.
        unsafe { client.call(resize) }?;
        *end = client.srq_commands(resize.srq_handle, resize.max_wr, max_sge);
        Ok(resize.max_wr)
    }
}
