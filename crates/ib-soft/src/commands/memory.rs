//! Protection domains, memory regions and address handles.

use std::ops::Range;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use ib_verbs::abi::*;
use ib_verbs::{Error, ErrorKind, Path, Result};
use nix::sys::resource::{Resource, getrlimit};

use super::{DeviceFile, Objects, check_port, gone, in_use, invalid, stalled};
use crate::limits;
use crate::member::{Table, page_size};
use crate::wire::BRIEFLY;
use crate::wire::Host;

/// What the process's registrations would have pinned, in whole pages, where that is enforced.
static LOCKED_BYTES: AtomicU64 = AtomicU64::new(0);

pub(super) struct Mr {
    pd: u32,
    _charge: Charge,
}

pub(super) struct Ah {
    pub(super) pd: u32,
    pub(super) attr: AhAttr,
}

/// A share of [`LOCKED_BYTES`].
#[derive(Default)]
struct Charge(u64);

impl Charge {
    fn new(range: &Range<u64>) -> Result<Self> {
        let page = page_size();
        let charge = Self(range.end.next_multiple_of(page) - range.start / page * page);
        let total = LOCKED_BYTES.fetch_add(charge.0, Relaxed) + charge.0;
        match getrlimit(Resource::RLIMIT_MEMLOCK) {
            Ok((0, _)) => Err(Error::from_errno(libc::EPERM)),
            Ok((limit, _)) if u128::from(total) > limit.into() => {
                Err(Error::from_errno(libc::ENOMEM))
            }
            _ => Ok(charge),
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        LOCKED_BYTES.fetch_sub(self.0, Relaxed);
    }
}

fn exhausted(text: &'static str, limit: u32) -> Error {
    Error::with_numbers(ErrorKind::Exhausted, text, [limit.into(), 0])
}

/// Checks an address vector as the kernel's core and rdmavt do.
pub(super) fn check_path(path: Path) -> Result<()> {
    check_port(path.port)?;
    match path.global {
        Some(route) if route.sgid_index != 0 => Err(Error::from_errno(libc::ENODATA)),
        None if path.dlid.is_multicast() => Err(invalid("a multicast LID needs a global route")),
        _ if path.dlid.get() == 0 => {
            Err(invalid("on InfiniBand a path needs the destination's LID"))
        }
        _ if path.sl > 15 => Err(invalid("service levels go up to 15")),
        _ => Ok(()),
    }
}

/// Whether all of `range` is mapped, and writable if that is asked.
fn is_accessible(range: &Range<u64>, writable: bool) -> bool {
    // Faulting pages in is quick for a small range, and succeeds only where the access would.
    const SMALL: u64 = 1 << 20;
    let start = range.start / page_size() * page_size();
    let advice = if writable { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    let len = range.end - start;
    // SAFETY: this advice changes no contents.
    if len <= SMALL && unsafe { libc::madvise(start as *mut _, len as usize, advice) } == 0 {
        return true;
    }
    // Without /proc there is no telling, and the caller has promised that the memory is good.
    let Ok(maps) = std::fs::read("/proc/self/maps") else {
        return true;
    };
    let mut reached = range.start;
    for line in String::from_utf8_lossy(&maps).lines() {
        let mut fields = line.split(['-', ' ']);
        let mut number = || u64::from_str_radix(fields.next()?, 16).ok();
        let allowed = line
            .split(' ')
            .nth(1)
            .is_some_and(|it| it.starts_with(if writable { "rw" } else { "r" }));
        if let (Some(start), Some(end)) = (number(), number())
            && allowed
            && (start..end).contains(&reached)
        {
            reached = end;
        }
    }
    reached >= range.end
}

impl Objects {
    pub(super) fn dealloc_pd(&mut self, handle: u32) -> Result<()> {
        in_use(*self.pds.get(&handle).ok_or_else(|| gone(handle))?)?;
        self.pds.remove(&handle);
        Ok(())
    }
}

impl DeviceFile {
    pub(super) fn alloc_pd(&self, objects: &mut Objects) -> Result<AllocPdResp> {
        // Regions of all of a process's contexts share one table, so their domains must differ.
        static NEXT: AtomicU32 = AtomicU32::new(1);
        if objects.pds.len() >= limits::PROTECTION_DOMAINS as usize {
            let text = "the embedded device allows a context {} protection domains";
            return Err(exhausted(text, limits::PROTECTION_DOMAINS));
        }
        let pd_handle = NEXT.fetch_add(1, Relaxed);
        objects.pds.insert(pd_handle, 0);
        Ok(AllocPdResp { pd_handle })
    }

    /// The errors that the kernel gives as a bare errno are bare here too, for the client to explain.
    pub(super) fn register(&self, objects: &mut Objects, register: RegMr) -> Result<RegMrResp> {
        let RegMr { start, length, hca_va, pd_handle: pd, access_flags: access, .. } = register;
        let node = self.node();
        let users = objects.pd(pd)?;
        let remote_writes = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        let writable = access.contains(Access::LOCAL_WRITE);
        if length == 0 || (remote_writes && !writable) {
            return Err(Error::from_errno(libc::EINVAL));
        }
        // Bits 20 to 29 are hints that a device may ignore.
        let served = Access::LOCAL_WRITE
            | Access::REMOTE_WRITE
            | Access::REMOTE_READ
            | Access::REMOTE_ATOMIC;
        if access.difference(served | Access::MW_BIND | Access::HUGETLB).bits() & !(0x3ff << 20)
            != 0
        {
            return Err(invalid("the embedded device does not have one of these access flags"));
        }
        if length > limits::REGION_BYTES {
            let text = "the region has {} bytes, but the embedded device allows {}";
            return Err(Error::with_numbers(
                ErrorKind::InvalidInput,
                text,
                [length, limits::REGION_BYTES],
            ));
        }
        if start % page_size() != hca_va % page_size() {
            return Err(invalid(
                "the address and the IOVA must have the same offset within a page",
            ));
        }
        let fits = |start: u64| start.checked_add(length + page_size()).is_some();
        if !fits(start) || !fits(hca_va) {
            return Err(invalid("the region runs past the end of the address space"));
        }
        let range = start..start + length;
        let charge =
            if node.faults.enforces_memlock() { Charge::new(&range)? } else { Charge::default() };
        let place = node.space.place_of(node.slot(), start, length);
        if place.is_none() && !is_accessible(&range, writable) {
            return Err(Error::from_errno(libc::EFAULT));
        }

        let index = self.member.take_index(Table::Mr)?;
        let record = node.tables().mr(index << 16);
        // Each region's key steps on from its own start, so a neighbouring or foreign key is wrong.
        let last = match record.last_key.load(Relaxed) {
            0 => (node.id.0 ^ index << 9).wrapping_mul(0x9e37_79b9) >> 16,
            last => last & 0xffff,
        };
        let key = index << 16 | (last % 0xffff + 1);
        record.last_key.store(key, Relaxed);
        record.pd.store(pd, Relaxed);
        record.access.store(access.bits(), Relaxed);
        record.iova.store(hca_va, Relaxed);
        record.len.store(length, Relaxed);
        record.address.store(start, Relaxed);
        record.place.store(place.unwrap_or(0), Relaxed);
        record.key.store(key, SeqCst);
        *users += 1;
        objects.mrs.insert(key, Mr { pd, _charge: charge });
        Ok(RegMrResp { mr_handle: key, lkey: key, rkey: key })
    }

    /// After a timeout the key stays dead, so only the transfer under way can still land.
    pub(super) fn deregister(&self, objects: &mut Objects, key: u32) -> Result<()> {
        let pd = objects.mrs.get(&key).ok_or_else(|| gone(key))?.pd;
        if !Host::own(self.node()).revoke(key, BRIEFLY) {
            return Err(stalled());
        }
        objects.mrs.remove(&key);
        objects.release_pd(pd);
        self.member.give_back(Table::Mr, key >> 16);
        Ok(())
    }

    pub(super) fn create_ah(
        &self,
        objects: &mut Objects,
        create: CreateAh,
    ) -> Result<CreateAhResp> {
        check_path(create.attr.into())?;
        let mut ahs = self.ahs.write().unwrap_or_else(PoisonError::into_inner);
        if ahs.len() >= limits::ADDRESS_HANDLES as usize {
            let text = "the embedded device allows a context {} address handles";
            return Err(exhausted(text, limits::ADDRESS_HANDLES));
        }
        *objects.pd(create.pd_handle)? += 1;
        while ahs.contains_key(&objects.next_ah) {
            objects.next_ah = objects.next_ah.wrapping_add(1);
        }
        let ah_handle = objects.next_ah;
        objects.next_ah = ah_handle.wrapping_add(1);
        ahs.insert(ah_handle, Ah { pd: create.pd_handle, attr: create.attr });
        Ok(CreateAhResp { ah_handle })
    }

    pub(super) fn destroy_ah(&self, objects: &mut Objects, handle: u32) -> Result<()> {
        let ah = self.ahs.write().unwrap_or_else(PoisonError::into_inner).remove(&handle);
        objects.release_pd(ah.ok_or_else(|| gone(handle))?.pd);
        Ok(())
    }
}
