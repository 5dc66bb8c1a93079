//! Protection domains, memory regions and memory windows.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ib_fabric::{is_accessible, limits, page_size};
use ib_verbs::abi::*;
use ib_verbs::{Error, ErrorKind, Result};
use nix::sys::resource::{Resource, getrlimit};

use super::errors::{check_unused, gone, refusal, refuse_if};
use super::objects::{Charge, LOCKED_BYTES, Mr, Objects};

/// Counts a range's pages against the limit on locked memory.
fn charge(range: &Range<u64>) -> Result<Charge> {
    let page = page_size();
    let charge = Charge(range.end.next_multiple_of(page) - range.start / page * page);
    let total = LOCKED_BYTES.fetch_add(charge.0, Relaxed) + charge.0;
    match getrlimit(Resource::RLIMIT_MEMLOCK) {
        Ok((0, _)) => Err(Error::from_errno(libc::EPERM)),
        Ok((limit, _)) if u128::from(total) > limit.into() => Err(Error::from_errno(libc::ENOMEM)),
        _ => Ok(charge),
    }
}

impl Objects {
    pub(super) fn dealloc_pd(&mut self, handle: u32) -> Result<()> {
        check_unused(*self.pds.get(&handle).ok_or_else(|| gone(handle))?)?;
        self.pds.remove(&handle);
        Ok(())
    }

    pub(super) fn alloc_pd(&mut self) -> Result<AllocPdResp> {
        // Regions of all of a process's contexts share one table, so their domains must differ.
        static NEXT: AtomicU32 = AtomicU32::new(1);
        if self.pds.len() >= self.model.protection_domains as usize {
            let text = "the embedded device allows a context {} protection domains";
            return Err(refusal(ErrorKind::Exhausted, text, self.model.protection_domains));
        }
        let pd_handle = NEXT.fetch_add(1, Relaxed);
        self.pds.insert(pd_handle, 0);
        Ok(AllocPdResp { pd_handle })
    }

    /// The errors that the kernel gives as a bare errno are bare here too, for the client to explain.
    ///
    /// # Safety
    ///
    /// The device may use the memory as the access flags say, until it is deregistered.
    pub(super) unsafe fn register(&mut self, mr: RegMr) -> Result<RegMrResp> {
        let RegMr { start, length, hca_va, pd_handle: pd, access_flags: access, .. } = mr;
        self.pd(pd)?;
        let remote_writes = Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let writable = access.contains(Access::LOCAL_WRITE);
        if length == 0 || (access.intersects(remote_writes) && !writable) {
            return Err(Error::from_errno(libc::EINVAL));
        }
        let served = remote_writes | Access::LOCAL_WRITE | Access::REMOTE_READ;
        // Bits 20 to 29 are hints that a device may ignore.
        let ignored = Access::MW_BIND | Access::HUGETLB | Access::from_bits_retain(0x3ff << 20);
        let text = "the embedded device does not have one of these access flags";
        refuse_if(!(served | ignored).contains(access), text)?;
        if length > limits::REGION_BYTES {
            let text = "the region has {} bytes, but the embedded device allows {}";
            let numbers = [length, limits::REGION_BYTES];
            return Err(Error::with_numbers(ErrorKind::InvalidInput, text, numbers));
        }
        let text = "the address and the IOVA must have the same offset within a page";
        refuse_if(start % page_size() != hca_va % page_size(), text)?;
        let text = "the region runs past the end of the address space";
        refuse_if(start.max(hca_va).checked_add(length + page_size()).is_none(), text)?;
        let range = start..start + length;
        let charge =
            if self.node.faults().enforces_memlock() { charge(&range)? } else { Charge(0) };
        if !self.node.is_in_heap(start, length) && !is_accessible(&range, writable) {
            return Err(Error::from_errno(libc::EFAULT));
        }
        // SAFETY: the caller says so, and `deregister` forgets a region once that has succeeded.
        let region = unsafe { self.node.register(&mr) }?;
        let key = region.key();
        *self.pd(pd)? += 1;
        self.mrs.insert(key, Mr { region, pd, _charge: charge });
        Ok(RegMrResp { mr_handle: key, lkey: key, rkey: key })
    }

    pub(super) fn deregister(&mut self, key: u32) -> Result<()> {
        let mr = self.mrs.get(&key).ok_or_else(|| gone(key))?;
        self.node.deregister(&mr.region)?;
        self.release_pd(mr.pd);
        self.mrs.remove(&key);
        Ok(())
    }
}
