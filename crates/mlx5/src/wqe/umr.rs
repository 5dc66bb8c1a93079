//! The segments of a UMR (user-mode memory registration), which binds and invalidates windows.

use ib_types::{flags, record};
use zerocopy::big_endian::{U16, U32, U64};

/// The [`MkeyContext::free`] of a key that opens nothing.
#[doc(alias = "MLX5_WQE_MKEY_CONTEXT_FREE")]
pub const MKEY_FREE: u8 = 1 << 6;

flags! {
    /// What a UMR holds, and what it checks.
    #[doc(alias = "MLX5_WQE_UMR_CTRL_FLAG")]
    pub struct UmrFlags(u8) {
        /// It fails unless the key is bound to this queue pair.
        CHECK_QPN = 1 << 3,
        /// [`UmrCtrl::translation_offset`] counts.
        TRANSLATION_OFFSET = 1 << 4,
        /// It fails unless the key is free.
        CHECK_FREE = 1 << 5,
        /// The [`Klm`]s are in the WQE.
        INLINE = 1 << 7,
    }

    /// The parts of a [`MkeyContext`] that a UMR applies.
    #[doc(alias = "MLX5_WQE_UMR_CTRL_MKEY_MASK")]
    pub struct MkeyMask(u64) {
        LEN = 1 << 0,
        START_ADDR = 1 << 6,
        SIG_ERR = 1 << 9,
        BSF_ENABLE = 1 << 12,
        /// The key's low byte.
        MKEY = 1 << 13,
        QPN = 1 << 14,
        ACCESS_LOCAL_WRITE = 1 << 18,
        ACCESS_REMOTE_READ = 1 << 19,
        ACCESS_REMOTE_WRITE = 1 << 20,
        ACCESS_ATOMIC = 1 << 21,
        FREE = 1 << 29,
    }

    /// What a key allows.
    #[doc(alias = "MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS")]
    pub struct MkeyAccess(u8) {
        LOCAL_READ = 1 << 2,
        LOCAL_WRITE = 1 << 3,
        REMOTE_READ = 1 << 4,
        REMOTE_WRITE = 1 << 5,
        ATOMIC = 1 << 6,
    }
}

record! {
    /// What a UMR changes. The key itself is in [`Ctrl::imm`](super::Ctrl::imm).
    #[c("mlx5_wqe_umr_ctrl_seg", size = 48, align = 8)]
    pub struct UmrCtrl {
        pub flags: UmrFlags,
        pub rsvd0: [u8; 3],
        /// The size of the [`Klm`]s with their padding.
        pub klm_octowords: U16,
        /// With signature offload this is `bsf_octowords`.
        pub translation_offset: U16,
        /// The bits of a [`MkeyMask`].
        pub mkey_mask: U64,
        pub rsvd1: [u8; 32],
    }

    /// The new state of a key.
    #[c("mlx5_wqe_mkey_context_seg", size = 64, align = 8)]
    pub struct MkeyContext {
        /// [`MKEY_FREE`] or 0.
        pub free: u8,
        pub reserved1: u8,
        pub access_flags: MkeyAccess,
        pub sf: u8,
        /// The queue pair that the key is bound to, or all ones, above the key's low byte.
        pub qpn_mkey: U32,
        pub reserved2: U32,
        pub flags_pd: U32,
        pub start_addr: U64,
        pub len: U64,
        pub bsf_octword_size: U32,
        pub reserved3: [U32; 4],
        pub translations_octword_size: U32,
        pub reserved4: [u8; 3],
        pub log_page_size: u8,
        pub reserved: U32,
    }

    /// A range of another key that a key stands for: key, length and memory address.
    #[c("mlx5_wqe_umr_klm_seg", size = 16, align = 8)]
    pub struct Klm {
        /// At most 2 GiB.
        pub byte_count: U32,
        pub mkey: U32,
        pub address: U64,
    }
}

impl UmrCtrl {
    /// The parts of the [`MkeyContext`] that count.
    #[inline]
    pub const fn mask(&self) -> MkeyMask {
        MkeyMask::from_bits_retain(self.mkey_mask.get())
    }
}
