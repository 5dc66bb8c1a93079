// The rings of an adapter that has only one-sided operations. The crate's doctests include this.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use ib_fabric::abi::Wc;
use ib_fabric::{CqWriter, Cqe, Cursor, DeviceEnd, Queue, RecvRequest};
use ib_fabric::{RingFormat, RqReader, Shape};

#[derive(Debug)]
pub(crate) enum Toy {}

impl RingFormat for Toy {
    const NAME: &str = "toy";
    type Cq = End;
    type Rq = End;
}

pub(crate) const SHAPE: Shape = Shape { entries: 16, max_sge: 0, format: 0 };

/// A CQ that never wraps: once it has had 16 CQEs, it is full for good.
#[repr(C)]
struct Log {
    published: AtomicU32,
    cqes: [Wc; SHAPE.entries as usize],
}

/// The device's end of either ring.
pub(crate) struct End(*mut Log, Cursor);

impl DeviceEnd for End {
    fn size(shape: Shape) -> Option<usize> {
        (shape == SHAPE).then_some(size_of::<Log>())
    }

    unsafe fn resume(start: NonNull<u8>, _: Shape, cursor: Cursor) -> Self {
        Self(start.as_ptr().cast(), cursor)
    }

    fn cursor(&self) -> Cursor {
        self.1
    }

    fn publish(&self) {
        // SAFETY: `resume` was promised an aligned log. This pairs with the load in `completion`.
        unsafe { (*self.0).published.store(self.1.own, Release) };
    }

    fn address_ahead(&self, _: usize) -> usize {
        self.0.addr()
    }
}

impl CqWriter for End {
    fn stage(&mut self, cqe: Cqe<'_>) -> Option<()> {
        (self.1.own < SHAPE.entries).then(|| {
            // SAFETY: `resume` was promised the only device end, and the program reads no entry
            // before that is published.
            unsafe { (*self.0).cqes[self.1.own as usize] = *cqe.wc };
            self.1.own += 1;
        })
    }
}

/// No receive is ever posted.
impl RqReader for End {
    fn front(&mut self) -> Option<RecvRequest<'_>> {
        None
    }

    fn advance(&mut self) {}

    fn waiting(&mut self) -> u32 {
        0
    }
}

/// The program's end: the CQE with this index, once the device has published it.
pub(crate) fn completion(cq: &Queue<Toy>, index: u32) -> Option<Wc> {
    let log = cq.ring().mapping().start().as_ptr().cast::<Log>();
    // SAFETY: the queue keeps its ring, which is a log. A published entry is never written again.
    unsafe { (index < (*log).published.load(Acquire)).then(|| (*log).cqes[index as usize]) }
}
