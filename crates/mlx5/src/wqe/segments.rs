//! The segments of sends, writes, reads, atomics and receives.

use ib_types::{Qpn, flags, open_enum, record};
use ib_uverbs::abi::Sge;
use zerocopy::big_endian::{U16, U32, U64};

/// The bytes of a send queue's basic block.
#[doc(alias = "MLX5_SEND_WQE_BB")]
pub const BASIC_BLOCK: usize = 64;
/// The unit of a WQE's size, in bytes.
pub const OCTOWORD: usize = 16;
/// The key of the [`Data`] segment that ends a receive's list.
#[doc(alias = "MLX5_INVALID_LKEY")]
pub const INVALID_LKEY: u32 = 0x100;
/// The bit of a segment's first word that makes it [`InlineData`].
#[doc(alias = "MLX5_INLINE_SEG")]
pub const INLINE_SEG: u32 = 0x8000_0000;

open_enum! {
    /// What a send WQE does.
    #[doc(alias = "MLX5_OPCODE")]
    pub struct Opcode(u8) {
        NOP = 0x00,
        SEND_INVAL = 0x01,
        RDMA_WRITE = 0x08,
        RDMA_WRITE_IMM = 0x09,
        SEND = 0x0a,
        SEND_IMM = 0x0b,
        TSO = 0x0e,
        RDMA_READ = 0x10,
        ATOMIC_CS = 0x11,
        ATOMIC_FA = 0x12,
        ATOMIC_MASKED_CS = 0x14,
        ATOMIC_MASKED_FA = 0x15,
        FMR = 0x19,
        LOCAL_INVAL = 0x1b,
        CONFIG_CMD = 0x1f,
        SET_PSV = 0x20,
        /// Changes a memory key: binds a window, or invalidates one.
        UMR = 0x25,
        TAG_MATCHING = 0x28,
        FLOW_TBL_ACCESS = 0x2c,
        MMO = 0x2f,
    }
}

flags! {
    /// A WQE's fence, completion and solicited event.
    #[doc(alias = "MLX5_WQE_CTRL")]
    pub struct CtrlFlags(u8) {
        SOLICITED = 1 << 1,
        /// Its success makes a CQE.
        CQ_UPDATE = 2 << 2,
        /// It waits for the UMR before it.
        INITIATOR_SMALL_FENCE = 1 << 5,
        /// It waits for the reads and atomics before it.
        FENCE = 4 << 5,
    }
}

record! {
    /// The start of a send WQE.
    #[c("mlx5_wqe_ctrl_seg", size = 16, align = 4)]
    pub struct Ctrl {
        /// The opcode's modifier, the WQE's [`index`](Self::index), and its
        /// [`opcode`](Self::opcode).
        pub opmod_idx_opcode: U32,
        /// The [queue pair](Self::qpn) and the WQE's [size](Self::octowords).
        pub qpn_ds: U32,
        pub signature: u8,
        pub dci_stream_channel_id: U16,
        pub fm_ce_se: CtrlFlags,
        /// The immediate data, the key that a send invalidates, or the key that a UMR changes.
        pub imm: U32,
    }

    /// The remote side of a write, a read or an atomic.
    #[c("mlx5_wqe_raddr_seg", size = 16, align = 8)]
    pub struct Raddr {
        pub raddr: U64,
        pub rkey: U32,
        pub reserved: U32,
    }

    /// The operands of an atomic.
    #[c("mlx5_wqe_atomic_seg", size = 16, align = 8)]
    pub struct Atomic {
        pub swap_add: U64,
        pub compare: U64,
    }

    /// A scatter/gather entry. To the adapter a `byte_count` of 0 is 2 GiB, so programs leave empty
    /// entries out.
    #[c("mlx5_wqe_data_seg", size = 16, align = 8)]
    #[doc(alias = "mlx5dv_set_data_seg")]
    pub struct Data {
        pub byte_count: U32,
        pub lkey: U32,
        pub addr: U64,
    }

    /// The start of a payload that is in the WQE. Its bytes follow, padded to an octoword.
    #[c("mlx5_wqe_inl_data_seg", size = 4, align = 4)]
    pub struct InlineData {
        /// The length, with [`INLINE_SEG`].
        pub byte_count: U32,
    }

    /// The start of an SRQ's WQE. The WQEs form a list, which the adapter takes from the head.
    #[c("mlx5_wqe_srq_next_seg", size = 16, align = 2)]
    pub struct SrqNext {
        pub rsvd0: [u8; 2],
        pub next_wqe_index: U16,
        pub signature: u8,
        pub rsvd1: [u8; 11],
    }
}

impl Ctrl {
    /// The start of a WQE of `octowords`, whose first basic block is the queue's number `index`.
    #[inline]
    #[doc(alias = "mlx5dv_set_ctrl_seg")]
    pub const fn new(
        opcode: Opcode,
        index: u16,
        qpn: Qpn,
        octowords: u8,
        flags: CtrlFlags,
    ) -> Self {
        Self {
            opmod_idx_opcode: U32::new((index as u32) << 8 | opcode.0 as u32),
            qpn_ds: U32::new(qpn.get() << 8 | octowords as u32),
            signature: 0,
            dci_stream_channel_id: U16::ZERO,
            fm_ce_se: flags,
            imm: U32::ZERO,
        }
    }

    /// What the WQE does.
    #[inline]
    pub const fn opcode(&self) -> Opcode {
        Opcode(self.opmod_idx_opcode.get() as u8)
    }

    /// The opcode's modifier, which is 0 for the verbs.
    #[inline]
    pub const fn opmod(&self) -> u8 {
        (self.opmod_idx_opcode.get() >> 24) as u8
    }

    /// How many basic blocks were posted before it, in 16 bits.
    #[inline]
    pub const fn index(&self) -> u16 {
        (self.opmod_idx_opcode.get() >> 8) as u16
    }

    /// The queue pair's number.
    #[inline]
    pub const fn qpn(&self) -> Qpn {
        Qpn::new(self.qpn_ds.get() >> 8)
    }

    /// The WQE's size, this segment included, in 6 bits.
    #[inline]
    pub const fn octowords(&self) -> u8 {
        self.qpn_ds.get() as u8 & 0x3f
    }
}

impl Data {
    /// What ends a receive's list before the WQE's end.
    pub const END: Self =
        Self { byte_count: U32::ZERO, lkey: U32::new(INVALID_LKEY), addr: U64::ZERO };
}

impl From<Sge> for Data {
    #[inline]
    fn from(sge: Sge) -> Self {
        Self { byte_count: sge.length.into(), lkey: sge.lkey.into(), addr: sge.addr.into() }
    }
}

impl From<Data> for Sge {
    #[inline]
    fn from(data: Data) -> Self {
        Self { addr: data.addr.get(), length: data.byte_count.get(), lkey: data.lkey.get() }
    }
}
