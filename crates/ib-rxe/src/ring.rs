//! Mapping rxe's rings, which describe themselves in their headers.

use std::mem::offset_of;

use ib_provider::Refusal;
use ib_provider::ring::{Geometry, Producer, Ring};
use ib_provider::uverbs::Client;
use ib_provider::{Error, ErrorKind, Result};

use crate::abi::{MmInfo, QueueBuf};

/// Maps a ring, and checks that it fits its mapping and that each slot holds `slot_size` bytes.
pub(crate) fn map(client: &Client, info: MmInfo, slot_size: usize) -> Result<Ring> {
    let memory = client.map(info.offset, info.size as usize)?;
    if memory.size() < size_of::<QueueBuf>() {
        let text = "the ring has {} bytes, but its header needs {}";
        let numbers = [memory.size() as u64, size_of::<QueueBuf>() as u64];
        return Err(Error::with_numbers(ErrorKind::Protocol, text, numbers));
    }
    // SAFETY: a mapping is page-aligned, and the check shows that it holds the header. That begins
    // with these two words, which are written only before the ring is announced.
    let [log2_stride, mask] = unsafe { memory.start().cast::<[u32; 2]>().read() };
    let stride = 1usize.checked_shl(log2_stride).unwrap_or(0);
    if stride < slot_size {
        let text = "the ring's slots have {} bytes, but an entry needs {}";
        let numbers = [stride as u64, slot_size as u64];
        return Err(Error::with_numbers(ErrorKind::Protocol, text, numbers));
    }
    let geometry = Geometry {
        head: offset_of!(QueueBuf, producer_index),
        tail: offset_of!(QueueBuf, consumer_index),
        first_slot: size_of::<QueueBuf>(),
        stride,
        slots: mask.wrapping_add(1),
    };
    Ok(Ring::new(memory, geometry)?)
}

/// Stages `requests` until one is refused, and publishes those before it.
#[inline]
pub(crate) fn publish<R>(
    ring: &mut Producer,
    requests: &[R],
    stage: impl Fn(&mut Producer, &R) -> Result<()>,
) -> Result<(), Refusal> {
    let staged = requests.iter().enumerate().try_for_each(|(accepted, request)| {
        stage(ring, request).map_err(|error| Refusal { accepted, error })
    });
    ring.publish();
    staged
}
