//! What a queue pair was made with and has been set to, and what follows from that for a request.

use ib_types::{Psn, Qpn};
use ib_verbs::abi::{QpType, QueryQpResp, SendFlags, SendWr, Wc, WcOpcode, WcStatus, WrOpcode};

use super::posts::{completes_as, is_atomic};
use crate::member::Node;
use crate::shared::records::Slot;
use crate::{GID, LID, PORT};

pub(crate) struct Settings {
    /// The device file that owns it.
    pub(crate) owner: u64,
    pub(crate) index: u32,
    pub(crate) number: Qpn,
    pub(crate) kind: QpType,
    pub(crate) pd: u32,
    pub(crate) send_cq: u32,
    pub(crate) recv_cq: u32,
    pub(crate) rq: u32,
    /// All but the state and the expected packet number, which peers change too.
    pub(crate) attributes: QueryQpResp,
}

impl Settings {
    pub(crate) fn has_srq(&self) -> bool {
        self.rq != self.index
    }

    /// The member and the index of a connection's peer.
    #[inline(always)]
    pub(super) fn peer(&self) -> (Slot, u32) {
        Slot::of_qpn(self.attributes.dest_qp_num)
    }

    /// Whether a connection's packets get anywhere.
    #[inline(always)]
    pub(super) fn has_link(&self, node: &Node) -> bool {
        let dest = &self.attributes.dest;
        dest.dlid == LID
            && (dest.is_global == 0 || dest.dgid == GID)
            && node.port_is_active()
            && node.is_plugged_in(self.peer().0)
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
        wr.send_flags.contains(SendFlags::SIGNALED) || self.attributes.sq_sig_all != 0
    }

    /// The completion of a request of its send queue.
    #[inline(always)]
    pub(super) fn completion(&self, wr: &SendWr, len: u64, status: WcStatus) -> Wc {
        let (opcode, byte_len) = (completes_as(wr.opcode), len as u32);
        Wc { wr_id: wr.wr_id, status, opcode, byte_len, ..self.blank_completion() }
    }

    /// What a connection's peer is told of a request that takes a receive, so far as this side knows.
    #[inline(always)]
    pub(super) fn arrival(&self, opcode: WrOpcode, byte_len: u32) -> Wc {
        let writes = opcode == WrOpcode::RDMA_WRITE_WITH_IMM;
        let opcode = if writes { WcOpcode::RECV_RDMA_WITH_IMM } else { WcOpcode::RECV };
        Wc { opcode, byte_len, src_qp: self.number, slid: LID, ..Wc::default() }
    }

    #[inline(always)]
    pub(super) fn blank_completion(&self) -> Wc {
        Wc { qp_num: self.number, port_num: PORT, ..Wc::default() }
    }
}
