//! The verbs that make and resize rings, for both of the provider's ABIs.

use std::sync::Arc;

use ib_provider::uverbs::{self, Channel, Client, Driver};
use ib_provider::{Capacity, Completions, Error, ErrorKind, Handle, NewCq, NewQp, NewSrq};
use ib_provider::{
    ObjectKind, PostRecv, Provider, QpSpec, RecvRequest, Refusal, Result, replace_end,
};
use ib_uverbs::abi::Sge;
use ib_uverbs::abi::{CreateCq, CreateQp, CreateSrq, DriverId, ModifySrq, ResizeCq};
use ib_uverbs::codec::Command;

use crate::layout::ring_in;
use crate::{cq, rq};

/// The provider's name.
pub const NAME: &str = "ipath";

/// Whether this provider drives devices with the given driver id.
pub fn drives(id: DriverId) -> bool {
    matches!(id, DriverId::QIB | DriverId::HFI1)
}

/// Starts a context on a fresh `channel`. Provider ABI 2 has rings; with ABI 1, polls and receives
/// are commands too.
///
/// # Errors
///
/// [`Unsupported`](ErrorKind::Unsupported) for another ABI than those two, and otherwise as
/// [`uverbs::open`].
///
/// # Safety
///
/// The channel's device must be one that this provider [`drives`], and nothing else may destroy or
/// use the objects that the provider makes on it.
pub unsafe fn open(channel: Arc<dyn Channel>) -> Result<Box<dyn Provider>> {
    let has_rings = match channel.driver_version() {
        version @ (1 | 2) => version == 2,
        other => {
            let text = "the driver's ABI is version {}, but the ipath provider knows 1 and 2";
            return Err(Error::with_numbers(ErrorKind::Unsupported, text, [other.into(), 0]));
        }
    };
    // SAFETY: the driver matches the version, and the caller answers for the rest.
    unsafe { uverbs::open(channel, &[], |_, ()| Ok(Ipath { has_rings })) }
}

struct Ipath {
    has_rings: bool,
}

impl Ipath {
    /// Sends a command that makes a queue. With rings, its response ends in the offset at which to
    /// map one, but not in its size.
    ///
    /// # Safety
    ///
    /// The command must hold no address.
    unsafe fn call<C: Command>(
        &self,
        client: &Client,
        command: &C,
    ) -> Result<(C::Response, Option<u64>)> {
        // SAFETY: the contract is the same.
        unsafe {
            match self.has_rings {
                true => client.call_with(command, &[]).map(|(it, offset)| (it, Some(offset))),
                false => client.call(command).map(|it| (it, None)),
            }
        }
    }
}

fn map_completions(client: &Client, offset: u64, entries: u32) -> Result<Completions> {
    let ring = ring_in(cq::geometry(entries), |len| client.map(offset, len))?;
    // SAFETY: an offset maps once, so this is the only reader; the device is the writer.
    Ok(unsafe { cq::Reader::new(ring) }?.into())
}

fn map_receives(
    client: &Client,
    offset: u64,
    depth: u32,
    max_sge: u32,
) -> Result<Box<dyn PostRecv>> {
    let max_sge = max_sge.try_into().map_err(|_| {
        let text = "the device granted {} scatter entries, but a ring's slot counts to {}";
        Error::with_numbers(ErrorKind::Protocol, text, [max_sge.into(), u8::MAX.into()])
    })?;
    let ring = ring_in(rq::geometry(depth, max_sge), |len| client.map(offset, len))?;
    // SAFETY: an offset maps once, so this is the only writer. Those who post through `PostRecv`
    // answer for the memory.
    Ok(Box::new(unsafe { rq::Writer::new(ring) }?))
}

// SAFETY: only the requests before a refused one are published.
unsafe impl PostRecv for rq::Writer {
    unsafe fn post(&mut self, requests: &[RecvRequest<'_>]) -> Result<(), Refusal> {
        let (accepted, outcome) = self.post_until_refused(requests);
        outcome.map_err(|error| Refusal { accepted, error: error.into() })
    }

    fn reset(&mut self) -> Result<()> {
        Ok(self.reload()?)
    }
}

// SAFETY: likewise.
unsafe impl ib_provider::WriteReceives for rq::Writer {
    #[inline(always)]
    unsafe fn post_list(&mut self, id: u64, sges: impl Iterator<Item = Option<Sge>>) -> bool {
        self.try_post_list(id, sges)
    }

    #[inline(always)]
    unsafe fn post_each(
        &mut self,
        len: usize,
        describe: impl FnMut(usize) -> Option<(u64, Sge)>,
    ) -> Result<usize, Refusal> {
        Ok(Self::post_each(self, len, describe))
    }
}

// SAFETY: each end is the ring or the command of the object that it is returned with.
unsafe impl Driver for Ipath {
    unsafe fn create_cq(&self, client: &Client, create: &CreateCq) -> Result<NewCq> {
        // SAFETY: the command holds no address, and the new handle is ours to destroy.
        unsafe {
            let (cq, offset) = self.call(client, create)?;
            let (handle, entries) = (cq.cq_handle, cq.cqe);
            let end = client.map_or_destroy(ObjectKind::Cq, handle, |client| match offset {
                Some(offset) => map_completions(client, offset, entries),
                None => Ok(client.poll_commands(handle)),
            })?;
            let arm = client.arm_command(handle);
            Ok(NewCq { handle: Handle(handle.into()), entries, end, arm })
        }
    }

    unsafe fn resize_cq(
        &self,
        client: &Client,
        resize: &ResizeCq,
        end: &mut Completions,
    ) -> Result<u32> {
        // SAFETY: the command holds no address.
        let (cq, offset) = unsafe { self.call(client, resize) }?;
        let Some(offset) = offset else { return Ok(cq.cqe) };
        replace_end(end, map_completions(client, offset, cq.cqe).map(|end| (end, cq.cqe)))
    }

    unsafe fn create_qp(&self, client: &Client, _: &QpSpec, create: &CreateQp) -> Result<NewQp> {
        // SAFETY: the command holds no address, and the new handle is ours to destroy.
        unsafe {
            let (qp, offset) = self.call(client, create)?;
            let (handle, depth, max_sge) = (qp.qp_handle, qp.max_recv_wr, qp.max_recv_sge);
            let receives =
                client.map_or_destroy(ObjectKind::Qp, handle, |client| match offset {
                    _ if create.is_srq != 0 => Ok(None),
                    Some(offset) => map_receives(client, offset, depth, max_sge).map(Some),
                    None => Ok(Some(client.recv_commands(handle, depth, max_sge))),
                })?;
            // The kernel's send command has no inline data, whatever size it echoes.
            let max_inline = if client.channel().takes_inline() { qp.max_inline_data } else { 0 };
            Ok(NewQp {
                handle: Handle(handle.into()),
                number: qp.qpn,
                capacity: Capacity { max_inline, ..qp.into() },
                sends: client.send_commands(handle, qp.max_send_wr, qp.max_send_sge),
                receives,
            })
        }
    }

    unsafe fn create_srq(&self, client: &Client, _: Handle, create: &CreateSrq) -> Result<NewSrq> {
        // SAFETY: the command holds no address, and the new handle is ours to destroy.
        unsafe {
            let (srq, offset) = self.call(client, create)?;
            let (handle, depth, max_sge) = (srq.srq_handle, srq.max_wr, srq.max_sge);
            let end = client.map_or_destroy(ObjectKind::Srq, handle, |client| match offset {
                Some(offset) => map_receives(client, offset, depth, max_sge),
                None => Ok(client.srq_commands(handle, depth, max_sge)),
            })?;
            Ok(NewSrq { handle: Handle(handle.into()), depth, max_sge, end })
        }
    }

    unsafe fn resize_srq(
        &self,
        client: &Client,
        resize: &ModifySrq,
        max_sge: u32,
        end: &mut Box<dyn PostRecv>,
    ) -> Result<u32> {
        // This command has no response, so it carries the address at which to store the offset.
        let (mut offset, depth) = (0u64, resize.max_wr);
        let address = ((&raw mut offset).expose_provenance() as u64).to_ne_bytes();
        let data: &[u8] = if self.has_rings { &address } else { &[] };
        // SAFETY: `offset` outlives the call.
        let ((), ()) = unsafe { client.call_with(resize, data) }?;
        let new = match self.has_rings {
            true => map_receives(client, offset, depth, max_sge),
            false => Ok(client.srq_commands(resize.srq_handle, depth, max_sge)),
        };
        replace_end(end, new.map(|end| (end, depth)))
    }
}
