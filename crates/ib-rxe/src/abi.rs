//! The records of `<rdma/rdma_user_rxe.h>`, as of Linux 6.12.

#![forbid(unsafe_code)]

use ib_types::{QKey, Qpn, record};
use ib_uverbs::abi::{Access, SendFlags, WrOpcode};

record! {
    /// Where to map a ring.
    #[c("mminfo", size = 16, align = 8)]
    pub struct MmInfo {
        pub offset: u64,
        pub size: u32,
        pub pad: u32,
    }

    /// The header of every ring. The slots follow it. Reach the indices atomically.
    #[c("rxe_queue_buf", size = 384)]
    pub struct QueueBuf {
        pub log2_elem_size: u32,
        pub index_mask: u32,
        pub pad_1: [u32; 30],
        pub producer_index: u32,
        pub pad_2: [u32; 31],
        pub consumer_index: u32,
        pub pad_3: [u32; 31],
    }

    /// How far a transfer has come. Scatter entries or inline bytes follow it.
    #[c("rxe_dma_info", size = 24, align = 8)]
    pub struct DmaInfo {
        pub length: u32,
        pub resid: u32,
        pub cur_sge: u32,
        pub num_sge: u32,
        pub sge_offset: u32,
        pub reserved: u32,
    }

    /// A slot of a receive ring.
    #[c("rxe_recv_wqe", size = 40, align = 8)]
    pub struct RecvWqe {
        pub wr_id: u64,
        pub reserved: u32,
        pub padding: u32,
        pub dma: DmaInfo,
    }

    /// The program's part of a send.
    #[c("rxe_send_wr", size = 144, align = 8)]
    pub struct SendWr {
        pub wr_id: u64,
        pub reserved: u32,
        pub opcode: WrOpcode,
        pub send_flags: SendFlags,
        /// Immediate data in network order, or a key to invalidate in host order.
        pub ex: [u8; 4],
        /// Begins with a [`RdmaWr`], an [`AtomicWr`], a [`UdWr`] or a [`MwWr`].
        pub wr: [u8; 120],
    }

    /// The target of a write or a read.
    #[c("rxe_send_wr.wr.rdma", size = 16, align = 8)]
    pub struct RdmaWr {
        pub remote_addr: u64,
        pub rkey: u32,
        pub reserved: u32,
    }

    /// The target and the operands of an atomic.
    #[c("rxe_send_wr.wr.atomic", size = 32, align = 8)]
    pub struct AtomicWr {
        pub remote_addr: u64,
        pub compare_add: u64,
        pub swap: u64,
        pub rkey: u32,
        pub reserved: u32,
    }

    /// The destination of a datagram.
    #[c("rxe_send_wr.wr.ud", size = 120, align = 8)]
    pub struct UdWr {
        pub remote_qpn: Qpn,
        pub remote_qkey: QKey,
        pub pkey_index: u16,
        pub reserved: u16,
        pub ah_num: u32,
        pub pad: [u32; 4],
        /// A whole address, which the kernel reads only if `ah_num` is 0.
        pub av: [u8; 88],
    }

    /// The binding of a memory window.
    #[c("rxe_send_wr.wr.mw", size = 32, align = 8)]
    pub struct MwWr {
        pub addr: u64,
        pub length: u64,
        pub mr_lkey: u32,
        pub mw_rkey: u32,
        pub rkey: u32,
        pub access: Access,
    }

    /// A slot of a send ring. The kernel keeps its own notes in it, which must start at zero.
    #[c("rxe_send_wqe", size = 208, align = 8)]
    pub struct SendWqe {
        pub wr: SendWr,
        pub status: u32,
        pub state: u32,
        pub iova: u64,
        pub mask: u32,
        pub first_psn: u32,
        pub last_psn: u32,
        pub ack_length: u32,
        pub ssn: u32,
        pub has_rd_atomic: u32,
        pub dma: DmaInfo,
    }

    /// The number by which datagrams name an address handle.
    #[c("rxe_create_ah_resp", size = 8)]
    pub struct CreateAhResp {
        pub ah_num: u32,
        pub reserved: u32,
    }

    /// A new CQ's ring.
    #[c("rxe_create_cq_resp", size = 16, align = 8)]
    pub struct CreateCqResp {
        pub mi: MmInfo,
    }

    /// A resized CQ's ring.
    #[c("rxe_resize_cq_resp", size = 16, align = 8)]
    pub struct ResizeCqResp {
        pub mi: MmInfo,
    }

    /// A new queue pair's rings. With an SRQ there is none for receives.
    #[c("rxe_create_qp_resp", size = 32, align = 8)]
    pub struct CreateQpResp {
        pub rq_mi: MmInfo,
        pub sq_mi: MmInfo,
    }

    /// A new SRQ's ring.
    #[c("rxe_create_srq_resp", size = 24, align = 8)]
    pub struct CreateSrqResp {
        pub mi: MmInfo,
        pub srq_num: u32,
        pub reserved: u32,
    }

    /// Where to store the [`MmInfo`] of a resized SRQ, since the command has no response.
    #[c("rxe_modify_srq_cmd", size = 8, align = 8)]
    pub struct ModifySrqCmd {
        pub mmap_info_addr: u64,
    }
}

impl DmaInfo {
    /// A transfer of `length` bytes in `num_sge` pieces that has not begun.
    #[inline]
    pub fn new(length: u32, num_sge: u32) -> Self {
        Self { length, resid: length, num_sge, ..Self::default() }
    }
}
