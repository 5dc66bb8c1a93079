//! The adapters' rings, plugged into the fabric.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use ib_fabric::limits::SCATTER_BYTES;
use ib_fabric::{CqWriter, Cqe, DeviceEnd, RingFormat, RqReader, Shape};
use ib_provider::ring::{Consumer, Cursor, Geometry, Producer, Ring};
use ib_provider::{RecvRequest, Result};
use ib_sys::Mapping;
use ib_verbs::abi::Wc;

use crate::model::Rings;

pub(crate) type Node = ib_fabric::Node<Adapters>;

/// Every model's rings in the fabric. They are ipath's, but that the CQ behind a ConnectX's has
/// [`Wide`] slots. A shape's format says which model's a ring is.
#[derive(Debug)]
pub(crate) enum Adapters {}

impl RingFormat for Adapters {
    const NAME: &str = "soft";
    type Cq = Cq;
    type Rq = Rq;
}

/// All that a [`Cqe`] says. Any bytes make one.
#[repr(C)]
struct Wide {
    wc: Wc,
    solicited: u32,
    len: u32,
    data: [u8; SCATTER_BYTES],
}

#[inline(always)]
fn is_wide(shape: Shape) -> bool {
    shape.format == Rings::Mlx5 as u16
}

#[inline(always)]
pub(crate) fn cq_geometry(shape: Shape) -> Geometry {
    let geometry = ipath::cq::geometry(shape.entries);
    if is_wide(shape) { Geometry { stride: size_of::<Wide>(), ..geometry } } else { geometry }
}

#[inline(always)]
pub(crate) fn rq_geometry(shape: Shape) -> Geometry {
    ipath::rq::geometry(shape.entries, shape.max_sge as u8)
}

#[inline(always)]
fn size(geometry: Geometry) -> Option<usize> {
    Some(geometry).filter(|geometry| geometry.slots > 0)?.size()
}

/// Neither end's ring owns memory. With no drop to call, they can live in registers.
pub(crate) enum Cq {
    Ipath(ManuallyDrop<ipath::cq::Writer>),
    Wide(ManuallyDrop<Producer>),
}

pub(crate) struct Rq(ManuallyDrop<ipath::rq::Reader>);

/// The methods that every end has under the same names. `$with` evaluates an expression of it.
macro_rules! common_methods {
    ($with:ident) => {
        #[inline(always)]
        fn cursor(&self) -> Cursor {
            $with!(self, end => end.cursor())
        }

        #[inline(always)]
        fn publish(&self) {
            $with!(self, end => end.publish())
        }

        #[inline(always)]
        fn address_ahead(&self, entries: usize) -> usize {
            $with!(self, end => end.ring().address_of(end.cursor().own as usize + entries))
        }
    };
}

macro_rules! with_cq {
    ($cq:expr, $end:ident => $value:expr) => {
        match $cq {
            Cq::Ipath($end) => $value,
            Cq::Wide($end) => $value,
        }
    };
}

macro_rules! with_rq {
    ($rq:expr, $end:ident => $value:expr) => {{
        let Rq($end) = $rq;
        $value
    }};
}

impl DeviceEnd for Cq {
    #[inline(always)]
    fn size(shape: Shape) -> Option<usize> {
        size(cq_geometry(shape))
    }

    #[inline(always)]
    unsafe fn resume(start: NonNull<u8>, shape: Shape, cursor: Cursor) -> Self {
        // SAFETY: the geometry is the end's own and has a slot. The caller answers for the memory,
        // the cursor, and that this is the device's only end.
        unsafe {
            let ring = Ring::at(start, cq_geometry(shape));
            match is_wide(shape) {
                true => Self::Wide(ManuallyDrop::new(Producer::resume(ring, cursor))),
                false => Self::Ipath(ManuallyDrop::new(ipath::cq::Writer::resume(ring, cursor))),
            }
        }
    }

    common_methods!(with_cq);
}

impl DeviceEnd for Rq {
    #[inline(always)]
    fn size(shape: Shape) -> Option<usize> {
        size(rq_geometry(shape))
    }

    #[inline(always)]
    unsafe fn resume(start: NonNull<u8>, shape: Shape, cursor: Cursor) -> Self {
        // SAFETY: as for a CQ's.
        let end = unsafe { ipath::rq::Reader::resume(Ring::at(start, rq_geometry(shape)), cursor) };
        Self(ManuallyDrop::new(end))
    }

    common_methods!(with_rq);
}

impl CqWriter for Cq {
    #[inline(always)]
    fn stage(&mut self, Cqe { wc, solicited, data }: Cqe<'_>) -> Option<()> {
        let slot = match self {
            Self::Ipath(end) => return end.stage(wc).ok(),
            Self::Wide(end) => end.claim().ok()?,
        };
        // SAFETY: the slot is free, aligned to 8 and the size of a `Wide`.
        let slot = unsafe { slot.cast::<Wide>().as_mut() };
        (slot.wc, slot.solicited, slot.len) = (*wc, solicited.into(), data.len() as u32);
        slot.data.get_mut(..data.len())?.copy_from_slice(data);
        Some(())
    }
}

impl RqReader for Rq {
    #[inline(always)]
    fn front(&mut self) -> Option<RecvRequest<'_>> {
        self.0.front().ok()?
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.0.advance();
    }

    fn waiting(&mut self) -> u32 {
        self.0.waiting().unwrap_or(0)
    }
}

/// The owner's end of a ring of [`Wide`] slots.
#[derive(Debug)]
pub(crate) struct WideReader(Consumer);

impl WideReader {
    /// # Safety
    ///
    /// The ring must be a ConnectX CQ's of this shape, and have no other reader.
    pub(crate) unsafe fn new(ring: Mapping, shape: Shape) -> Result<Self> {
        // SAFETY: the contract is the same.
        Ok(Self(unsafe { Consumer::new(Ring::new(ring, cq_geometry(shape))?) }?))
    }

    /// Shows `each` the completions that are there. Each slot is freed before that, so the ring
    /// never holds more than the program's would.
    pub(crate) fn drain(&mut self, mut each: impl FnMut(Cqe<'_>)) {
        for _ in 0..self.0.waiting().unwrap_or(0) {
            let Some(mut batch) = self.0.batch(1).ok() else { return };
            let Some(slot) = batch.advance() else { return };
            // SAFETY: the slot is published, aligned to 8 and the size of a `Wide`.
            let Wide { wc, solicited, len, data } = unsafe { slot.cast().read() };
            drop(batch);
            let data = data.get(..len as usize).unwrap_or_default();
            each(Cqe { wc: &wc, solicited: solicited != 0, data });
        }
    }
}
