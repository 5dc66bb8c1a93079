//! The adapters' rings, plugged into the fabric.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use ib_fabric::{CqWriter, Cqe, DeviceEnd, RingFormat, RqReader, Shape};
use ib_provider::RecvRequest;
use ib_provider::ring::{Cursor, Geometry, Ring};

pub(crate) type Node = ib_fabric::Node<Adapters>;

/// Every layout of [`Rings`](crate::Rings). A shape's format says which one a ring has.
#[derive(Debug)]
pub(crate) enum Adapters {}

impl RingFormat for Adapters {
    const NAME: &str = "soft";
    type Cq = Cq;
    type Rq = Rq;
}

#[inline(always)]
pub(crate) fn cq_geometry(shape: Shape) -> Geometry {
    ipath::cq::geometry(shape.entries)
}

#[inline(always)]
pub(crate) fn rq_geometry(shape: Shape) -> Geometry {
    ipath::rq::geometry(shape.entries, shape.max_sge as u8)
}

macro_rules! device_end {
    ($name:ident($end:ty), $geometry:ident) => {
        /// Its ring owns no memory. With no drop to call, the end can live in registers.
        pub(crate) struct $name(ManuallyDrop<$end>);

        impl DeviceEnd for $name {
            #[inline(always)]
            fn size(shape: Shape) -> Option<usize> {
                Some($geometry(shape)).filter(|geometry| geometry.slots > 0)?.size()
            }

            #[inline(always)]
            unsafe fn resume(start: NonNull<u8>, shape: Shape, cursor: Cursor) -> Self {
                // SAFETY: the geometry is `ipath`'s and has a slot. The caller answers for the
                // memory, the cursor, and that this is the device's only end.
                let end = unsafe { <$end>::resume(Ring::at(start, $geometry(shape)), cursor) };
                Self(ManuallyDrop::new(end))
            }

            #[inline(always)]
            fn cursor(&self) -> Cursor {
                self.0.cursor()
            }

            #[inline(always)]
            fn publish(&self) {
                self.0.publish();
            }

            #[inline(always)]
            fn address_ahead(&self, entries: usize) -> usize {
                self.0.ring().address_of(self.cursor().own as usize + entries)
            }
        }
    };
}

device_end!(Cq(ipath::cq::Writer), cq_geometry);
device_end!(Rq(ipath::rq::Reader), rq_geometry);

impl CqWriter for Cq {
    #[inline(always)]
    fn stage(&mut self, cqe: Cqe<'_>) -> Option<()> {
        self.0.stage(cqe.wc).ok()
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
