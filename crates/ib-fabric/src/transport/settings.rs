//! What a queue pair was made with and has been set to, and what follows from that for a request.

use std::sync::atomic::Ordering::Relaxed;

use ib_types::{Psn, Qpn};
use ib_uverbs::abi::{ModifyQp, QpAttrMask as Mask, QpType, QueryQpResp};
use ib_uverbs::abi::{SendFlags, SendWr, Wc, WcOpcode, WcStatus, WrOpcode};

use super::request::{completes_as, is_atomic};
use crate::port::{Address, Port};
use crate::shared::{QpRecord, Slot};

/// What a queue pair is made with.
#[derive(Clone, Copy, Debug)]
pub struct QpSpec {
    /// Any number for the context that it belongs to, which a [post](crate::Node::post) must give.
    pub owner: u64,
    /// The port that it uses.
    pub port: Port,
    /// RC, UC or UD.
    pub kind: QpType,
    /// Its protection domain.
    pub pd: u32,
    /// The [index](crate::Queue::index) of its send queue's CQ.
    pub send_cq: u32,
    /// The index of the CQ for its receives.
    pub recv_cq: u32,
    /// How many requests its send queue holds.
    pub max_send_wr: u32,
    /// How many scatter entries each may have.
    pub max_send_sge: u32,
    /// Whether every request is signalled.
    pub signals_all: bool,
    /// How many bytes of inline data a request may have.
    pub max_inline: u32,
    /// The longest send that is received into its [CQE](crate::Cqe::data), or 0. As on a ConnectX,
    /// the receive's own keys and lengths then go unchecked.
    pub scatter_to_cqe: u32,
    /// Whether its adapter fetches WQEs from a ring of the program's, as opposed to taking commands:
    ///
    /// - It takes [`Bind`](crate::Bind)s, invalidations and [`decided`](crate::decided) requests.
    /// - The data of a read or an atomic that is marked as inline goes into its CQE.
    /// - It issues reads as its own depth allows, so a responder with fewer resources refuses some.
    /// - The program, not the fabric, keeps the places of unsignalled requests.
    pub fetches_wqes: bool,
}

impl QpSpec {
    /// One whose queues both complete on `cq`, for 64 requests of one scatter entry. All else is 0
    /// or off.
    pub fn new(port: Port, kind: QpType, cq: u32) -> Self {
        Self {
            owner: 0,
            port,
            kind,
            pd: 0,
            send_cq: cq,
            recv_cq: cq,
            max_send_wr: 64,
            max_send_sge: 1,
            signals_all: false,
            max_inline: 0,
            scatter_to_cqe: 0,
            fetches_wqes: false,
        }
    }
}

pub(crate) struct Settings {
    pub(crate) spec: QpSpec,
    pub(crate) index: u32,
    pub(crate) number: Qpn,
    pub(crate) rq: u32,
    /// What has been set, but for the state and the expected packet number, which peers change too.
    pub(crate) attributes: QueryQpResp,
    /// Where a connection's packets go.
    pub(super) destination: Address,
}

impl Settings {
    pub(crate) fn new(spec: QpSpec, slot: Slot, index: u32, rq: u32) -> Self {
        let attributes = QueryQpResp::default();
        Self { spec, index, number: slot.qpn(index), rq, attributes, destination: Address::NOWHERE }
    }

    /// Takes over the attributes in the mask, and shows peers the ones that they check.
    pub(crate) fn apply(&mut self, change: &ModifyQp, record: &QpRecord) {
        let qp = &mut self.attributes;
        macro_rules! take {
            ($($bit:ident => $field:ident $(= $convert:expr)?;)*) => {$(
                if change.attr_mask.contains(Mask::$bit) {
                    qp.$field = $($convert)?(change.$field);
                }
            )*};
        }
        // As on hardware, packet numbers are cut to 24 bits and read depths come in powers of two.
        let cut = |psn: Psn| psn.wrapping_add(0);
        let round = |depth: u8| if depth == 0 { 0 } else { depth.min(128).next_power_of_two() };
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
        let global = (qp.dest.is_global != 0).then_some(qp.dest.dgid);
        self.destination = self.spec.port.address_of(qp.dest.dlid, global);
        record.access.store(qp.qp_access_flags.bits(), Relaxed);
        record.qkey.store(qp.qkey.get(), Relaxed);
        record.peer.store(qp.dest_qp_num.get(), Relaxed);
        record.mtu.store(qp.path_mtu.0.into(), Relaxed);
        record.rnr_timer.store(qp.min_rnr_timer.into(), Relaxed);
        record.responder_resources.store(qp.max_dest_rd_atomic.into(), Relaxed);
        if change.attr_mask.contains(Mask::RQ_PSN) {
            record.psn.store(qp.rq_psn.get(), Relaxed);
        }
    }

    pub(super) fn has_srq(&self) -> bool {
        self.rq != self.index
    }

    /// The member and the index of a connection's peer.
    #[inline(always)]
    pub(super) fn peer(&self) -> (Slot, u32) {
        Slot::of_qpn(self.attributes.dest_qp_num)
    }

    /// How many packets a request takes that moves `len` bytes.
    #[inline(always)]
    pub(super) fn packets(&self, opcode: WrOpcode, len: u32) -> u32 {
        let shift = 7 + self.attributes.path_mtu.0;
        1 + if is_atomic(opcode) { 0 } else { len.saturating_sub(1) >> shift }
    }

    /// The packet number after the next request.
    #[inline(always)]
    pub(super) fn psn_after(&self, opcode: WrOpcode, len: u32) -> Psn {
        self.attributes.sq_psn.wrapping_add(self.packets(opcode, len))
    }

    /// Whether a request has a completion even if it succeeds.
    #[inline(always)]
    pub(super) fn signals(&self, wr: &SendWr) -> bool {
        wr.send_flags.contains(SendFlags::SIGNALED) || self.spec.signals_all
    }

    /// The completion of a request of its send queue.
    #[inline(always)]
    pub(super) fn completion(&self, wr: &SendWr, len: u64, status: WcStatus) -> Wc {
        let (opcode, byte_len) = (completes_as(wr.opcode), len as u32);
        Wc { wr_id: wr.wr_id, status, opcode, byte_len, ..self.blank_completion() }
    }

    /// What the responder is told of a request that takes a receive, so far as this side knows.
    #[inline(always)]
    pub(super) fn arrival(&self, opcode: WrOpcode, byte_len: u32) -> Wc {
        let writes = opcode == WrOpcode::RDMA_WRITE_WITH_IMM;
        let opcode = if writes { WcOpcode::RECV_RDMA_WITH_IMM } else { WcOpcode::RECV };
        let Port { lid: slid, number: port_num, .. } = self.spec.port;
        Wc { opcode, byte_len, src_qp: self.number, slid, port_num, ..Wc::default() }
    }

    #[inline(always)]
    pub(super) fn blank_completion(&self) -> Wc {
        Wc { qp_num: self.number, port_num: self.spec.port.number, ..Wc::default() }
    }
}
