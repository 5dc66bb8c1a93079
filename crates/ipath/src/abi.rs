//! The rings that rdmavt drivers (qib, hfi1) map into a process: `<rdma/rvt-abi.h>`.
//!
//! These describe the bytes. The indices are shared with the other side, so reach them atomically.

use ib_types::record;

record! {
    /// The start of a completion ring. `cqe + 1` [`Wc`](ib_uverbs::abi::Wc)s follow.
    #[c("rvt_cq_wc", size = 8, align = 8)]
    pub struct CqWc {
        /// The next entry that the device fills.
        pub head: u32,
        /// The next entry that the process takes.
        pub tail: u32,
    }

    /// The start of a receive ring. `max_wr + 1` entries follow, each an [`Rwqe`] with room for
    /// `max_sge` SGEs.
    #[c("rvt_rwq", size = 8, align = 8)]
    pub struct Rwq {
        /// The next entry that the process fills.
        pub head: u32,
        /// The next entry that the device takes.
        pub tail: u32,
    }

    /// The fixed part of a posted receive. Its [`Sge`](ib_uverbs::abi::Sge)s follow: `rvt_wqe_sge` has the
    /// same layout.
    #[c("rvt_rwqe", size = 16, align = 8)]
    #[doc(alias = "ipath_rwqe")]
    pub struct Rwqe {
        pub wr_id: u64,
        pub num_sge: u8,
        pub padding: [u8; 7],
    }
}
