//! How an adapter's rings plug into the fabric.

use std::ptr::NonNull;

use ib_provider::RecvRequest;
use ib_provider::ring::Cursor;
use ib_uverbs::abi::Wc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The device's ends of an adapter's completion and receive rings.
///
/// A requester writes into its responder's rings, so every process on a fabric has the same
/// implementation. One that serves several adapters tells them apart by [`Shape::format`].
pub trait RingFormat: 'static {
    /// Keeps the fabrics of different implementations apart. It has at most 8 bytes.
    const NAME: &str;
    /// The end that writes CQEs.
    type Cq: CqWriter;
    /// The end that reads receive WQEs.
    type Rq: RqReader;
}

/// What a ring was made with. The fabric stores it, and leaves its meaning to the [`RingFormat`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Shape {
    /// How many CQEs or WQEs it holds.
    pub entries: u32,
    /// How many scatter entries a WQE holds.
    pub max_sge: u16,
    /// Which adapter's layout it has.
    pub format: u16,
}

/// What the two ends have in common.
///
/// An end lasts only while one process holds its queue's lock, and that process may die at any
/// instruction. So nothing that an end does may show before [`publish`](Self::publish), and all
/// that the next holder gets is the ring and the [`Cursor`]. A new ring is zeroed, with a cursor of
/// zeroes. A cursor's `own` has at most 24 bits in a CQ and 20 in a receive queue.
pub trait DeviceEnd: Sized {
    /// The size of a ring in bytes, or `None` if there is no ring of this shape.
    fn size(shape: Shape) -> Option<usize>;

    /// Takes up the end at `cursor`.
    ///
    /// # Safety
    ///
    /// While the end is in use, `start` must be aligned to 8 and valid for [`size`](Self::size)
    /// bytes, and no other device end of the ring may be used. The cursor must be the latest.
    unsafe fn resume(start: NonNull<u8>, shape: Shape, cursor: Cursor) -> Self;

    /// Where it stands, with all that it has staged or passed.
    fn cursor(&self) -> Cursor;

    /// Shows the program all that lies before the cursor. To finish a dead holder's work, it is
    /// called on an end that has just been resumed, and may so be done twice.
    fn publish(&self);

    /// The address of the entry that comes `entries` after the next, to prefetch. Any will do.
    fn address_ahead(&self, entries: usize) -> usize;
}

/// The device's end of a completion ring.
pub trait CqWriter: DeviceEnd {
    /// Writes the next CQE, unless the ring is full or spoilt.
    fn stage(&mut self, cqe: Cqe<'_>) -> Option<()>;
}

/// What a CQE has to say.
#[derive(Clone, Copy, Debug)]
pub struct Cqe<'a> {
    /// The completion.
    pub wc: &'a Wc,
    /// Whether it is the receive of a solicited message.
    pub solicited: bool,
    /// Up to [`SCATTER_BYTES`](crate::limits::SCATTER_BYTES) of data that go into the CQE in place
    /// of the request's memory. Only a queue pair that [asks](crate::QpSpec::scatter_to_cqe) has any.
    pub data: &'a [u8],
}

impl<'a> Cqe<'a> {
    #[inline(always)]
    pub(crate) fn new(wc: &'a Wc, solicited: bool) -> Self {
        Self { wc, solicited, data: &[] }
    }
}

/// The device's end of a receive ring.
pub trait RqReader: DeviceEnd {
    /// The oldest receive not yet passed, unless there is none or it is malformed.
    fn front(&mut self) -> Option<RecvRequest<'_>>;

    /// Passes that receive.
    fn advance(&mut self);

    /// How many receives are posted and not passed.
    fn waiting(&mut self) -> u32;
}
