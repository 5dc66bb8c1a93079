//! The adapter's part.

use anyhow::Result;
use connectx_stand_in::{Adapter, Send, Side};
use ib_bench::stand_in::connectx::cqe;
use ib_verbs::Context;
use ib_verbs::abi::Sge;
use mlx5::cqe::CqeOpcode;
use mlx5::wqe::{CtrlFlags, Data, INLINE_SEG, OCTOWORD, Opcode};
use zerocopy::FromBytes;

use crate::Outcome;
use crate::device::{self, message_len};
use crate::schedule::Pick;

pub(crate) struct Device {
    pub(crate) adapter: Adapter,
}

impl Device {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { adapter: Adapter::new(false)?.with_thread_domains()? })
    }

    pub(crate) fn open(&self, side: Side) -> Result<Context> {
        let adapter = self.adapter.clone();
        Ok(ib_verbs::Device::new("stand-in", "mlx5", move || adapter.open(side, &[])).open()?)
    }
}

/// Notes a WQE's data segments, and sums its other bytes but for the counter and any padding.
fn note(Send { ctrl, bytes, .. }: &Send, seen: &mut Outcome) {
    let is_one_sided = matches!(ctrl.opcode(), Opcode::RDMA_WRITE | Opcode::RDMA_READ);
    let wqe = &bytes[..usize::from(ctrl.octowords()) * OCTOWORD];
    let (header, payload) = wqe.split_at(OCTOWORD << u8::from(is_one_sided));
    let segments = <[Data]>::ref_from_bytes(payload).expect("they are whole octowords");
    let inline = match Sge::from(segments[0]).length.checked_sub(INLINE_SEG) {
        Some(len) => &payload[4..][..len as usize],
        None => {
            seen.sges.extend(segments.iter().copied().map(Sge::from));
            &[]
        }
    };
    seen.manner += header[3..].iter().chain(inline).map(|&it| u64::from(it)).sum::<u64>();
}

impl device::Device for Device {
    fn complete(&mut self, picks: &[Pick]) -> Outcome {
        let (adapter, mut seen) = (&self.adapter, Outcome::default());
        for (n, pick) in picks.iter().enumerate() {
            let qp = pick.qp.into();
            // SAFETY: the program is on this thread and keeps its queues. No CQE holds a message.
            unsafe {
                if pick.is_send {
                    let Some(send @ Send { counter, ctrl, .. }) = &adapter.take_send(qp) else {
                        continue;
                    };
                    note(send, &mut seen);
                    if ctrl.fm_ce_se.contains(CtrlFlags::CQ_UPDATE) {
                        adapter.complete(qp, *counter, Some(ctrl.opcode()), cqe(CqeOpcode::REQ, 0));
                    }
                } else if let Some(receive) = adapter.take_receive(qp) {
                    seen.sges.extend(receive.sges);
                    adapter.complete(
                        qp,
                        receive.counter,
                        None,
                        cqe(CqeOpcode::RESP_SEND, message_len(n)),
                    );
                }
            }
        }
        seen
    }
}
