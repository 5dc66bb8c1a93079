//! A ConnectX's completion queues.

use ib_fabric::Shape;
use ib_verbs::Result;
use ib_verbs::abi::*;
use mlx5::abi as driver;
use mlx5::device::CompletionQueue;

use super::context::lacks;
use crate::commands::cq::plain_cq;
use crate::commands::errors::{check_size, refuse_if, unknown};
use crate::commands::objects::Objects;

impl Objects {
    /// As in `mlx5_ib_create_cq`, the ring has a power of two of entries, and more than was asked.
    /// Returns the shape of the fabric's ring, and the bytes of the program's.
    fn mlx5_cq_size(&self, asked: u32, stride: u32) -> Result<(Shape, u64)> {
        check_size("a CQ has up to {} entries, not {}", asked, 0..=self.model.cq_entries)?;
        refuse_if(!matches!(stride, 64 | 128), "a CQE has 64 bytes or 128")?;
        let entries = (asked + 1).next_power_of_two();
        Ok((self.model.shape(entries, 0), u64::from(entries) * u64::from(stride)))
    }

    /// # Safety
    ///
    /// The ring and the doorbell record must stay mapped until the CQ is destroyed.
    pub(in crate::commands) unsafe fn mlx5_create_cq(
        &mut self,
        create: CreateCq,
        flags: CqFlags,
        data: driver::CreateCq,
    ) -> Result<(CreateCqResp, driver::CreateCqResp)> {
        if data.cqe_comp_en != 0 || !data.flags.is_empty() {
            return Err(lacks("compressed or padded CQEs, real-time stamps or UAR objects"));
        }
        let (shape, len) = self.mlx5_cq_size(create.cqe, data.cqe_size)?;
        let pinned = self.pin_queue(data.buf_addr, len, data.db_addr)?;
        // SAFETY: the caller says so, and the mirror is not called once the CQ is destroyed.
        let ring = CompletionQueue::new(
            unsafe { pinned.memory(data.buf_addr, len) },
            data.cqe_size as usize,
        );
        self.with_adapter(|this, adapter| {
            let mirror = adapter.mirror(ring, flags.contains(CqFlags::IGNORE_OVERRUN));
            let cq_handle = this.add_cq(&create, shape, Some(mirror.clone()))?;
            mirror.attach(this.cq(cq_handle)?)?;
            if create.comp_channel >= 0 {
                adapter.armable.insert(cq_handle, mirror.clone());
            }
            this.driver()?.cqs.insert(cq_handle, (mirror, pinned));
            // A doorbell holds the CQ's number, and must not be all zeroes.
            let number = driver::CreateCqResp { cqn: cq_handle + 1, reserved: 0 };
            Ok((CreateCqResp { cq_handle, cqe: shape.entries - 1 }, number))
        })
    }

    /// # Safety
    ///
    /// As for [`mlx5_create_cq`](Self::mlx5_create_cq).
    pub(in crate::commands) unsafe fn mlx5_create_cq_ex(
        &mut self,
        create: ExCreateCq,
        data: driver::CreateCq,
    ) -> Result<(ExCreateCqResp, driver::CreateCqResp)> {
        let plain = plain_cq(&create, CqFlags::TIMESTAMP_COMPLETION | CqFlags::IGNORE_OVERRUN)?;
        // SAFETY: the contract is the same.
        let (base, number) = unsafe { self.mlx5_create_cq(plain, create.flags, data) }?;
        Ok((ExCreateCqResp { base, ..Default::default() }, number))
    }

    /// # Safety
    ///
    /// As for [`mlx5_create_cq`](Self::mlx5_create_cq), for the new ring.
    pub(in crate::commands) unsafe fn mlx5_resize_cq(
        &mut self,
        ResizeCq { cq_handle, cqe, .. }: ResizeCq,
        data: driver::ResizeCq,
    ) -> Result<ResizeCqResp> {
        let cq = self.driver()?.cqs.get(&cq_handle).map(|(mirror, it)| (mirror.clone(), it.record));
        let (mirror, record) = cq.ok_or_else(|| unknown("no CQ has handle {}", cq_handle))?;
        let stride = u32::from(data.cqe_size);
        refuse_if(cqe == 0, "a CQ has at least one entry")?;
        // Its queue pairs scatter as much as they did.
        refuse_if(stride / 2 < mirror.scatter_bytes(), "a resize cannot make the CQEs smaller")?;
        let (shape, len) = self.mlx5_cq_size(cqe, stride)?;
        if shape != self.cq(cq_handle)?.shape() {
            let pinned = self.pin_queue(data.buf_addr, len, record)?;
            // SAFETY: the caller says so.
            let ring = (unsafe { pinned.memory(data.buf_addr, len) }, stride as usize);
            let resized = self
                .cq(cq_handle)?
                .resize(shape.entries, |_, new| mirror.resize((new, shape), ring));
            self.node.member().sync_cq(cq_handle);
            resized?;
            self.driver()?.cqs.insert(cq_handle, (mirror, pinned));
        }
        Ok(ResizeCqResp { cqe: shape.entries - 1, reserved: 0 })
    }

    pub(in crate::commands) fn mlx5_destroy_cq(&mut self, handle: u32) -> Result<DestroyCqResp> {
        self.with_adapter(|this, adapter| {
            let destroyed = this.destroy_cq(handle)?;
            adapter.armable.remove(&handle);
            this.driver()?.cqs.remove(&handle);
            Ok(destroyed)
        })
    }
}
