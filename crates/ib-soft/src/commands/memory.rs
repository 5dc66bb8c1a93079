//! Protection domains, memory regions and memory windows.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ib_fabric::page_size;
use ib_verbs::abi::*;
use ib_verbs::{Error, ErrorKind, Result};

use super::errors::{check_unused, gone, refusal, refuse_if, unknown};
use super::memlock::Charge;
use super::objects::{Mr, Objects};
use crate::model::Rings;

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

    /// Checks what is to be registered, and charges for it. The errors that the kernel gives as a
    /// bare errno are bare here too, for the client to explain.
    fn admit(&mut self, mr: &RegMr) -> Result<Charge> {
        let RegMr { start, length, hca_va, pd_handle: pd, access_flags: access, .. } = *mr;
        self.pd(pd)?;
        let remote_writes = Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let writable = access.contains(Access::LOCAL_WRITE);
        if length == 0 || (access.intersects(remote_writes) && !writable) {
            return Err(Error::from_errno(libc::EINVAL));
        }
        let mut served = remote_writes | Access::LOCAL_WRITE | Access::REMOTE_READ;
        // The mlx5 driver takes `ZERO_BASED` and goes by the IOVA.
        served.set(Access::ON_DEMAND | Access::ZERO_BASED, self.model.rings == Rings::Mlx5);
        // Bits 20 to 29 are hints that a device may ignore.
        let ignored =
            Access::MW_BIND | Access::HUGETLB | Access::from_bits_retain(ACCESS_OPTIONAL_RANGE);
        let text = "the embedded device does not have one of these access flags";
        refuse_if(!(served | ignored).contains(access), text)?;
        // An implicit region is the whole address space, as in `create_user_odp_mr`.
        if access.contains(Access::ON_DEMAND) && (start, length, hca_va) == (0, u64::MAX, 0) {
            return Ok(Charge::default());
        } else if length > self.model.largest_region() {
            let text = "the region has {} bytes, but the embedded device allows {}";
            let numbers = [length, self.model.largest_region()];
            return Err(Error::with_numbers(ErrorKind::InvalidInput, text, numbers));
        }
        let text = "the address and the IOVA must have the same offset within a page";
        refuse_if(start % page_size() != hca_va % page_size(), text)?;
        let text = "the region runs past the end of the address space";
        refuse_if(start.max(hca_va).checked_add(length + page_size()).is_none(), text)?;
        match access.contains(Access::ON_DEMAND) {
            true => Ok(Charge::default()),
            false => Charge::pin(&self.node, &(start..start + length), writable),
        }
    }

    /// # Safety
    ///
    /// The device may use the memory as the access flags say, until it is deregistered.
    pub(super) unsafe fn register(&mut self, registered: RegMr) -> Result<RegMrResp> {
        let charge = self.admit(&registered)?;
        // SAFETY: the caller says so, and `deregister` forgets a region once that has succeeded.
        let region = unsafe { self.node.register(&registered) }?;
        let key = region.key();
        *self.pd(registered.pd_handle)? += 1;
        self.mrs.insert(key, Mr { region, registered, _charge: charge });
        Ok(RegMrResp { mr_handle: key, lkey: key, rkey: key })
    }

    /// # Safety
    ///
    /// As for [`register`](Self::register).
    pub(super) unsafe fn reregister(&mut self, change: ReregMr) -> Result<ReregMrResp> {
        let ReregMr { mr_handle: key, flags, start, length, hca_va, .. } = change;
        let old =
            self.mrs.get(&key).ok_or_else(|| unknown("no region has handle {}", key))?.registered;
        refuse_if(flags.is_empty(), "the command says nothing to change")?;
        if !ReregFlags::all().contains(flags) {
            return Err(Error::from_errno(libc::EOPNOTSUPP));
        }
        let mut new = old;
        if flags.contains(ReregFlags::TRANSLATION) {
            new = RegMr { start, length, hca_va, ..new };
        }
        if flags.contains(ReregFlags::PD) {
            new.pd_handle = change.pd_handle;
        }
        if flags.contains(ReregFlags::ACCESS) {
            new.access_flags = change.access_flags;
        }
        let charge = self.admit(&new)?;
        let mr = self.mrs.get_mut(&key).ok_or_else(|| gone(key))?;
        // SAFETY: the contract is the same.
        unsafe { self.node.reregister(&mr.region, &new) }?;
        (mr.registered, mr._charge) = (new, charge);
        self.release_pd(old.pd_handle);
        *self.pd(new.pd_handle)? += 1;
        Ok(ReregMrResp { lkey: key, rkey: key })
    }

    pub(super) fn deregister(&mut self, key: u32) -> Result<()> {
        let mr = self.mrs.get(&key).ok_or_else(|| gone(key))?;
        self.node.deregister(&mr.region)?;
        self.release_pd(mr.registered.pd_handle);
        self.mrs.remove(&key);
        Ok(())
    }

    pub(super) fn alloc_mw(&mut self, alloc: AllocMw) -> Result<AllocMwResp> {
        let AllocMw { pd_handle: pd, mw_type, .. } = alloc;
        self.pd(pd)?;
        refuse_if(
            !matches!(mw_type, MwType::TYPE_1 | MwType::TYPE_2),
            "a window's type is 1 or 2",
        )?;
        let window = self.node.create_window(pd, mw_type)?;
        let key = window.key();
        *self.pd(pd)? += 1;
        self.mws.insert(key, (window, pd));
        Ok(AllocMwResp { mw_handle: key, rkey: key })
    }

    pub(super) fn dealloc_mw(&mut self, handle: u32) -> Result<()> {
        let (window, pd) = self.mws.get(&handle).ok_or_else(|| gone(handle))?;
        self.node.deregister(window)?;
        self.release_pd(*pd);
        self.mws.remove(&handle);
        Ok(())
    }
}
