//! Queue pairs.

use std::sync::Arc;

use ib_fabric::{EventRoute, Mirror, QpSpec, QueuePair, Receives, Shape};
use ib_verbs::abi::{QpAttrMask as Mask, *};
use ib_verbs::{Error, ErrorKind, Path, Result};
use zerocopy::IntoBytes;

use super::errors::{check_port, check_size, gone, refuse_if};
use super::objects::{Objects, Qp};
use super::reply::WithRing;
use crate::rings::Adapters;

/// The plain command for an extended one.
pub(super) fn plain_qp(create: &ExCreateQp) -> Result<CreateQp> {
    if !create.comp_mask.is_empty() || create.create_flags != 0 {
        let text = "the embedded device has no queue pair flags";
        return Err(Error::new(ErrorKind::Unsupported, text));
    }
    // The extended record starts as the plain one goes on after its response's address.
    let mut plain = CreateQp::default();
    let fields = &mut plain.as_mut_bytes()[size_of::<u64>()..];
    fields.copy_from_slice(&create.as_bytes()[..fields.len()]);
    Ok(plain)
}

/// The response that grants what was asked for.
fn granted(create: &CreateQp, pair: &QueuePair<Adapters>) -> CreateQpResp {
    let own = |size| if create.is_srq == 0 { size } else { 0 };
    CreateQpResp {
        qp_handle: pair.index(),
        qpn: pair.number(),
        max_send_wr: create.max_send_wr,
        max_recv_wr: own(create.max_recv_wr),
        max_send_sge: create.max_send_sge,
        max_recv_sge: own(create.max_recv_sge),
        max_inline_data: create.max_inline_data,
        reserved: 0,
    }
}

impl Objects {
    /// The queue pair that a command asks for, if its type is known and its parents exist.
    pub(super) fn qp_spec(&mut self, create: &CreateQp) -> Result<QpSpec> {
        if !matches!(create.qp_type, QpType::RC | QpType::UC | QpType::UD) {
            let text = "the embedded device has RC, UC and UD queue pairs";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        self.pd(create.pd_handle)?;
        self.cq(create.send_cq_handle)?;
        self.cq(create.recv_cq_handle)?;
        if create.is_srq != 0 {
            self.srq(create.srq_handle)?;
        }
        Ok(QpSpec {
            owner: self.id,
            port: self.model.port,
            kind: create.qp_type,
            pd: create.pd_handle,
            send_cq: create.send_cq_handle,
            recv_cq: create.recv_cq_handle,
            max_send_wr: create.max_send_wr,
            max_send_sge: create.max_send_sge,
            signals_all: create.sq_sig_all != 0,
            max_inline: create.max_inline_data,
            scatter_to_cqe: 0,
            fetches_wqes: false,
        })
    }

    /// Makes that queue pair. Unless it has an SRQ, its receive queue is as given.
    pub(super) fn add_qp(
        &mut self,
        create: &CreateQp,
        spec: QpSpec,
        (receives, mirror): (Shape, Option<Arc<dyn Mirror>>),
    ) -> Result<CreateQpResp> {
        let srq = (create.is_srq != 0).then_some(create.srq_handle);
        let route = EventRoute { mirror, ..self.route(create.user_handle)? };
        let from = srq.map_or(Receives::Own(receives), Receives::Shared);
        let pair = QueuePair::new(&self.node, spec, from, route)?;
        let created = granted(create, &pair);
        self.count_users(&spec, srq, 1);
        self.qps.insert(pair.index(), Qp { pair, spec, srq });
        Ok(created)
    }

    pub(super) fn create_qp(&mut self, create: CreateQp) -> WithRing<CreateQpResp> {
        let spec = self.qp_spec(&create)?;
        let (max_recv_wr, max_recv_sge) =
            if create.is_srq == 0 { (create.max_recv_wr, create.max_recv_sge) } else { (0, 0) };
        let text = "a queue holds up to {} requests, not {}";
        check_size(text, spec.max_send_wr.max(max_recv_wr), 0..=self.model.queue_depth)?;
        let text = "a send has up to {} scatter entries, not {}";
        check_size(text, spec.max_send_sge, 0..=self.model.sges.into())?;
        let text = "a send has up to {} bytes of inline data, not {}";
        check_size(text, spec.max_inline, 0..=self.model.inline_bytes)?;
        let created =
            self.add_qp(&create, spec, (self.rq_shape(max_recv_wr, max_recv_sge)?, None))?;
        let ring = self.qp(created.qp_handle)?.receives().map(|rq| rq.ring().clone());
        Ok((created, ring.map_or(0, |ring| self.announce(&ring))))
    }

    pub(super) fn create_qp_ex(&mut self, create: ExCreateQp) -> WithRing<ExCreateQpResp> {
        let (base, offset) = self.create_qp(plain_qp(&create)?)?;
        Ok((ExCreateQpResp { base, ..Default::default() }, offset))
    }

    pub(super) fn modify_qp(&mut self, change: &ModifyQp) -> Result<()> {
        let checked = check_values(self, change);
        self.qp(change.qp_handle)?.modify(change, || checked)
    }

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

fn check_values(objects: &Objects, change: &ModifyQp) -> Result<()> {
    let model = &objects.model;
    let has = |bit| change.attr_mask.contains(bit);
    let migrates = has(Mask::PATH_MIG_STATE) && change.path_mig_state != MigState::MIGRATED;
    let text = "the embedded device has one port, and so no alternate path";
    refuse_if(has(Mask::ALT_PATH) || migrates, text)?;
    if has(Mask::PORT) {
        check_port(model.port, change.port_num)?;
    }
    if has(Mask::AV) {
        objects.resolve(Path::from(change.dest).into())?;
        refuse_if(
            change.dest.dlid.is_multicast() && !model.port.is_roce(),
            "a connection's peer cannot have a multicast LID",
        )?;
    }
    if has(Mask::PATH_MTU) {
        let text = "the MTU's code must be from 1 (256 bytes) to {}, not {}";
        check_size(text, change.path_mtu.0.into(), 1..=model.port.mtu.0.into())?;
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
    let text = "the RNR timer goes up to {}, not {}";
    at_most(Mask::MIN_RNR_TIMER, text, change.min_rnr_timer, 31)?;
    at_most(Mask::RETRY_CNT, "retries go up to {}, not {}", change.retry_cnt, 7)?;
    at_most(Mask::RNR_RETRY, "RNR retries go up to {}, not {}", change.rnr_retry, 7)?;
    let text = "the initiator depth goes up to {}, not {}";
    at_most(Mask::MAX_QP_RD_ATOMIC, text, change.max_rd_atomic, model.read_depth)?;
    let text = "responder resources go up to {}, not {}";
    at_most(Mask::MAX_DEST_RD_ATOMIC, text, change.max_dest_rd_atomic, model.read_depth)
}
