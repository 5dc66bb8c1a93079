//! A ConnectX's shared receive queues.

use ib_verbs::Result;
use ib_verbs::abi::*;
use mlx5::abi as driver;
use mlx5::device::ReceiveQueue;
use mlx5::wqe::OCTOWORD;

use crate::commands::errors::{check_size, refuse_if};
use crate::commands::objects::Objects;
use crate::connectx::RqMirror;

impl Objects {
    /// As in `mlx5_ib_create_srq`, the ring's size follows from what is asked.
    ///
    /// # Safety
    ///
    /// The ring and the doorbell record must stay mapped until the SRQ is destroyed.
    pub(in crate::commands) unsafe fn mlx5_create_srq(
        &mut self,
        create: CreateSrq,
        data: driver::CreateSrq,
    ) -> Result<(CreateSrqResp, driver::CreateSrqResp)> {
        check_size(
            "an SRQ holds up to {} receives, not {}",
            create.max_wr,
            0..=self.model.srq_depth,
        )?;
        let text = "a receive has up to {} scatter entries, not {}";
        check_size(text, create.max_sge, 0..=u32::from(self.model.sges) + 1)?;
        let entries = (create.max_wr + 1).next_power_of_two();
        let segments = (create.max_sge + 1).next_power_of_two().max(2);
        let stride = segments as usize * OCTOWORD;
        let len = u64::from(entries) * stride as u64;
        let pinned = self.pin_queue(data.buf_addr, len, data.db_addr)?;
        // SAFETY: the caller says so, and the mirror is not called once the SRQ is destroyed.
        let mirror = RqMirror::new(ReceiveQueue::shared(
            unsafe { pinned.memory(data.buf_addr, len) },
            stride,
        ));
        let shape = self.model.shape(entries, segments - 1);
        let srq_handle = self.add_srq(&create, shape, Some(mirror.clone()))?;
        mirror.start(self.srq(srq_handle)?)?;
        self.driver()?.srqs.insert(srq_handle, (mirror, pinned));
        let created =
            CreateSrqResp { srq_handle, max_wr: entries - 1, max_sge: create.max_sge, srqn: 0 };
        Ok((created, driver::CreateSrqResp { srqn: srq_handle, reserved: 0 }))
    }

    pub(in crate::commands) fn mlx5_modify_srq(&mut self, change: ModifySrq) -> Result<()> {
        let srq = self.srq(change.srq_handle)?;
        refuse_if(
            change.attr_mask.contains(SrqAttrMask::MAX_WR),
            "a ConnectX cannot resize an SRQ",
        )?;
        if change.attr_mask.contains(SrqAttrMask::LIMIT) {
            let text = "an SRQ's limit cannot be above its depth";
            refuse_if(change.srq_limit >= srq.shape().entries, text)?;
            srq.set_limit(change.srq_limit);
        }
        Ok(())
    }

    pub(in crate::commands) fn mlx5_query_srq(&mut self, handle: u32) -> Result<QuerySrqResp> {
        self.query_srq(handle).map(|srq| QuerySrqResp { max_wr: srq.max_wr - 1, ..srq })
    }

    pub(in crate::commands) fn mlx5_destroy_srq(&mut self, handle: u32) -> Result<DestroySrqResp> {
        let destroyed = self.destroy_srq(handle)?;
        self.driver()?.srqs.remove(&handle);
        Ok(destroyed)
    }
}
