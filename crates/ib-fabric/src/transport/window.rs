//! Binding and invalidating memory windows.
//!
//! A window is a region's record of its own, so a request that uses one is checked as any other is.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ib_sys::lock;
use ib_uverbs::abi::{Access, MwType, WcStatus, WrOpcode};

use super::outcome::{BUSY, Stop};
use super::protection::Rights;
use super::request::Bind;
use super::responder::Responder;
use super::transfer::Attempt;
use crate::shared::BRIEFLY;

const REFUSED: Stop = Stop::Local(WcStatus::MW_BIND_ERR);
/// The bits of a window's key that are the program's to choose.
const TAG: u32 = 0xff;

impl Attempt<'_> {
    /// Carries out a `BIND_MW` or a `LOCAL_INV`, by the rules of `ibv_bind_mw(3)`.
    pub(super) fn change_window(&self) -> Result<(), Stop> {
        let (view, qp, bind) = (self.home.view, self.qp, Bind::of(self.wr));
        let invalidates = self.wr.opcode == WrOpcode::LOCAL_INV;
        let key = if invalidates { self.wr.invalidate_rkey() } else { bind.key };
        let (mut windows, record) = (lock(&view.member.windows), view.tables().mr(key));
        let (window, old) = (windows.get_mut(&(key >> 16)), record.last_key.load(Relaxed));
        let is_meant = old | TAG == key | TAG && record.pd.load(Relaxed) == qp.spec.pd;
        let window = window.filter(|_| is_meant).ok_or(REFUSED)?;
        let (is_bound, is_type_2) = (record.key.load(SeqCst) != 0, window.kind == MwType::TYPE_2);
        let is_allowed = match (is_type_2, self.sges) {
            (false, _) => !invalidates,
            (true, []) => !is_bound || record.qp.load(Relaxed) == qp.number.get(),
            (true, _) => !is_bound,
        };
        if !is_allowed {
            return Err(REFUSED);
        }
        let writes = bind.access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        let need = Access::MW_BIND | if writes { Access::LOCAL_WRITE } else { Access::empty() };
        let find = |range| {
            let region =
                Rights { pd: qp.spec.pd, need }.region(view.tables(), self.sges[0].lkey)?;
            Some((region, region.offset_of(range)?))
        };
        let range = self.sges.first().map(|range| find(range).ok_or(REFUSED)).transpose()?;
        if !view.revoke(old, BRIEFLY) {
            return Err(BUSY);
        }
        record.last_key.store(key, Relaxed);
        let Some((region, offset)) = range else { return Ok(()) };
        // A region that is being deregistered takes the lock afterwards, and closes the window.
        window.region = region.key;
        let remote = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let access = bind.access & remote | region.access & Access::ON_DEMAND;
        let place = region.record.place.load(Relaxed);
        record.access.store(access.bits(), Relaxed);
        record.iova.store(bind.iova, Relaxed);
        record.len.store(self.sges[0].length.into(), Relaxed);
        record.address.store(region.record.address.load(Relaxed) + offset, Relaxed);
        record.place.store(if place == 0 { 0 } else { place + offset }, Relaxed);
        record.qp.store(if is_type_2 { qp.number.get() } else { 0 }, Relaxed);
        record.key.store(key, SeqCst);
        Ok(())
    }
}

/// Closes a type 2 window for a peer's `SEND_WITH_INV`, and says whether it was the responder's.
///
/// Only that peer could use it, and its earlier requests have ended. It may be done twice.
pub(super) fn invalidate(responder: &Responder<'_, '_>, key: u32) -> bool {
    let (tables, _, number) = responder.identity();
    let record = tables.mr(key);
    let is_own = record.last_key.load(Relaxed) == key && record.qp.load(Relaxed) == number.get();
    if is_own {
        let _ = record.key.compare_exchange(key, 0, SeqCst, Relaxed);
    }
    is_own
}
