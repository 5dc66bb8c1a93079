//! Posting sends.
//!
//! The kernel carries out whatever it finds in the ring, whether or not it took the doorbell that
//! announced it. So every check comes before a slot is claimed, and what is published is accepted.

use std::ptr;

use ib_provider::PostSend;
use ib_provider::ring::Producer;
use ib_provider::uverbs::Client;
use ib_provider::{Error, ErrorKind, Result};
use ib_provider::{Operation, Refusal, SendRequest};
use ib_uverbs::abi::{self as verbs, SendFlags, Sge};
use ib_uverbs::codec::Encoder;
use zerocopy::{Immutable, IntoBytes};

use crate::abi::{AtomicWr, DmaInfo, MmInfo, MwWr, RdmaWr, SendWqe, UdWr};
use crate::ring;

/// The longest message that InfiniBand carries.
const MAX_MESSAGE: u64 = 1 << 31;

pub(crate) struct SendRing {
    ring: Producer,
    client: Client,
    qp: u32,
    /// Why a doorbell failed. The ring takes nothing more after that.
    poison: Option<Error>,
}

impl SendRing {
    pub(crate) fn map(client: &Client, info: MmInfo, qp: u32) -> Result<Self> {
        let ring = ring::map(client, info, size_of::<SendWqe>())?;
        Ok(Self {
            // SAFETY: an offset maps once, so this is the only producer. Those who post answer for
            // the memory.
            ring: unsafe { Producer::new(ring) }?,
            client: client.clone(),
            qp,
            poison: None,
        })
    }

    /// A post of no requests makes the kernel look at the ring.
    fn ring_doorbell(&self) -> Result<()> {
        let mut command = [0; Encoder::post_len::<verbs::SendWr>(0, 0)];
        let mut response = verbs::PostSendResp::default();
        let address = (&raw mut response).expose_provenance() as u64;
        let channel = self.client.channel();
        let encoder = Encoder::new(channel.version());
        let command = encoder.post_send(&mut command, self.qp, &[], &[], address)?;
        // SAFETY: the response outlives the call, and is the command's only address.
        unsafe { channel.command(command) }
    }
}

// SAFETY: a request is refused before it claims a slot, and every claimed slot is reported
// accepted.
unsafe impl PostSend for SendRing {
    unsafe fn post(&mut self, requests: &[SendRequest<'_>]) -> Result<(), Refusal> {
        if let Some(error) = self.poison.clone() {
            return Err(Refusal { accepted: 0, error });
        }
        let before = self.ring.position();
        // SAFETY: the caller keeps inline data readable during this call.
        let staged = ring::publish(&mut self.ring, requests, |ring, it| unsafe { stage(ring, it) });
        if self.ring.position() != before
            && let Err(error) = self.ring_doorbell()
        {
            self.poison = Some(error.during("post after a failed doorbell"));
        }
        staged
    }

    fn reset(&mut self) -> Result<()> {
        Ok(self.ring.reload()?)
    }
}

/// # Safety
///
/// The entries of an inline request must name readable memory.
#[inline]
unsafe fn stage(ring: &mut Producer, request: &SendRequest<'_>) -> Result<()> {
    let (length, inline) = (request.length(), request.flags.contains(SendFlags::INLINE));
    let room = (ring.ring().stride() - size_of::<SendWqe>()) as u64;
    let tail = if inline { length } else { size_of_val(request.sges) as u64 };
    if tail > room {
        return Err(invalid("the request needs {} bytes, but a slot has {}", tail, room));
    }
    let wqe = describe(request, length)?;
    let slot = ring.claim()?.cast::<SendWqe>();
    // SAFETY: the slot is claimed and aligned to 8, and holds the entry and `tail` bytes more. The
    // caller answers for inline data.
    unsafe {
        slot.write(wqe);
        let mut next = slot.add(1).cast::<u8>().as_ptr();
        if !inline {
            let list = next.cast::<Sge>();
            list.copy_from_nonoverlapping(request.sges.as_ptr(), request.sges.len());
            return Ok(());
        }
        for sge in request.sges {
            let bytes = ptr::with_exposed_provenance(sge.addr as usize);
            next.copy_from_nonoverlapping(bytes, sge.length as usize);
            next = next.add(sge.length as usize);
        }
    }
    Ok(())
}

/// The slot for a request of `length` bytes, without its scatter list.
#[inline]
fn describe(request: &SendRequest<'_>, length: u64) -> Result<SendWqe> {
    if length > MAX_MESSAGE {
        return Err(invalid("the message has {} bytes, but the limit is {}", length, MAX_MESSAGE));
    }
    let mut wqe = SendWqe {
        dma: DmaInfo::new(length as u32, request.sges.len() as u32),
        ..SendWqe::default()
    };
    wqe.wr.wr_id = request.id;
    wqe.wr.opcode = request.opcode();
    wqe.wr.send_flags = request.flags;
    wqe.wr.ex = request.immediate.unwrap_or(0).to_be_bytes();
    match request.operation {
        Operation::Send => {}
        Operation::Write(remote) | Operation::Read(remote) => {
            wqe.iova = remote.address;
            let rdma = RdmaWr { remote_addr: remote.address, rkey: remote.rkey, reserved: 0 };
            set(&mut wqe, rdma);
        }
        Operation::FetchAdd { target, add: compare_add }
        | Operation::CompareSwap { target, expected: compare_add, .. } => {
            if length < 8 {
                return Err(invalid("the buffer has {} bytes, but an atomic takes {}", length, 8));
            }
            if !target.address.is_multiple_of(8) {
                let text = "the atomic's target is {} bytes past a multiple of {}";
                return Err(invalid(text, target.address % 8, 8));
            }
            let swap = match request.operation {
                Operation::CompareSwap { new, .. } => new,
                _ => 0,
            };
            wqe.iova = target.address;
            let (remote_addr, rkey) = (target.address, target.rkey);
            set(&mut wqe, AtomicWr { remote_addr, compare_add, swap, rkey, reserved: 0 });
        }
        Operation::Datagram { ah, qpn, qkey } => {
            let ah_num = (ah.0 >> 32) as u32;
            set(&mut wqe, UdWr { remote_qpn: qpn, remote_qkey: qkey, ah_num, ..UdWr::default() });
        }
        Operation::Bind(binding) => {
            let mw = MwWr {
                addr: binding.remote.address,
                length: binding.remote.len,
                mr_lkey: binding.lkey,
                mw_rkey: binding.old_rkey,
                rkey: binding.remote.rkey,
                access: binding.access,
            };
            set(&mut wqe, mw);
        }
        Operation::Invalidate { rkey } | Operation::SendAndInvalidate { rkey } => {
            wqe.wr.ex = rkey.to_ne_bytes();
        }
    }
    Ok(wqe)
}

/// Stores a member of the union.
#[inline]
fn set<T: IntoBytes + Immutable>(wqe: &mut SendWqe, member: T) {
    wqe.wr.wr[..size_of::<T>()].copy_from_slice(member.as_bytes());
}

#[cold]
fn invalid(text: &'static str, value: u64, bound: u64) -> Error {
    Error::with_numbers(ErrorKind::InvalidInput, text, [value, bound])
}
