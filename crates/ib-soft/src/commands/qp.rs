//! Making, querying and destroying queue pairs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ib_types::Psn;
use ib_verbs::abi::*;
use ib_verbs::{Error, ErrorKind, Result};

use super::cq::check_size;
use super::{DeviceFile, Objects, gone, invalid, unknown};
use crate::limits;
use crate::member::{Block, Table, lock};
use crate::shared::records::Kind;
use crate::wire::Host;
use crate::wire::{Requester, Settings};

/// How long a queue pair that is closing waits for one-sided requests that found it open. Their
/// regions' own checks keep memory safe, so it goes on afterwards either way.
pub(super) const STRAGGLERS: Duration = Duration::from_millis(100);

pub(super) struct Qp {
    /// Its receive ring, unless it has an SRQ.
    _ring: Option<Arc<Block>>,
    /// The indices of its multicast attachments.
    pub(super) attachments: Vec<u32>,
}

impl DeviceFile {
    /// Runs `use_qp` with one of this file's queue pairs locked.
    #[inline(always)]
    pub(super) fn with_qp<T>(
        &self,
        handle: u32,
        use_qp: impl FnOnce(&mut Requester) -> Result<T>,
    ) -> Result<T> {
        if let Some(cell) = self.node().qp(handle)
            && let Some(qp) = &mut *lock(cell)
            && qp.settings.owner == self.id
        {
            return use_qp(qp);
        }
        Err(unknown("no queue pair has handle {}", handle))
    }

    pub(super) fn create_qp(
        &self,
        objects: &mut Objects,
        create: CreateQp,
    ) -> Result<(CreateQpResp, u64)> {
        let CreateQp {
            qp_type: kind,
            pd_handle: pd,
            send_cq_handle: send_cq,
            recv_cq_handle: recv_cq,
            ..
        } = create;
        let CreateQp { max_send_wr, max_send_sge, .. } = create;
        if !matches!(kind, QpType::RC | QpType::UC | QpType::UD) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the embedded device has RC, UC and UD queue pairs",
            ));
        }
        let route = objects.route(create.user_handle)?;
        let srq = (create.is_srq != 0).then_some(create.srq_handle);
        objects.pd(pd)?;
        objects.cq(send_cq)?;
        objects.cq(recv_cq)?;
        srq.map(|srq| objects.srq(srq)).transpose()?;
        let (max_recv_wr, max_recv_sge) =
            srq.map_or((create.max_recv_wr, create.max_recv_sge), |_| (0, 0));
        for depth in [max_send_wr, max_recv_wr] {
            check_size("a queue holds up to {} requests, not {}", depth, 0..=limits::QUEUE_DEPTH)?;
        }
        check_size("a send has up to {} scatter entries, not {}", max_send_sge, 0..=limits::SGES)?;
        let ring = srq
            .is_none()
            .then(|| self.new_rq_ring(max_recv_wr, max_recv_sge))
            .transpose()?
            .map(|it| it.0);
        let index = self.member.take_index(Table::Qp)?;

        let (node, rq) = (self.node(), srq.unwrap_or(index));
        ring.iter().for_each(|ring| self.open_rq(index, pd, ring, max_recv_wr, max_recv_sge));
        let record = node.tables().qp(index);
        record.kind.store(kind.0.into(), Relaxed);
        record.pd.store(pd, Relaxed);
        record.recv_cq.store(recv_cq, Relaxed);
        record.rq.store(rq, Relaxed);
        record.managed.store(0, Relaxed);
        record.psn.0.store(0, Relaxed);
        // This drops any event left from the index's last use, since there is no route yet.
        node.collect(Kind::Qp, index);
        node.switchboard.connect((Kind::Qp, index), route);

        let (sq_sig_all, number) = (create.sq_sig_all, node.slot().qpn(index));
        let attributes = QueryQpResp {
            max_send_wr,
            max_recv_wr,
            max_send_sge,
            max_recv_sge,
            sq_sig_all,
            ..Default::default()
        };
        let settings =
            Settings { owner: self.id, index, number, kind, pd, send_cq, recv_cq, rq, attributes };
        objects.count_users(&settings, 1);
        node.install_qp(index, Requester::new(settings));
        let offset = ring.as_ref().map_or(0, |ring| objects.announce(ring));
        objects.qps.insert(index, Qp { _ring: ring, attachments: Vec::new() });
        let created = CreateQpResp {
            qp_handle: index,
            qpn: number,
            max_send_wr,
            max_recv_wr,
            max_send_sge,
            max_recv_sge,
            ..Default::default()
        };
        Ok((created, offset))
    }

    pub(super) fn create_qp_ex(
        &self,
        objects: &mut Objects,
        create: ExCreateQp,
    ) -> Result<(ExCreateQpResp, u64)> {
        if !create.comp_mask.is_empty() || create.create_flags != 0 {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the embedded device has no queue pair flags",
            ));
        }
        // The extended record starts as the plain one goes on after its response's address.
        let mut plain = CreateQp::default();
        let fields = &mut zerocopy::IntoBytes::as_mut_bytes(&mut plain)[size_of::<u64>()..];
        fields.copy_from_slice(&zerocopy::IntoBytes::as_bytes(&create)[..fields.len()]);
        let (base, offset) = self.create_qp(objects, plain)?;
        Ok((ExCreateQpResp { base, ..Default::default() }, offset))
    }

    pub(super) fn query_qp(&self, handle: u32) -> Result<QueryQpResp> {
        self.with_qp(handle, |qp| {
            let record = self.node().tables().qp(handle);
            let state = record.status().state();
            Ok(QueryQpResp {
                qp_state: state,
                cur_qp_state: state,
                rq_psn: Psn::new(record.psn.0.load(Relaxed)),
                sq_draining: (state == QpState::SQD && qp.is_under_way()).into(),
                ..qp.settings.attributes
            })
        })
    }

    pub(super) fn destroy_qp(&self, objects: &mut Objects, index: u32) -> Result<DestroyQpResp> {
        if !objects.qps.get(&index).ok_or_else(|| gone(index))?.attachments.is_empty() {
            return Err(
                invalid("it is still attached to a multicast group").with_errno(libc::EBUSY)
            );
        }
        let node = self.node();
        self.with_qp(index, |qp| {
            self.reset(qp)?.inspect(|rq| rq.record.ring.store(0, Relaxed));
            objects.count_users(&qp.settings, -1);
            Ok(())
        })?;
        drop(node.qp(index).map(|cell| lock(cell).take()));
        let (events_reported, _) = node.switchboard.disconnect((Kind::Qp, index));
        objects.qps.remove(&index);
        self.member.give_back(Table::Qp, index);
        Ok(DestroyQpResp { events_reported })
    }

    /// Moves to RESET and forgets all requests. Returns the queue pair's own receive queue, locked.
    pub(super) fn reset(
        &self,
        qp: &mut Requester,
    ) -> Result<Option<crate::wire::rq::LockedRq<'_>>> {
        let (node, index) = (self.node(), qp.settings.index);
        node.tables().qp(index).change(QpState::RESET, |now| now.state() != QpState::RESET);
        qp.clear(node);
        // A message on its way into an SRQ sees the new generation, and leaves the receive there.
        let rq = (!qp.settings.has_srq()).then(|| self.lock_rq(index)).transpose()?;
        rq.iter().for_each(|rq| rq.clear());
        Host::own(node).wait_for_visitors(index, STRAGGLERS);
        Ok(rq)
    }
}

impl Objects {
    /// Counts a queue pair in or out of the users of its parents.
    fn count_users(&mut self, qp: &Settings, step: i32) {
        let count = |users: &mut u32| *users = users.wrapping_add_signed(step);
        self.pds.entry(qp.pd).and_modify(count);
        self.cqs.entry(qp.send_cq).and_modify(|cq| count(&mut cq.users));
        self.cqs.entry(qp.recv_cq).and_modify(|cq| count(&mut cq.users));
        self.srqs.entry(qp.rq).and_modify(|srq| count(&mut srq.users));
    }
}
