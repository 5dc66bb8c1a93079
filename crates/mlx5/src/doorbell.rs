//! How a program tells the adapter of new work: doorbell records in its own memory, and registers
//! in a UAR (user access region), which is a page of the adapter's.
//!
//! A receive needs only its record. A send updates its record, and then writes the first 8 bytes of
//! the last WQE, or all of it, to a [`Bfreg`]. A CQ is armed with an [`Arm`], in both places.

use ib_types::record;
use zerocopy::big_endian::U32;

/// The bytes of a UAR.
pub const UAR_SIZE: usize = 4096;
/// Where in a UAR an [`Arm::doorbell`] goes. CQs use the context's first UAR.
#[doc(alias = "MLX5_CQ_DOORBELL")]
pub const CQ_DOORBELL: usize = 0x20;
/// Where in a UAR the BlueFlame registers start.
#[doc(alias = "MLX5_BF_OFFSET")]
pub const BF_OFFSET: usize = 0x800;
/// The registers of a UAR, as a [`Bfreg`] counts them.
pub const BFREGS_PER_UAR: u32 = 4;
/// How many of those are for programs, and count in `tot_bfregs`: the first ones.
pub const NON_FP_BFREGS_PER_UAR: u32 = 2;
/// The most registers that a context may ask for when it is made.
pub const MAX_BFREGS: u32 = 512;
/// The most that it may add later.
pub const MAX_DYN_BFREGS: u32 = 1024;

/// The bits of a work queue's counter in its record.
pub const WQ_COUNTER_MASK: u32 = 0xffff;
/// The bits of a CQ's consumer index in its record and in an [`Arm`].
pub const CQ_INDEX_MASK: u32 = 0xff_ffff;

record! {
    /// The doorbell record of a queue pair or a shared receive queue. C has an array of two words,
    /// with the indices `MLX5_RCV_DBR` and `MLX5_SND_DBR`.
    #[c("mlx5_qp_dbrec", size = 8, align = 4)]
    pub struct QpRecord {
        /// The receive WQEs that have been posted, in 16 bits.
        pub recv: U32,
        /// The basic blocks of the send queue that have been posted, in 16 bits.
        pub send: U32,
    }

    /// The doorbell record of a CQ. C has an array of two words, with the indices `MLX5_CQ_SET_CI`
    /// and `MLX5_CQ_ARM_DB`.
    #[c("mlx5_cq_dbrec", size = 8, align = 4)]
    pub struct CqRecord {
        /// The CQEs that have been consumed, in 24 bits.
        pub set_ci: U32,
        /// The last [`Arm::word`].
        pub arm: U32,
    }
}

/// A request for a CQ's next event, as libmlx5's `mlx5_arm_cq` makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arm {
    /// How many of the CQ's events the program has had, in 2 bits.
    pub sequence: u8,
    /// Whether only a solicited completion or a failure counts.
    pub solicited: bool,
    /// The first CQE that counts, in 24 bits.
    pub consumer_index: u32,
}

impl Arm {
    /// The bit of a [`word`](Self::word) for [`solicited`](Self::solicited).
    #[doc(alias = "MLX5_CQ_DB_REQ_NOT_SOL")]
    pub const SOLICITED: u32 = 1 << 24;

    /// What goes in [`CqRecord::arm`], in host order.
    #[inline]
    pub const fn word(self) -> u32 {
        let command = if self.solicited { Self::SOLICITED } else { 0 };
        (self.sequence as u32 & 3) << 28 | command | self.consumer_index & CQ_INDEX_MASK
    }

    /// The inverse of [`word`](Self::word).
    #[inline]
    pub const fn from_word(word: u32) -> Self {
        Self {
            sequence: (word >> 28 & 3) as u8,
            solicited: word & Self::SOLICITED != 0,
            consumer_index: word & CQ_INDEX_MASK,
        }
    }

    /// What goes to [`CQ_DOORBELL`] for the CQ with the number `cqn`.
    #[inline]
    pub const fn doorbell(self, cqn: u32) -> [u8; 8] {
        ((self.word() as u64) << 32 | cqn as u64).to_be_bytes()
    }
}

/// A BlueFlame register, by the number that [`CreateQpResp`](crate::abi::CreateQpResp) gives it. It
/// has two halves, which doorbells use in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bfreg(pub u32);

impl Bfreg {
    /// The register that is number `index` among a context's `tot_bfregs`, as the kernel's
    /// `adjust_bfregn` has it.
    pub const fn nth(index: u32) -> Self {
        Self(index / NON_FP_BFREGS_PER_UAR * BFREGS_PER_UAR + index % NON_FP_BFREGS_PER_UAR)
    }

    /// Which of the context's UARs has it.
    pub const fn uar(self) -> u32 {
        self.0 / BFREGS_PER_UAR
    }

    /// Where it is in that UAR, if registers have `bf_reg_size` bytes.
    pub const fn offset(self, bf_reg_size: u32) -> usize {
        BF_OFFSET + (self.0 % BFREGS_PER_UAR) as usize * bf_reg_size as usize
    }
}
