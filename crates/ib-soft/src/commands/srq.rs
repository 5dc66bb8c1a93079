//! Receive queues: shared ones, and what a queue pair's own has in common with them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ib_provider::ring::Ring;
use ib_verbs::Result;
use ib_verbs::abi::*;
use ib_verbs::codec::{Destination, Request};

use super::cq::{check_room, check_size};
use super::reply::memory;
use super::{DeviceFile, Objects, Queue, gone, in_use, invalid, stalled};
use crate::limits;
use crate::member::{Block, Table};
use crate::shared::records::Kind;
use crate::wire::BRIEFLY;
use crate::wire::Host;
use crate::wire::rq::LockedRq;

fn check_depth(depth: u32) -> Result<()> {
    check_size("an SRQ holds 1 to {} receives, not {}", depth, 1..=limits::SRQ_DEPTH)
}

impl DeviceFile {
    pub(super) fn new_rq_ring(&self, depth: u32, max_sge: u32) -> Result<(Arc<Block>, Ring)> {
        check_size("a receive has up to {} scatter entries, not {}", max_sge, 0..=limits::SGES)?;
        self.new_ring(ipath::rq::geometry(depth, max_sge as u8))
    }

    pub(super) fn open_rq(&self, index: u32, pd: u32, ring: &Block, depth: u32, max_sge: u32) {
        let record = self.node().tables().rq(index);
        record.pd.store(pd, Relaxed);
        record.limit.store(0, Relaxed);
        record.depth.store(depth, Relaxed);
        record.max_sge.store(max_sge, Relaxed);
        record.bookmark.forget();
        record.ring.store(ring.place(), Relaxed);
    }

    pub(super) fn lock_rq(&self, index: u32) -> Result<LockedRq<'_>> {
        LockedRq::new(Host::own(self.node()), index, BRIEFLY).ok_or_else(stalled)
    }

    pub(super) fn create_srq(
        &self,
        objects: &mut Objects,
        create: CreateSrq,
    ) -> Result<(CreateSrqResp, u64)> {
        let CreateSrq { user_handle, pd_handle: pd, max_wr, max_sge, .. } = create;
        let route = objects.route(user_handle)?;
        let users = objects.pd(pd)?;
        check_depth(max_wr)?;
        let (ring, _) = self.new_rq_ring(max_wr, max_sge)?;
        let index = self.member.take_index(Table::Srq)?;
        *users += 1;
        self.open_rq(index, pd, &ring, max_wr, max_sge);
        // This drops any event left from the index's last use, since there is no route yet.
        self.node().collect(Kind::Rq, index);
        self.node().switchboard.connect((Kind::Rq, index), route);
        let offset = objects.announce(&ring);
        objects.srqs.insert(index, Queue { ring, users: 0 });
        Ok((CreateSrqResp { srq_handle: index, max_wr, max_sge, srqn: 0 }, offset))
    }

    /// # Safety
    ///
    /// The address in the driver's data, if there is one, must be valid for 8 bytes.
    pub(super) unsafe fn modify_srq(
        &self,
        objects: &mut Objects,
        request: &Request<'_>,
    ) -> Result<()> {
        let ModifySrq { srq_handle: index, attr_mask, max_wr, srq_limit } = request.command()?;
        objects.srq(index)?;
        let record = self.node().tables().rq(index);
        let chosen = |bit, asked, now| if attr_mask.contains(bit) { asked } else { now };
        let depth = chosen(SrqAttrMask::MAX_WR, max_wr, record.depth.load(Relaxed));
        if chosen(SrqAttrMask::LIMIT, srq_limit, record.limit.load(Relaxed)) > depth {
            return Err(invalid("an SRQ's limit cannot be above its depth"));
        }
        if attr_mask.contains(SrqAttrMask::MAX_WR) {
            let address =
                request.driver_data().first_chunk().map(|bytes| u64::from_ne_bytes(*bytes));
            // SAFETY: the caller says so.
            let out =
                address.map(|addr| unsafe { memory(Destination { addr, len: 8 }) }).transpose()?;
            let offset = self.resize_srq(objects, index, depth)?;
            out.into_iter().for_each(|out| out.copy_from_slice(&offset.to_ne_bytes()));
        }
        if attr_mask.contains(SrqAttrMask::LIMIT) {
            record.limit.store(srq_limit, Relaxed);
        }
        Ok(())
    }

    fn resize_srq(&self, objects: &mut Objects, index: u32, depth: u32) -> Result<u64> {
        check_depth(depth)?;
        let (block, ring) =
            self.new_rq_ring(depth, self.node().tables().rq(index).max_sge.load(Relaxed))?;
        let rq = self.lock_rq(index)?;
        let mut old = rq.reader().ok_or_else(|| invalid("the ring's indices are out of range"))?;
        check_room(old.waiting()?, depth)?;
        // SAFETY: no one else has the new ring yet, and it gets only receives that were posted.
        let mut new = unsafe { ipath::rq::Writer::new(ring) }?;
        old.take(usize::MAX, |request| _ = new.post(request.id, request.sges))?;
        rq.record.depth.store(depth, Relaxed);
        rq.record.ring.store(block.place(), Relaxed);
        drop(rq);
        objects.srq(index)?.ring = block.clone();
        Ok(objects.announce(&block))
    }

    pub(super) fn query_srq(&self, objects: &mut Objects, index: u32) -> Result<QuerySrqResp> {
        objects.srq(index)?;
        let record = self.node().tables().rq(index);
        let [max_wr, max_sge, srq_limit] =
            [&record.depth, &record.max_sge, &record.limit].map(|it| it.load(Relaxed));
        Ok(QuerySrqResp { max_wr, max_sge, srq_limit, reserved: 0 })
    }

    pub(super) fn destroy_srq(&self, objects: &mut Objects, index: u32) -> Result<DestroySrqResp> {
        in_use(objects.srqs.get(&index).ok_or_else(|| gone(index))?.users)?;
        self.lock_rq(index)?.record.ring.store(0, Relaxed);
        let (events_reported, _) = self.node().switchboard.disconnect((Kind::Rq, index));
        objects.release_pd(self.node().tables().rq(index).pd.load(Relaxed));
        objects.srqs.remove(&index);
        self.member.give_back(Table::Srq, index);
        Ok(DestroySrqResp { events_reported })
    }
}
