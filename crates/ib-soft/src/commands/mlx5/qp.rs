//! A ConnectX's queue pairs.

use std::sync::Arc;

use ib_fabric::QpSpec;
use ib_verbs::Result;
use ib_verbs::abi::*;
use mlx5::abi::{self as driver, QpFlags};
use mlx5::device::{ReceiveQueue, SendQueue};
use mlx5::doorbell::{Bfreg, NON_FP_BFREGS_PER_UAR};
use mlx5::wqe::{BASIC_BLOCK, OCTOWORD};

use super::context::{RECEIVE_WQE, lacks};
use crate::commands::errors::{check_size, gone, refuse_if};
use crate::commands::objects::{Connectx, ConnectxQp, Objects};
use crate::commands::qp::plain_qp;
use crate::connectx::{Context, RqMirror, Sender, User};

/// More segments than a WQE can have, though its inline data cross the ring's end.
const SEGMENTS: u32 = 64;
/// The register that the kernel names to a queue pair that has chosen its own.
#[doc(alias = "MLX5_IB_INVALID_BFREG")]
const CHOSEN_BFREG: u32 = 1 << 31;

impl Objects {
    /// Checks the driver's data as `process_vendor_flags`, `set_rq_size` and `set_user_buf_size` do.
    fn check_rings(&mut self, data: &driver::CreateQp) -> Result<()> {
        let scatter = QpFlags::SCATTER_CQE | QpFlags::ALLOW_SCATTER_CQE;
        if !(scatter | QpFlags::SIGNATURE | QpFlags::BFREG_INDEX).contains(data.flags) {
            return Err(lacks("DC, tunnel offloads, packet-based credits or UAR objects"));
        }
        for count in [data.sq_wqe_count, data.rq_wqe_count] {
            check_size("a ring has up to {} entries, not {}", count, 0..=self.model.queue_depth)?;
            refuse_if(count.count_ones() > 1, "a ring has a power of two of entries")?;
        }
        let shifts = OCTOWORD.ilog2()..=RECEIVE_WQE.ilog2();
        let text = "a receive WQE has 16 to 512 bytes";
        refuse_if(data.rq_wqe_count > 0 && !shifts.contains(&data.rq_wqe_shift), text)?;
        let text = "the user index must be below 0xffffff";
        refuse_if(self.driver()?.has_uidx && data.uidx >= driver::DEFAULT_UIDX, text)
    }

    /// The register for a new queue pair, as in `alloc_bfreg`: a low-latency one of its own, or else
    /// the least used of the others, or else the first, which has no BlueFlame.
    fn bfreg(
        &mut self,
        data: &driver::CreateQp,
        adapter: &Context,
    ) -> Result<(u32, Option<Arc<()>>)> {
        let Connectx { bfregs, low_latency, .. } = self.driver()?;
        if data.flags.contains(QpFlags::BFREG_INDEX) {
            let page = data.bfreg_index.saturating_add(bfregs.len() as u32) / NON_FP_BFREGS_PER_UAR;
            refuse_if(!adapter.has_uar(page), "the register's page has not been mapped")?;
            return Ok((CHOSEN_BFREG, None));
        }
        let (shared, users) =
            (bfregs.len() - *low_latency, |at: &usize| Arc::strong_count(&bfregs[*at]) - 1);
        let own = (shared..bfregs.len()).find(|at| users(at) == 0);
        let chosen = own.or_else(|| (1..shared).min_by_key(users)).unwrap_or(0);
        Ok((Bfreg::nth(chosen as u32).0, Some(bfregs[chosen].clone())))
    }

    /// The longest message that the responder scatters to a CQE, and likewise for the requester, as
    /// in `create_user_qp` and `configure_requester_scat_cqe`.
    fn scatter_bytes(&mut self, spec: &QpSpec, flags: QpFlags) -> Result<[u32; 2]> {
        let is_allowed = spec.signals_all || flags.contains(QpFlags::ALLOW_SCATTER_CQE);
        let ends = [
            (spec.recv_cq, spec.kind != QpType::UD),
            (spec.send_cq, spec.kind == QpType::RC && is_allowed),
        ];
        let cqs = &self.driver()?.cqs;
        Ok(ends.map(|(cq, scatters)| {
            let cq = cqs.get(&cq).filter(|_| scatters && flags.contains(QpFlags::SCATTER_CQE));
            cq.map_or(0, |(mirror, _)| mirror.scatter_bytes())
        }))
    }

    /// # Safety
    ///
    /// The rings and the doorbell record must stay mapped until the queue pair is destroyed.
    pub(in crate::commands) unsafe fn mlx5_create_qp(
        &mut self,
        create: CreateQp,
        data: driver::CreateQp,
    ) -> Result<(CreateQpResp, driver::CreateQpResp)> {
        let spec = self.qp_spec(&create)?;
        self.check_rings(&data)?;
        let [scatter_to_cqe, scatter_bytes] = self.scatter_bytes(&spec, data.flags)?;
        // A WQE itself says whether it is signalled.
        let spec = QpSpec {
            max_send_wr: data.sq_wqe_count,
            max_send_sge: SEGMENTS,
            signals_all: false,
            max_inline: 0,
            scatter_to_cqe,
            fetches_wqes: true,
            ..spec
        };
        let entries = if create.is_srq == 0 { data.rq_wqe_count } else { 0 };
        let stride = if entries > 0 { 1 << data.rq_wqe_shift } else { 0 };
        let rq_len = u64::from(entries) * stride as u64;
        let sq_len = u64::from(data.sq_wqe_count) * BASIC_BLOCK as u64;
        let pinned = self.pin_queue(data.buf_addr, rq_len + sq_len, data.db_addr)?;
        let start = data.buf_addr + rq_len;
        // SAFETY: the caller says so. Neither end is used once the queue pair is destroyed.
        let (rq, sq) =
            unsafe { (pinned.memory(data.buf_addr, rq_len), pinned.memory(start, sq_len)) };
        let rq = ReceiveQueue::new(rq, stride, data.flags.contains(QpFlags::SIGNATURE));
        let receives = (create.is_srq == 0).then(|| RqMirror::new(rq));
        let shape = self.model.shape(entries, (stride / OCTOWORD) as u32);
        let inline = RegMr {
            start,
            length: sq_len,
            hca_va: start,
            pd_handle: spec.pd,
            ..Default::default()
        };
        self.with_adapter(|this, adapter| {
            let (bfreg_index, bfreg) = this.bfreg(&data, adapter)?;
            // SAFETY: likewise, and the region, which can only be read, goes with the queue pair.
            let region = unsafe { this.node.register(&inline) }?;
            let created = this.add_qp(&create, spec, (shape, receives.clone().map(|it| it as _)));
            let created = created.inspect_err(|_| _ = this.node.deregister(&region))?;
            let CreateQpResp { qp_handle: handle, qpn, .. } = created;
            let (ring, ring_key) = (SendQueue::new(sq, spec.kind, qpn), region.key());
            let sender = Sender {
                ring,
                qp: (handle, qpn),
                ring_key,
                scatter_bytes,
                receives: receives.clone(),
            };
            adapter.senders.insert(handle, sender);
            let driver = this.driver()?;
            let srqn = if create.is_srq == 0 { 0 } else { create.srq_handle };
            let index = if driver.has_uidx { data.uidx } else { srqn };
            let receives = receives.unwrap_or_else(|| driver.srqs[&srqn].0.clone());
            for cq in [spec.send_cq, spec.recv_cq] {
                driver.cqs[&cq].0.set_user(qpn, Some(User { index, receives: receives.clone() }));
            }
            driver.qps.insert(handle, ConnectxQp { ring: region, _pinned: pinned, _bfreg: bfreg });
            Ok((created, driver::CreateQpResp { bfreg_index, ..Default::default() }))
        })
    }

    /// # Safety
    ///
    /// As for [`mlx5_create_qp`](Self::mlx5_create_qp).
    pub(in crate::commands) unsafe fn mlx5_create_qp_ex(
        &mut self,
        create: ExCreateQp,
        data: driver::CreateQp,
    ) -> Result<(ExCreateQpResp, driver::CreateQpResp)> {
        // SAFETY: the contract is the same.
        let (base, register) = unsafe { self.mlx5_create_qp(plain_qp(&create)?, data) }?;
        Ok((ExCreateQpResp { base, ..Default::default() }, register))
    }

    /// As `mlx5_ib_query_qp` does, it leaves the send queue's sizes to the library.
    pub(in crate::commands) fn mlx5_query_qp(&mut self, handle: u32) -> Result<QueryQpResp> {
        Ok(QueryQpResp { max_send_wr: 0, max_send_sge: 0, ..self.qp(handle)?.query() })
    }

    pub(in crate::commands) fn mlx5_modify_qp(&mut self, change: ModifyQp) -> Result<()> {
        // The adapter keeps the depth's logarithm, so it has no depth of 0.
        let change = ModifyQp { max_rd_atomic: change.max_rd_atomic.max(1), ..change };
        self.with_adapter(|this, adapter| {
            let handle = change.qp_handle;
            let modified = this.modify_qp(&change);
            let (Some(qp), Some(sender)) =
                (this.qps.get(&handle), adapter.senders.get_mut(&handle))
            else {
                return modified;
            };
            let receives = sender.receives.as_ref().zip(qp.pair.receives());
            if qp.pair.state() == QpState::RESET {
                // The program zeroes the doorbell record only after this command.
                sender.ring.rewind(0);
                receives.inspect(|(mirror, _)| mirror.stop());
                this.show_completions(&qp.spec);
                // Until then, the responder's thread may have copied more receives to the emptied ring.
                let attr_mask = QpAttrMask::STATE;
                let again = ModifyQp {
                    qp_handle: handle,
                    attr_mask,
                    qp_state: QpState::RESET,
                    ..ModifyQp::default()
                };
                this.modify_qp(&again)?;
            } else {
                receives.map_or(Ok(()), |(mirror, queue)| mirror.start(queue))?;
                adapter.has_backlog = true;
            }
            modified
        })
    }

    /// Puts a queue pair's last completions where its program will look for them, to remove them.
    fn show_completions(&self, spec: &QpSpec) {
        [spec.send_cq, spec.recv_cq].into_iter().for_each(|cq| self.node.member().sync_cq(cq));
    }

    pub(in crate::commands) fn mlx5_destroy_qp(&mut self, handle: u32) -> Result<DestroyQpResp> {
        let qp = self.qps.get(&handle).ok_or_else(|| gone(handle))?;
        let (spec, qpn) = (qp.spec, qp.pair.number());
        self.with_adapter(|this, adapter| {
            let destroyed = this.destroy_qp(handle)?;
            adapter.senders.remove(&handle);
            this.show_completions(&spec);
            let driver = this.driver()?;
            [spec.send_cq, spec.recv_cq].iter().for_each(|cq| driver.cqs[cq].0.set_user(qpn, None));
            // Only its own requests, which have ended, can have been reading the ring.
            driver.qps.remove(&handle).map_or(Ok(()), |qp| this.node.deregister(&qp.ring))?;
            Ok(destroyed)
        })
    }
}
