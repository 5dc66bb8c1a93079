//! Completion queue entries, as the adapter writes them: `<infiniband/mlx5dv.h>`.
//!
//! A CQ is a ring of a power of two of CQEs. The adapter writes [`OpOwn`] last, with an owner bit
//! that is 0 on its first lap and flips on each further one. A CQE that it has never written has the
//! opcode [`INVALID`](CqeOpcode::INVALID).

use ib_types::{Qpn, describe, flags, open_enum, record};
use ib_uverbs::abi::WcStatus;
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, transmute};

use crate::wqe::Opcode;

/// The [`ErrCqe::vendor_err_synd`] of a page fault that could not be resolved.
#[doc(alias = "MLX5_CQE_VENDOR_SYNDROME_ODP_PFAULT")]
pub const VENDOR_SYNDROME_ODP_PFAULT: u8 = 0x93;

open_enum! {
    /// What a CQE reports.
    #[doc(alias = "MLX5_CQE")]
    pub struct CqeOpcode(u8) {
        /// A WQE of the send queue, and the unsignalled ones before it.
        REQ = 0,
        /// A receive that a write with immediate data consumed.
        RESP_WR_IMM = 1,
        /// A receive that a send consumed.
        RESP_SEND = 2,
        RESP_SEND_IMM = 3,
        RESP_SEND_INV = 4,
        /// The last CQE of a ring that has been replaced.
        RESIZE_CQ = 5,
        NO_PACKET = 6,
        SIG_ERR = 12,
        /// A WQE of the send queue failed: this is an [`ErrCqe`].
        REQ_ERR = 13,
        /// A receive failed: this is an [`ErrCqe`].
        RESP_ERR = 14,
        INVALID = 15,
    }

    /// Why a WQE failed.
    #[doc(alias = "MLX5_CQE_SYNDROME")]
    pub struct Syndrome(u8) {
        LOCAL_LENGTH_ERR = 0x01,
        LOCAL_QP_OP_ERR = 0x02,
        LOCAL_PROT_ERR = 0x04,
        WR_FLUSH_ERR = 0x05,
        MW_BIND_ERR = 0x06,
        BAD_RESP_ERR = 0x10,
        LOCAL_ACCESS_ERR = 0x11,
        REMOTE_INVAL_REQ_ERR = 0x12,
        REMOTE_ACCESS_ERR = 0x13,
        REMOTE_OP_ERR = 0x14,
        TRANSPORT_RETRY_EXC_ERR = 0x15,
        RNR_RETRY_EXC_ERR = 0x16,
        REMOTE_ABORTED_ERR = 0x22,
    }
}

flags! {
    /// Where the adapter has left a message for the program to copy to the WQE's buffers.
    #[doc(alias = "MLX5_INLINE_SCATTER")]
    pub struct Scatter(u8) {
        /// In the first 32 bytes of the [`Cqe`].
        SCATTER_32 = 0x4,
        /// In the 64 bytes before the [`Cqe`], in a ring of 128-byte entries.
        SCATTER_64 = 0x8,
    }
}

/// The pairs of libmlx5's `mlx5_handle_error_cqe`.
const STATUSES: [(Syndrome, WcStatus); 13] = [
    (Syndrome::LOCAL_LENGTH_ERR, WcStatus::LOC_LEN_ERR),
    (Syndrome::LOCAL_QP_OP_ERR, WcStatus::LOC_QP_OP_ERR),
    (Syndrome::LOCAL_PROT_ERR, WcStatus::LOC_PROT_ERR),
    (Syndrome::WR_FLUSH_ERR, WcStatus::WR_FLUSH_ERR),
    (Syndrome::MW_BIND_ERR, WcStatus::MW_BIND_ERR),
    (Syndrome::BAD_RESP_ERR, WcStatus::BAD_RESP_ERR),
    (Syndrome::LOCAL_ACCESS_ERR, WcStatus::LOC_ACCESS_ERR),
    (Syndrome::REMOTE_INVAL_REQ_ERR, WcStatus::REM_INV_REQ_ERR),
    (Syndrome::REMOTE_ACCESS_ERR, WcStatus::REM_ACCESS_ERR),
    (Syndrome::REMOTE_OP_ERR, WcStatus::REM_OP_ERR),
    (Syndrome::TRANSPORT_RETRY_EXC_ERR, WcStatus::RETRY_EXC_ERR),
    (Syndrome::RNR_RETRY_EXC_ERR, WcStatus::RNR_RETRY_EXC_ERR),
    (Syndrome::REMOTE_ABORTED_ERR, WcStatus::REM_ABORT_ERR),
];

impl Syndrome {
    /// The status that it stands for: `GENERAL_ERR` for a number that has no name.
    pub fn status(self) -> WcStatus {
        STATUSES.iter().find(|it| it.0 == self).map_or(WcStatus::GENERAL_ERR, |it| it.1)
    }

    /// The syndrome for `status`, if the adapter has one.
    pub fn of(status: WcStatus) -> Option<Self> {
        STATUSES.iter().find(|it| it.1 == status).map(|it| it.0)
    }
}

/// The last byte of a CQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct OpOwn(pub u8);
describe!(OpOwn(u8) as ib_types::layout::Notation::Hex(2));

impl OpOwn {
    /// The owner bit.
    #[doc(alias = "MLX5_CQE_OWNER_MASK")]
    pub const OWNER: u8 = 1;
    /// The bit of a message whose sender asked for an event.
    pub const SOLICITED: u8 = 2;
    /// What a program puts in each CQE of a new ring.
    pub const INVALID: Self = Self::new(CqeOpcode::INVALID, Scatter::empty(), false);

    /// The byte with an owner bit of 0.
    #[inline]
    pub const fn new(opcode: CqeOpcode, scatter: Scatter, solicited: bool) -> Self {
        Self(opcode.0 << 4 | scatter.bits() | if solicited { Self::SOLICITED } else { 0 })
    }

    /// The same byte with this owner bit.
    #[inline]
    #[doc(alias = "mlx5dv_set_cqe_owner")]
    pub const fn with_owner(self, owner: bool) -> Self {
        Self(self.0 & !Self::OWNER | owner as u8)
    }

    /// What the CQE reports.
    #[inline]
    #[doc(alias = "mlx5dv_get_cqe_opcode")]
    pub const fn opcode(self) -> CqeOpcode {
        CqeOpcode(self.0 >> 4)
    }

    /// Where the message is, if it is not in the WQE's buffers yet.
    #[inline]
    pub const fn scatter(self) -> Scatter {
        Scatter::from_bits_truncate(self.0)
    }

    /// Whether the sender asked for an event.
    #[inline]
    #[doc(alias = "mlx5dv_get_cqe_se")]
    pub const fn is_solicited(self) -> bool {
        self.0 & Self::SOLICITED != 0
    }

    /// Whether it was written on an odd lap of the ring.
    #[inline]
    #[doc(alias = "mlx5dv_get_cqe_owner")]
    pub const fn owner(self) -> bool {
        self.0 & Self::OWNER != 0
    }
}

record! {
    /// A CQE. With [`Scatter::SCATTER_32`] a message replaces the fields before `srqn_uidx`.
    #[c("mlx5_cqe64", size = 64, align = 8)]
    pub struct Cqe {
        pub rsvd0: [u8; 2],
        pub wqe_id: U16,
        pub rsvd4: [u8; 13],
        /// The path bits of the LID that the message was sent to, in 7 bits.
        pub ml_path: u8,
        pub rsvd20: [u8; 4],
        pub slid: U16,
        /// Whether there is a GRH, the service level and the sender: see
        /// [`set_source`](Self::set_source).
        pub flags_rqpn: U32,
        pub hds_ip_ext: u8,
        pub l4_hdr_type_etc: u8,
        pub vlan_info: U16,
        /// The queue pair's `uidx` in 24 bits, or with CQE version 0 its SRQ's number.
        pub srqn_uidx: U32,
        /// The immediate data, the key that was invalidated, or else the P_Key's index.
        pub imm_inval_pkey: U32,
        pub app: u8,
        pub app_op: u8,
        pub app_info: U16,
        pub byte_cnt: U32,
        /// The adapter's clock.
        pub timestamp: U64,
        /// A send WQE's opcode above the queue pair's number: see [`set_wqe`](Self::set_wqe).
        pub sop_drop_qpn: U32,
        /// A send WQE's first basic block or a receive's count, in 16 bits, or an SRQ's WQE's index.
        pub wqe_counter: U16,
        pub signature: u8,
        pub op_own: OpOwn,
    }

    /// The CQE of a failure. Its last fields are where a [`Cqe`] has them.
    #[c("mlx5_err_cqe", size = 64, align = 4)]
    pub struct ErrCqe {
        pub rsvd0: [u8; 32],
        /// As [`Cqe::srqn_uidx`].
        pub srqn: U32,
        pub rsvd1: [u8; 18],
        pub vendor_err_synd: u8,
        pub syndrome: Syndrome,
        /// As [`Cqe::sop_drop_qpn`].
        pub s_wqe_opcode_qpn: U32,
        pub wqe_counter: U16,
        pub signature: u8,
        pub op_own: OpOwn,
    }
}

impl Cqe {
    /// The queue pair's number.
    #[inline]
    pub const fn qpn(&self) -> Qpn {
        Qpn::new(self.sop_drop_qpn.get() & Qpn::MULTICAST.get())
    }

    /// The opcode of the send WQE that has completed.
    #[inline]
    pub const fn wqe_opcode(&self) -> Opcode {
        Opcode(self.sop_drop_qpn.to_bytes()[0])
    }

    /// Names the WQE that has completed. A receive has the opcode [`NOP`](Opcode::NOP), which is 0.
    #[inline]
    pub fn set_wqe(&mut self, qpn: Qpn, opcode: Opcode, counter: u16) {
        self.sop_drop_qpn.set(u32::from(opcode.0) << 24 | qpn.get() & Qpn::MULTICAST.get());
        self.wqe_counter.set(counter);
    }

    /// The sender's queue pair.
    #[inline]
    pub const fn src_qp(&self) -> Qpn {
        Qpn::new(self.flags_rqpn.get() & Qpn::MULTICAST.get())
    }

    /// The message's service level.
    #[inline]
    pub const fn sl(&self) -> u8 {
        self.flags_rqpn.to_bytes()[0] & 0xf
    }

    /// Whether the receive's first 40 bytes hold a GRH.
    #[inline]
    pub const fn has_grh(&self) -> bool {
        self.flags_rqpn.to_bytes()[0] >> 4 & 3 != 0
    }

    /// Sets what [`src_qp`](Self::src_qp), [`sl`](Self::sl) and [`has_grh`](Self::has_grh) read.
    #[inline]
    pub fn set_source(&mut self, src_qp: Qpn, sl: u8, has_grh: bool) {
        let flags = u32::from(has_grh) << 4 | u32::from(sl & 0xf);
        self.flags_rqpn.set(flags << 24 | src_qp.get() & Qpn::MULTICAST.get());
    }
}

impl From<Cqe> for ErrCqe {
    #[inline]
    fn from(cqe: Cqe) -> Self {
        transmute!(cqe)
    }
}

impl From<ErrCqe> for Cqe {
    #[inline]
    fn from(cqe: ErrCqe) -> Self {
        transmute!(cqe)
    }
}
