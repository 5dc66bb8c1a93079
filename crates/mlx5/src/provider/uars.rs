//! A context's static UARs, and the registers in them.

use ib_provider::uverbs::Client;
use ib_provider::{Doorbell, Error, ErrorKind, Mapping, Result};
use ib_sys::page_size;

use crate::abi::{AllocUcontextResp, MmapCommand};
use crate::doorbell::{Bfreg, CQ_DOORBELL, NON_FP_BFREGS_PER_UAR, UAR_SIZE};
use crate::ring::Register;
use crate::wqe::BASIC_BLOCK;

/// How many BlueFlame registers a context asks for.
pub(super) const BFREGS: u32 = 16;
/// The kernel's `alloc_bfreg` gives each of the last so many to one queue pair alone. It shares the
/// others, and a shared one would need a lock for BlueFlame. Register 0 is a class of its own, and
/// older kernels hand out register 1 as a shared one even if it is among these.
pub(super) const LOW_LATENCY_BFREGS: u32 = BFREGS - 2;

#[derive(Debug)]
pub(super) struct Uars {
    pages: Vec<Mapping>,
    per_page: u32,
    bf_reg_size: u32,
    first_unshared: Bfreg,
}

impl Uars {
    pub(super) fn map(client: &Client, context: &AllocUcontextResp) -> Result<Self> {
        let (per_page, total) = (context.num_uars_per_page.max(1), context.tot_bfregs);
        let map = |index| {
            client.map(MmapCommand::REGULAR_PAGE.offset(index as u16, page_size()), page_size())
        };
        let count = total.div_ceil(NON_FP_BFREGS_PER_UAR).div_ceil(per_page).max(1);
        Ok(Self {
            pages: (0..count).map(map).collect::<Result<_>>()?,
            per_page,
            bf_reg_size: context.bf_reg_size,
            first_unshared: Bfreg::nth(total.saturating_sub(LOW_LATENCY_BFREGS).max(2)),
        })
    }

    /// Where CQs are armed.
    pub(super) fn cq_doorbell(&self) -> Result<Doorbell> {
        Doorbell::new(self.pages[0].clone(), CQ_DOORBELL)
    }

    /// The register that the kernel has given a queue pair, and its page.
    pub(super) fn register(&self, bfreg: Bfreg) -> Result<(Register, Mapping)> {
        let uar = (bfreg.uar() % self.per_page) as usize * UAR_SIZE;
        let (offset, size) = (uar + bfreg.offset(self.bf_reg_size), self.bf_reg_size as usize);
        let fits = |page: &&Mapping| {
            size.is_multiple_of(2 * BASIC_BLOCK) && offset + size.max(8) <= page.size()
        };
        let Some(page) = self.pages.get((bfreg.uar() / self.per_page) as usize).filter(fits) else {
            let text = "the kernel chose register {} of {} bytes, which the context does not have";
            let numbers = [bfreg.0.into(), size as u64];
            return Err(Error::with_numbers(ErrorKind::Protocol, text, numbers));
        };
        let half = if bfreg.0 >= self.first_unshared.0 { self.bf_reg_size / 2 } else { 0 };
        // SAFETY: the offset has just been checked.
        Ok((Register { start: unsafe { page.start().add(offset) }, half }, page.clone()))
    }
}
