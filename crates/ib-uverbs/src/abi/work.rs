//! Work requests and their completions.

use ib_types::{Lid, QKey, Qpn, record};
use zerocopy::transmute;

use super::{SendFlags, WcFlags, WcOpcode, WcStatus, WrOpcode};

record! {
    /// A scatter/gather entry: a range of a registered region.
    #[c("ib_uverbs_sge", size = 16, align = 8)]
    pub struct Sge {
        pub addr: u64,
        pub length: u32,
        pub lkey: u32,
    }

    /// A request on the send queue. Its SGEs travel apart from it.
    #[c("ib_uverbs_send_wr", size = 56, align = 8)]
    pub struct SendWr {
        /// The caller's name for the request, which its completion carries.
        pub wr_id: u64,
        pub num_sge: u32,
        pub opcode: WrOpcode,
        pub send_flags: SendFlags,
        /// Immediate data or a key to invalidate: see the accessors.
        pub ex: [u8; 4],
        /// The remote side, which depends on the opcode: see the accessors.
        pub wr: [u8; 32],
    }

    /// A request on a receive queue. Its SGEs travel apart from it.
    #[c("ib_uverbs_recv_wr", size = 16, align = 8)]
    pub struct RecvWr {
        /// The caller's name for the request, which its completion carries.
        pub wr_id: u64,
        pub num_sge: u32,
        pub reserved: u32,
    }

    /// A completion. If `status` is an error, only `wr_id`, `qp_num` and `vendor_err` mean
    /// anything.
    #[c("ib_uverbs_wc", size = 48, align = 8)]
    pub struct Wc {
        /// The caller's name for the request, which its completion carries.
        pub wr_id: u64,
        pub status: WcStatus,
        pub opcode: WcOpcode,
        pub vendor_err: u32,
        pub byte_len: u32,
        /// Immediate data or a key to invalidate: see the accessors.
        pub ex: [u8; 4],
        pub qp_num: Qpn,
        pub src_qp: Qpn,
        pub wc_flags: WcFlags,
        pub pkey_index: u16,
        pub slid: Lid,
        pub sl: u8,
        pub dlid_path_bits: u8,
        pub port_num: u8,
        pub reserved: u8,
    }

    /// Posts sends; all the [`SendWr`]s follow, then all their [`Sge`]s.
    #[c("ib_uverbs_post_send", size = 24, align = 8)]
    pub struct PostSend {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        pub qp_handle: u32,
        pub wr_count: u32,
        /// The SGEs of all requests together.
        pub sge_count: u32,
        /// The stride of the requests that follow, in bytes.
        pub wqe_size: u32,
    }

    /// The response to [`PostSend`].
    #[c("ib_uverbs_post_send_resp", size = 4)]
    pub struct PostSendResp {
        /// The first request that was refused, counted from 1; 0 if there was none.
        pub bad_wr: u32,
    }

    /// Posts receives; all the [`RecvWr`]s follow, then all their [`Sge`]s.
    #[c("ib_uverbs_post_recv", size = 24, align = 8)]
    pub struct PostRecv {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        pub qp_handle: u32,
        pub wr_count: u32,
        /// The SGEs of all requests together.
        pub sge_count: u32,
        /// The stride of the requests that follow, in bytes.
        pub wqe_size: u32,
    }

    /// The response to [`PostRecv`].
    #[c("ib_uverbs_post_recv_resp", size = 4)]
    pub struct PostRecvResp {
        /// The first request that was refused, counted from 1; 0 if there was none.
        pub bad_wr: u32,
    }

    /// [`PostRecv`] for a shared receive queue.
    #[c("ib_uverbs_post_srq_recv", size = 24, align = 8)]
    pub struct PostSrqRecv {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        pub srq_handle: u32,
        pub wr_count: u32,
        /// The SGEs of all requests together.
        pub sge_count: u32,
        /// The stride of the requests that follow, in bytes.
        pub wqe_size: u32,
    }

    /// The response to [`PostSrqRecv`].
    #[c("ib_uverbs_post_srq_recv_resp", size = 4)]
    pub struct PostSrqRecvResp {
        /// The first request that was refused, counted from 1; 0 if there was none.
        pub bad_wr: u32,
    }
}

record! {
    /// The remote side of an RDMA read or write.
    #[c("ib_uverbs_send_wr.wr.rdma", size = 16, align = 8)]
    pub struct RdmaWr {
        pub remote_addr: u64,
        pub rkey: u32,
        pub reserved: u32,
    }

    /// The remote side and the operands of an atomic operation.
    #[c("ib_uverbs_send_wr.wr.atomic", size = 32, align = 8)]
    pub struct AtomicWr {
        pub remote_addr: u64,
        /// The value to compare with, or to add.
        pub compare_add: u64,
        pub swap: u64,
        pub rkey: u32,
        pub reserved: u32,
    }

    /// The destination of a datagram.
    #[c("ib_uverbs_send_wr.wr.ud", size = 16)]
    pub struct UdWr {
        /// The handle of the address handle.
        pub ah: u32,
        pub remote_qpn: Qpn,
        pub remote_qkey: QKey,
        pub reserved: u32,
    }
}

macro_rules! ex_accessors {
    ($($record:ty),*) => {$(
        impl $record {
            /// The immediate data, in host order.
            #[inline]
            pub const fn imm_data(&self) -> u32 {
                u32::from_be_bytes(self.ex)
            }

            /// Sets the immediate data from a number in host order.
            #[inline]
            pub const fn set_imm_data(&mut self, imm_data: u32) {
                self.ex = imm_data.to_be_bytes();
            }

            /// The key that the send invalidates. It shares its bytes with the immediate data.
            #[inline]
            pub const fn invalidate_rkey(&self) -> u32 {
                u32::from_ne_bytes(self.ex)
            }

            /// Sets the key that the send invalidates.
            #[inline]
            pub const fn set_invalidate_rkey(&mut self, rkey: u32) {
                self.ex = rkey.to_ne_bytes();
            }
        }
    )*};
}
ex_accessors!(Wc, SendWr);

impl SendWr {
    /// The remote side, if this is a read or a write.
    #[inline]
    pub const fn rdma(&self) -> RdmaWr {
        let [rdma, _]: [RdmaWr; 2] = transmute!(self.wr);
        rdma
    }

    /// Sets the remote side of a read or a write, and clears the rest of the union.
    #[inline]
    pub fn set_rdma(&mut self, remote_addr: u64, rkey: u32) {
        self.wr = transmute!([RdmaWr { remote_addr, rkey, reserved: 0 }, RdmaWr::default()]);
    }

    /// The remote side and the operands, if this is an atomic operation.
    #[inline]
    pub const fn atomic(&self) -> AtomicWr {
        transmute!(self.wr)
    }

    /// Sets the remote side and the operands of an atomic operation.
    #[inline]
    pub fn set_atomic(&mut self, remote_addr: u64, rkey: u32, compare_add: u64, swap: u64) {
        self.wr = transmute!(AtomicWr { remote_addr, compare_add, swap, rkey, reserved: 0 });
    }

    /// The destination, if this is a datagram.
    #[inline]
    pub const fn ud(&self) -> UdWr {
        let [ud, _]: [UdWr; 2] = transmute!(self.wr);
        ud
    }

    /// Sets the destination of a datagram, and clears the rest of the union.
    #[inline]
    pub fn set_ud(&mut self, ah: u32, remote_qpn: Qpn, remote_qkey: QKey) {
        self.wr = transmute!([UdWr { ah, remote_qpn, remote_qkey, reserved: 0 }, UdWr::default()]);
    }
}
