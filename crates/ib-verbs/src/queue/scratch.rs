//! Memory in which to lay a batch out for the provider, set aside when a queue is made.

use zerocopy::FromZeros;

use crate::abi::Sge;
use crate::raw::{RecvRequest, SendRequest};

/// Shared by a CQ's queues, since each post borrows the CQ. The requests are empty between posts.
#[derive(Default)]
pub(super) struct Scratch {
    pub(super) sges: Vec<Sge>,
    pub(super) sends: Vec<SendRequest<'static>>,
    pub(super) receives: Vec<RecvRequest<'static>>,
}

impl Scratch {
    /// No page is touched until a batch needs it.
    pub(super) fn reserve(&mut self, depth: u32, max_sge: u32) {
        let count = depth.max(1) as usize * max_sge.max(1) as usize;
        if count > self.sges.len() {
            self.sges = Sge::new_vec_zeroed(count).expect("there is memory for a batch");
        }
        self.sends.reserve(depth as usize);
        self.receives.reserve(depth as usize);
    }
}

/// Splits the first `count` entries off `spare`.
#[inline(always)]
pub(super) fn take_front<'a>(spare: &mut &'a mut [Sge], count: usize) -> &'a mut [Sge] {
    spare.split_off_mut(..count).expect("the scratch space holds a full queue's entries")
}

/// Empties a vector of borrowing elements and keeps its allocation for another lifetime.
/// The standard library collects in place when the layouts agree.
#[inline]
pub(super) fn recycle<T, U>(mut used: Vec<T>) -> Vec<U> {
    used.clear();
    used.into_iter().map(|_| unreachable!("the vector is empty")).collect()
}

/// Writes `sges` to the front of `out` and counts them, if all are there and they fit.
#[inline(always)]
pub(super) fn collect(sges: impl Iterator<Item = Option<Sge>>, out: &mut [Sge]) -> Option<usize> {
    sges.enumerate().try_fold(0, |_, (index, sge)| {
        *out.get_mut(index)? = sge?;
        Some(index + 1)
    })
}

/// Removes requests whose buffers have been taken, without looking for anything to drop.
#[inline(always)]
pub(super) fn forget_front<T>(requests: &mut Vec<T>, count: usize) {
    if count == requests.len() {
        // SAFETY: a vector may always be made shorter.
        unsafe { requests.set_len(0) }
    } else {
        requests.drain(..count);
    }
}
