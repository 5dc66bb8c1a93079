//! How large the queues are. The program decides, and tells the kernel.

use ib_provider::{Capacity, Error, Result};
use ib_uverbs::abi::QpType;

use crate::abi::AllocUcontextResp;
use crate::ring::CqRing;
use crate::wqe::{Av, BASIC_BLOCK, Ctrl, Data, InlineData, MkeyContext, OCTOWORD, UmrCtrl};

/// A CQE names a WQE in 16 bits, so a ring's lap must be shorter than that.
const MAX_WQES: u64 = 1 << 15;
/// A send WQE states its size in 6 bits.
const MAX_SEND_WQE: u64 = 63 * OCTOWORD as u64;
const ENTRY: u64 = size_of::<Data>() as u64;

/// Fails with `text` unless `value` is at most `limit`.
pub(super) fn check(value: u32, limit: u64, text: &'static str) -> Result<u64> {
    if u64::from(value) > limit {
        return Err(Error::out_of_bounds(text, value as usize, limit as usize));
    }
    Ok(value.into())
}

/// The CQEs of a ring that holds so many `entries`.
pub(super) fn cq(entries: u32) -> Result<u32> {
    let text = "the number of entries is {}, but the device allows {}";
    if check(entries, u64::from(CqRing::MAX_SIZE) - 1, text)? == 0 {
        return Err(Error::invalid("it needs at least one entry"));
    }
    Ok((entries + 1).next_power_of_two())
}

/// A send queue, as libmlx5's `mlx5_calc_sq_size` makes it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SendSizes {
    pub(super) blocks: u32,
    /// How many of the largest WQEs fit.
    pub(super) depth: u32,
    pub(super) max_inline: u32,
}

impl SendSizes {
    pub(super) fn new(limits: &AllocUcontextResp, kind: QpType, asked: Capacity) -> Result<Self> {
        if asked.send_depth == 0 {
            return Ok(Self::default());
        }
        // A connected queue pair's longest header is that of a bind.
        let header = match kind {
            QpType::UD => size_of::<Ctrl>() + size_of::<Av>(),
            _ => size_of::<Ctrl>() + size_of::<UmrCtrl>() + size_of::<MkeyContext>() + BASIC_BLOCK,
        } as u64;
        let room = MAX_SEND_WQE.min(limits.max_sq_desc_sz.into()).saturating_sub(header);
        let count = size_of::<InlineData>() as u64;
        let text = "send_sges is {}, but the device allows {}";
        let list = check(asked.send_sges, room / ENTRY, text)? * ENTRY;
        let text = "max_inline is {}, but the device allows {}";
        let inline = check(asked.max_inline, room.saturating_sub(count), text)?;
        let payload = list.max(if inline > 0 { count + inline } else { 0 });
        let blocks = (header + payload).div_ceil(BASIC_BLOCK as u64);
        let most = MAX_WQES.min(limits.max_send_wqebb.into()) / blocks;
        let text = "send_depth is {}, but the device allows {} with these send_sges and max_inline";
        let total = (check(asked.send_depth, most, text)? * blocks).next_power_of_two();
        let wqe = MAX_SEND_WQE.min(blocks * BASIC_BLOCK as u64);
        let max_inline = wqe.saturating_sub(header + count) as u32;
        Ok(Self { blocks: total as u32, depth: (total / blocks) as u32, max_inline })
    }
}

/// A receive queue or an SRQ.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RecvSizes {
    pub(super) count: u32,
    /// The bytes of a WQE.
    pub(super) stride: u32,
}

impl RecvSizes {
    /// As libmlx5's `mlx5_calc_rq_size`.
    pub(super) fn of_qp(limits: &AllocUcontextResp, asked: Capacity) -> Result<Self> {
        if asked.recv_depth == 0 {
            return Ok(Self::default());
        }
        let text = "recv_depth is {}, but the device allows {}";
        let depth = check(asked.recv_depth, MAX_WQES.min(limits.max_recv_wr.into()), text)?;
        let text = "recv_sges is {}, but the device allows {}";
        let sges = check(asked.recv_sges, u64::from(limits.max_rq_desc_sz) / ENTRY, text)?;
        let stride = sges.next_power_of_two() * ENTRY;
        // The send queue follows, and must start on a basic block.
        let count = depth.next_power_of_two().max(BASIC_BLOCK as u64 / stride);
        Ok(Self { count: count as u32, stride: stride as u32 })
    }

    /// As the kernel's `mlx5_ib_create_srq`. One WQE is never posted, and each has a link.
    pub(super) fn of_srq(limits: &AllocUcontextResp, depth: u32, max_sge: u32) -> Result<Self> {
        let most = MAX_WQES.min(limits.max_srq_recv_wr.into()).saturating_sub(1);
        let depth = check(depth, most, "the depth is {}, but the device allows {}")?;
        let most = (u64::from(limits.max_rq_desc_sz) / ENTRY).saturating_sub(1);
        let sges = check(max_sge, most, "max_sge is {}, but the device allows {}")?;
        let [count, entries] = [depth, sges].map(|it| (it.max(1) + 1).next_power_of_two());
        Ok(Self { count: count as u32, stride: (entries * ENTRY) as u32 })
    }

    pub(super) fn bytes(self) -> usize {
        self.count as usize * self.stride as usize
    }
}
