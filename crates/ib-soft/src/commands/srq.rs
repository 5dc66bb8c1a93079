//! Shared receive queues.

use std::sync::Arc;

use ib_fabric::{Block, EventRoute, Mirror, Queue, Shape};
use ib_provider::ring::{Cursor, Ring};
use ib_verbs::Result;
use ib_verbs::abi::*;
use ib_verbs::codec::{Destination, Request};

use super::errors::{check_capacity, check_size, check_unused, gone, refuse_if};
use super::objects::{Objects, SharedQueue};
use super::reply::{WithRing, memory};
use crate::rings::{Adapters, rq_geometry};

impl Objects {
    /// The shape of a receive ring, shared or not.
    pub(super) fn rq_shape(&self, depth: u32, max_sge: u32) -> Result<Shape> {
        let text = "a receive has up to {} scatter entries, not {}";
        check_size(text, max_sge, 0..=self.model.sges.into())?;
        Ok(self.model.shape(depth, max_sge))
    }

    fn check_srq_depth(&self, depth: u32) -> Result<()> {
        check_size("an SRQ holds 1 to {} receives, not {}", depth, 1..=self.model.srq_depth)
    }

    pub(super) fn create_srq(&mut self, create: CreateSrq) -> WithRing<CreateSrqResp> {
        let CreateSrq { max_wr, max_sge, .. } = create;
        self.check_srq_depth(max_wr)?;
        let srq_handle = self.add_srq(&create, self.rq_shape(max_wr, max_sge)?, None)?;
        let ring = self.srq(srq_handle)?.ring().clone();
        Ok((CreateSrqResp { srq_handle, max_wr, max_sge, srqn: 0 }, self.announce(&ring)))
    }

    /// Makes an SRQ, and returns its handle.
    pub(super) fn add_srq(
        &mut self,
        create: &CreateSrq,
        shape: Shape,
        mirror: Option<Arc<dyn Mirror>>,
    ) -> Result<u32> {
        let (route, pd) =
            (EventRoute { mirror, ..self.route(create.user_handle)? }, create.pd_handle);
        self.pd(pd)?;
        let queue = Queue::receives(&self.node, shape, pd, route)?;
        *self.pd(pd)? += 1;
        let handle = queue.index();
        self.srqs.insert(handle, SharedQueue { queue, pd, users: 0 });
        Ok(handle)
    }

    /// # Safety
    ///
    /// The address in the driver's data, if there is one, must be valid for 8 bytes.
    pub(super) unsafe fn modify_srq(&mut self, request: &Request<'_>) -> Result<()> {
        let ModifySrq { srq_handle, attr_mask, max_wr, srq_limit } = request.command()?;
        let srq = self.srq(srq_handle)?;
        let chosen = |bit, asked, now| if attr_mask.contains(bit) { asked } else { now };
        let depth = chosen(SrqAttrMask::MAX_WR, max_wr, srq.shape().entries);
        let limit = chosen(SrqAttrMask::LIMIT, srq_limit, srq.limit());
        refuse_if(limit > depth, "an SRQ's limit cannot be above its depth")?;
        if attr_mask.contains(SrqAttrMask::MAX_WR) {
            let addr = request.driver_data().first_chunk().map(|bytes| u64::from_ne_bytes(*bytes));
            // SAFETY: the caller says so.
            let out =
                addr.map(|addr| unsafe { memory(Destination { addr, len: 8 }) }).transpose()?;
            self.check_srq_depth(depth)?;
            let ring = resize(self.srq(srq_handle)?, depth)?;
            let offset = self.announce(&ring);
            out.into_iter().for_each(|out| out.copy_from_slice(&offset.to_ne_bytes()));
        }
        if attr_mask.contains(SrqAttrMask::LIMIT) {
            self.srq(srq_handle)?.set_limit(srq_limit);
        }
        Ok(())
    }

    pub(super) fn query_srq(&mut self, handle: u32) -> Result<QuerySrqResp> {
        let srq = self.srq(handle)?;
        let (max_wr, max_sge) = (srq.shape().entries, srq.shape().max_sge.into());
        Ok(QuerySrqResp { max_wr, max_sge, srq_limit: srq.limit(), reserved: 0 })
    }

    pub(super) fn destroy_srq(&mut self, handle: u32) -> Result<DestroySrqResp> {
        let srq = self.srqs.get_mut(&handle).ok_or_else(|| gone(handle))?;
        check_unused(srq.users)?;
        let ((events_reported, _), pd) = (srq.queue.destroy()?, srq.pd);
        self.release_pd(pd);
        self.srqs.remove(&handle);
        Ok(DestroySrqResp { events_reported })
    }
}

fn resize(srq: &mut Queue<Adapters>, entries: u32) -> Result<Arc<Block<Adapters>>> {
    let [from, to] = [srq.shape(), Shape { entries, ..srq.shape() }].map(rq_geometry);
    srq.resize(entries, |old, new| {
        let (old, new) = (Ring::new(old, from)?, Ring::new(new, to)?);
        // SAFETY: the fabric keeps every other reader from the old ring. No one else has the new
        // one yet, and it gets only receives that were posted.
        let (mut old, mut new) =
            unsafe { (ipath::rq::Reader::new(old)?, ipath::rq::Writer::new(new)?) };
        check_capacity(old.waiting()?, entries)?;
        old.take(usize::MAX, |request| _ = new.post(request.id, request.sges))?;
        Ok(Cursor::default())
    })?;
    Ok(srq.ring().clone())
}
