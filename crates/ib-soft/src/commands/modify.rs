//! Changing a queue pair's state and attributes.

use std::sync::atomic::Ordering::Relaxed;

use ib_types::Psn;
use ib_verbs::abi::{MigState, ModifyQp, QpAttrMask as Mask, QpState, QueryQpResp};
use ib_verbs::{Error, ErrorKind, Result, state};

use super::cq::check_size;
use super::memory::check_path;
use super::qp::STRAGGLERS;
use super::{DeviceFile, check_port, invalid};
use crate::limits;
use crate::shared::records::QpRecord;
use crate::wire::Host;

impl DeviceFile {
    pub(super) fn modify_qp(&self, change: &ModifyQp) -> Result<()> {
        let (node, mask) = (self.node(), change.attr_mask);
        self.with_qp(change.qp_handle, |qp| {
            let record = node.tables().qp(change.qp_handle);
            let status = record.status();
            let from = status.state();
            let to = if mask.contains(Mask::STATE) { change.qp_state } else { from };
            let refused = |cause: state::TransitionError| {
                Error::new(ErrorKind::InvalidInput, cause.to_string())
            };
            state::check(qp.settings.kind, from, to, mask).map_err(refused)?;
            if mask.contains(Mask::CUR_STATE) && change.cur_qp_state != from {
                return Err(invalid("the queue pair is not in the state that the command assumes"));
            }
            check_values(change)?;

            if to == QpState::RESET {
                return self.reset(qp).map(drop);
            }
            apply(change, &mut qp.settings.attributes, record);
            if to == QpState::RTR {
                record.established.store(0, Relaxed);
            }
            // If a peer has just failed the queue pair, it is as if that came a moment later.
            record.change(to, |now| now == status);
            if from != to {
                qp.owes_drain_event =
                    mask.contains(Mask::EN_SQD_ASYNC_NOTIFY) && change.en_sqd_async_notify != 0;
            }
            if to == QpState::ERR {
                Host::own(node).wait_for_visitors(change.qp_handle, STRAGGLERS);
            }
            qp.find_route(node);
            qp.run(node);
            Ok(())
        })
    }
}

fn check_values(change: &ModifyQp) -> Result<()> {
    let has = |bit| change.attr_mask.contains(bit);
    if has(Mask::ALT_PATH)
        || (has(Mask::PATH_MIG_STATE) && change.path_mig_state != MigState::MIGRATED)
    {
        return Err(invalid("the embedded device has one port, and so no alternate path"));
    }
    if has(Mask::PORT) {
        check_port(change.port_num)?;
    }
    if has(Mask::AV) {
        check_path(change.dest.into())?;
        if change.dest.dlid.is_multicast() {
            return Err(invalid("a connection's peer cannot have a multicast LID"));
        }
    }
    if has(Mask::PATH_MTU) && change.path_mtu.bytes().is_none_or(|bytes| bytes > 4096) {
        return Err(invalid("the MTU's code must be from 1 (256 bytes) to 5 (4096)"));
    }
    let bounds: [(Mask, &str, u32, u32); 8] = [
        (Mask::PKEY_INDEX, "the last P_Key index is {}, not {}", change.pkey_index.into(), 0),
        (Mask::DEST_QPN, "QP numbers go up to {}, not {}", change.dest_qp_num.get(), 0xff_ffff),
        (Mask::TIMEOUT, "the timeout goes up to {}, not {}", change.timeout.into(), 31),
        (
            Mask::MIN_RNR_TIMER,
            "the RNR timer goes up to {}, not {}",
            change.min_rnr_timer.into(),
            31,
        ),
        (Mask::RETRY_CNT, "retries go up to {}, not {}", change.retry_cnt.into(), 7),
        (Mask::RNR_RETRY, "RNR retries go up to {}, not {}", change.rnr_retry.into(), 7),
        (
            Mask::MAX_QP_RD_ATOMIC,
            "the initiator depth goes up to {}, not {}",
            change.max_rd_atomic.into(),
            limits::READ_DEPTH,
        ),
        (
            Mask::MAX_DEST_RD_ATOMIC,
            "responder resources go up to {}, not {}",
            change.max_dest_rd_atomic.into(),
            limits::READ_DEPTH,
        ),
    ];
    let mut given = bounds.into_iter().filter(|(bit, ..)| has(*bit));
    given.try_for_each(|(_, text, value, most)| check_size(text, value, 0..=most))
}

/// Takes over the attributes in the mask, and shows peers the ones that they check.
fn apply(change: &ModifyQp, qp: &mut QueryQpResp, record: &QpRecord) {
    macro_rules! take {
        ($($bit:ident => $field:ident $(= $convert:expr)?;)*) => {$(
            if change.attr_mask.contains(Mask::$bit) {
                qp.$field = $($convert)?(change.$field);
            }
        )*};
    }
    // As on hardware, packet numbers are cut to 24 bits and read depths come in powers of two.
    let cut = |psn: Psn| psn.wrapping_add(0);
    let round = |depth: u8| {
        if depth == 0 { 0 } else { depth.next_power_of_two() }
    };
    take! {
        ACCESS_FLAGS => qp_access_flags;
        PKEY_INDEX => pkey_index;
        PORT => port_num;
        QKEY => qkey;
        AV => dest;
        PATH_MTU => path_mtu;
        TIMEOUT => timeout;
        RETRY_CNT => retry_cnt;
        RNR_RETRY => rnr_retry;
        RQ_PSN => rq_psn = cut;
        SQ_PSN => sq_psn = cut;
        MAX_QP_RD_ATOMIC => max_rd_atomic = round;
        MAX_DEST_RD_ATOMIC => max_dest_rd_atomic = round;
        MIN_RNR_TIMER => min_rnr_timer;
        DEST_QPN => dest_qp_num;
    }
    record.access.store(qp.qp_access_flags.bits(), Relaxed);
    record.qkey.store(qp.qkey.get(), Relaxed);
    record.peer.store(qp.dest_qp_num.get(), Relaxed);
    record.mtu.store(qp.path_mtu.0.into(), Relaxed);
    record.rnr_timer.store(qp.min_rnr_timer.into(), Relaxed);
    record.responder_resources.store(qp.max_dest_rd_atomic.into(), Relaxed);
    if change.attr_mask.contains(Mask::RQ_PSN) {
        record.psn.0.store(qp.rq_psn.get(), Relaxed);
    }
}
