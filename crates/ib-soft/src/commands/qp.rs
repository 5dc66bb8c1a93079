//! Queue pairs.

use ib_fabric::{QpSpec, QueuePair, Receives};
use ib_verbs::abi::{QpAttrMask as Mask, *};
use ib_verbs::{Error, ErrorKind, Result};
use zerocopy::IntoBytes;

use super::errors::{check_size, gone};
use super::file::DeviceFile;
use super::objects::{Objects, Qp};

impl DeviceFile {
    pub(super) fn create_qp(
        &self,
        objects: &mut Objects,
        create: CreateQp,
    ) -> Result<(CreateQpResp, u64)> {
        let spec = QpSpec {
            owner: self.id,
            port: self.model.port,
            kind: create.qp_type,
            pd: create.pd_handle,
            send_cq: create.send_cq_handle,
            recv_cq: create.recv_cq_handle,
            max_send_wr: create.max_send_wr,
            max_send_sge: create.max_send_sge,
            signals_all: create.sq_sig_all != 0,
        };
        if !matches!(spec.kind, QpType::RC | QpType::UC | QpType::UD) {
            let text = "the embedded device has RC, UC and UD queue pairs";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        let route = objects.route(create.user_handle)?;
        let srq = (create.is_srq != 0).then_some(create.srq_handle);
        objects.pd(spec.pd)?;
        objects.cq(spec.send_cq)?;
        objects.cq(spec.recv_cq)?;
        srq.map(|srq| objects.srq(srq)).transpose()?;
        let QpSpec { max_send_wr, max_send_sge, .. } = spec;
        let (max_recv_wr, max_recv_sge) =
            srq.map_or((create.max_recv_wr, create.max_recv_sge), |_| (0, 0));
        for depth in [max_send_wr, max_recv_wr] {
            check_size(
                "a queue holds up to {} requests, not {}",
                depth,
                0..=self.model.queue_depth,
            )?;
        }
        let text = "a send has up to {} scatter entries, not {}";
        check_size(text, max_send_sge, 0..=self.model.sges.into())?;
        let own = Receives::Own(self.rq_shape(max_recv_wr, max_recv_sge)?);
        let pair = QueuePair::new(&self.node, spec, srq.map_or(own, Receives::Shared), route)?;

        let offset = pair.receives().map_or(0, |rq| objects.announce(rq.ring()));
        let created = CreateQpResp {
            qp_handle: pair.index(),
            qpn: pair.number(),
            max_send_wr,
            max_recv_wr,
            max_send_sge,
            max_recv_sge,
            ..Default::default()
        };
        objects.count_users(&spec, srq, 1);
        objects.qps.insert(pair.index(), Qp { pair, spec, srq });
        Ok((created, offset))
    }

    pub(super) fn create_qp_ex(
        &self,
        objects: &mut Objects,
        create: ExCreateQp,
    ) -> Result<(ExCreateQpResp, u64)> {
        if !create.comp_mask.is_empty() || create.create_flags != 0 {
            let text = "the embedded device has no queue pair flags";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        // The extended record starts as the plain one goes on after its response's address.
        let mut plain = CreateQp::default();
        let fields = &mut plain.as_mut_bytes()[size_of::<u64>()..];
        fields.copy_from_slice(&create.as_bytes()[..fields.len()]);
        let (base, offset) = self.create_qp(objects, plain)?;
        Ok((ExCreateQpResp { base, ..Default::default() }, offset))
    }

    pub(super) fn modify_qp(&self, objects: &mut Objects, change: &ModifyQp) -> Result<()> {
        objects.qp(change.qp_handle)?.modify(change, || self.check_values(change))
    }

    fn check_values(&self, change: &ModifyQp) -> Result<()> {
        let has = |bit| change.attr_mask.contains(bit);
        let migrates = has(Mask::PATH_MIG_STATE) && change.path_mig_state != MigState::MIGRATED;
        if has(Mask::ALT_PATH) || migrates {
            return Err(Error::invalid(
                "the embedded device has one port, and so no alternate path",
            ));
        }
        if has(Mask::PORT) {
            self.check_port(change.port_num)?;
        }
        if has(Mask::AV) {
            self.check_path(change.dest.into())?;
            if change.dest.dlid.is_multicast() {
                return Err(Error::invalid("a connection's peer cannot have a multicast LID"));
            }
        }
        if has(Mask::PATH_MTU) {
            let text = "the MTU's code must be from 1 (256 bytes) to {}, not {}";
            check_size(text, change.path_mtu.0.into(), 1..=self.model.port.mtu.0.into())?;
        }
        if has(Mask::DEST_QPN) {
            check_size("QP numbers go up to {}, not {}", change.dest_qp_num.get(), 0..=0xff_ffff)?;
        }
        if has(Mask::PKEY_INDEX) {
            check_size("the last P_Key index is {}, not {}", change.pkey_index.into(), 0..=0)?;
        }
        let at_most = |bit, text, value: u8, most: u8| {
            check_size(text, if has(bit) { value.into() } else { 0 }, 0..=most.into())
        };
        at_most(Mask::TIMEOUT, "the timeout goes up to {}, not {}", change.timeout, 31)?;
        at_most(
            Mask::MIN_RNR_TIMER,
            "the RNR timer goes up to {}, not {}",
            change.min_rnr_timer,
            31,
        )?;
        at_most(Mask::RETRY_CNT, "retries go up to {}, not {}", change.retry_cnt, 7)?;
        at_most(Mask::RNR_RETRY, "RNR retries go up to {}, not {}", change.rnr_retry, 7)?;
        let text = "the initiator depth goes up to {}, not {}";
        at_most(Mask::MAX_QP_RD_ATOMIC, text, change.max_rd_atomic, self.model.read_depth)?;
        let text = "responder resources go up to {}, not {}";
        at_most(Mask::MAX_DEST_RD_ATOMIC, text, change.max_dest_rd_atomic, self.model.read_depth)
    }
}

impl Objects {
    pub(super) fn destroy_qp(&mut self, handle: u32) -> Result<DestroyQpResp> {
        let qp = self.qps.get_mut(&handle).ok_or_else(|| gone(handle))?;
        let (events_reported, spec, srq) = (qp.pair.destroy()?, qp.spec, qp.srq);
        self.count_users(&spec, srq, -1);
        self.qps.remove(&handle);
        Ok(DestroyQpResp { events_reported })
    }

    /// Counts a queue pair in or out of the users of its parents.
    fn count_users(&mut self, qp: &QpSpec, srq: Option<u32>, step: i32) {
        let count = |users: &mut u32| *users = users.wrapping_add_signed(step);
        self.pds.entry(qp.pd).and_modify(count);
        self.cqs.entry(qp.send_cq).and_modify(|cq| count(&mut cq.users));
        self.cqs.entry(qp.recv_cq).and_modify(|cq| count(&mut cq.users));
        srq.map(|srq| self.srqs.entry(srq).and_modify(|srq| count(&mut srq.users)));
    }
}
