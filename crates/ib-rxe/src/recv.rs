//! Posting receives, to a queue pair or an SRQ. There is no doorbell.

use ib_provider::PostRecv;
use ib_provider::Result;
use ib_provider::ring::{Producer, RingError};
use ib_provider::uverbs::Client;
use ib_provider::{RecvRequest, Refusal};
use ib_uverbs::abi::Sge;

use crate::abi::{DmaInfo, MmInfo, RecvWqe};
use crate::ring;

struct RecvRing(Producer);

/// Maps a ring for receives of up to `max_sge` entries. Returns its end and its depth.
pub(crate) fn map(client: &Client, info: MmInfo, max_sge: u32) -> Result<(Box<dyn PostRecv>, u32)> {
    let ring = ring::map(client, info, slot_size(max_sge as usize))?;
    let depth = ring.capacity();
    // SAFETY: an offset maps once, so this is the only producer. Those who post answer for the
    // memory.
    let ring = unsafe { Producer::new(ring) }?;
    Ok((Box::new(RecvRing(ring)), depth))
}

#[inline]
fn slot_size(sges: usize) -> usize {
    size_of::<RecvWqe>().saturating_add(sges.saturating_mul(size_of::<Sge>()))
}

#[inline]
fn stage(ring: &mut Producer, &RecvRequest { id, sges }: &RecvRequest<'_>) -> Result<()> {
    if slot_size(sges.len()) > ring.ring().stride() {
        return Err(RingError::TooManySges(sges.len()).into());
    }
    let length: u64 = sges.iter().map(|sge| u64::from(sge.length)).sum();
    let wqe = RecvWqe {
        wr_id: id,
        // The kernel reads the length as a signed number.
        dma: DmaInfo::new(length.min(i32::MAX as u64) as u32, sges.len() as u32),
        ..RecvWqe::default()
    };
    let slot = ring.claim()?.cast::<RecvWqe>();
    // SAFETY: the slot is claimed and aligned to 8, and the check above shows that this fits it.
    unsafe {
        slot.write(wqe);
        let list = slot.add(1).cast::<Sge>().as_ptr();
        list.copy_from_nonoverlapping(sges.as_ptr(), sges.len());
    }
    Ok(())
}

// SAFETY: a request is refused before it claims a slot, and only claimed slots are published.
unsafe impl PostRecv for RecvRing {
    #[inline]
    unsafe fn post(&mut self, requests: &[RecvRequest<'_>]) -> Result<(), Refusal> {
        ring::publish(&mut self.0, requests, stage)
    }

    fn reset(&mut self) -> Result<()> {
        Ok(self.0.reload()?)
    }
}
