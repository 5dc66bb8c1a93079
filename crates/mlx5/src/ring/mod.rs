//! The program's ends of the rings, over any memory. They allocate nothing and take no lock.
//!
//! These know the layout and the order of stores that the adapter needs. They do not know which
//! WQEs have completed: the provider's ends add that, and the requests' ids.

mod cq;
mod recv;
mod send;

use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, Ordering::Release};

use ib_provider::{barrier, rarely};
use ib_uverbs::abi::Sge;

pub use self::{
    cq::CqRing, recv::RecvRing, send::Register, send::SendRing, send::Wqe, send::WqeWriter,
    send::Written,
};
use crate::doorbell::WQ_COUNTER_MASK;
use crate::wqe::Data;

/// The segment for an entry, unless that is empty. A count has 31 bits, and 0 stands for 2 GiB, which is
/// more than any message has.
#[inline(always)]
fn data(sge: Sge) -> Option<Data> {
    if sge.length.cast_signed() > 0 {
        return Some(sge.into());
    }
    rarely();
    (sge.length > 0).then(|| Sge { length: 0, ..sge }.into())
}

/// Tells the adapter that a work queue has been filled up to `count`.
///
/// # Safety
///
/// `record` must be live.
#[inline(always)]
unsafe fn announce(record: NonNull<AtomicU32>, count: u32) {
    barrier::to_device();
    // SAFETY: the contract is the same. The release pairs with the acquire of a modelled adapter.
    unsafe { record.as_ref() }.store((count & WQ_COUNTER_MASK).to_be(), Release);
}
