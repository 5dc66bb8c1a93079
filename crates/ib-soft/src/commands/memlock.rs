//! Charging what the kernel would pin against the limit on locked memory.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ib_fabric::{is_accessible, page_size};
use ib_verbs::{Error, Result};
use nix::sys::resource::{Resource, getrlimit};

use crate::rings::Node;

/// What the process would have pinned, in whole pages, where that is enforced.
static LOCKED_BYTES: AtomicU64 = AtomicU64::new(0);

/// A share of [`LOCKED_BYTES`].
#[derive(Default)]
pub(super) struct Charge(u64);

impl Charge {
    /// Checks a range and charges for its pages, with the bare errnos of the kernel's `ib_umem_get`.
    pub(super) fn pin(node: &Node, range: &Range<u64>, writable: bool) -> Result<Self> {
        let page = page_size();
        let end =
            range.end.checked_next_multiple_of(page).ok_or(Error::from_errno(libc::EINVAL))?;
        let mut charge = Self(0);
        if node.faults().enforces_memlock(node.member()) {
            charge.0 = end - range.start / page * page;
            let total = LOCKED_BYTES.fetch_add(charge.0, Relaxed).wrapping_add(charge.0);
            match getrlimit(Resource::RLIMIT_MEMLOCK) {
                Ok((0, _)) => return Err(Error::from_errno(libc::EPERM)),
                Ok((limit, _)) if u128::from(total) > limit.into() => {
                    return Err(Error::from_errno(libc::ENOMEM));
                }
                _ => {}
            }
        }
        let is_there =
            node.is_in_heap(range.start, range.end - range.start) || is_accessible(range, writable);
        if is_there { Ok(charge) } else { Err(Error::from_errno(libc::EFAULT)) }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        LOCKED_BYTES.fetch_sub(self.0, Relaxed);
    }
}
