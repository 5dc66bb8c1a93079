//! Protection domains, XRC domains, memory regions and memory windows.

use ib_types::record;

use super::{Access, MwType, ReregFlags};

record! {
    /// Allocates a protection domain.
    #[c("ib_uverbs_alloc_pd", size = 8, align = 8)]
    pub struct AllocPd {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
    }

    /// The response to [`AllocPd`].
    #[c("ib_uverbs_alloc_pd_resp", size = 4)]
    pub struct AllocPdResp {
        pub pd_handle: u32,
    }

    /// Frees a protection domain.
    #[c("ib_uverbs_dealloc_pd", size = 4)]
    pub struct DeallocPd {
        pub pd_handle: u32,
    }

    /// Opens an XRC domain.
    #[c("ib_uverbs_open_xrcd", size = 16, align = 8)]
    pub struct OpenXrcd {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        /// A file whose inode names the domain, or -1 as unsigned.
        pub fd: u32,
        pub oflags: u32,
    }

    /// The response to [`OpenXrcd`].
    #[c("ib_uverbs_open_xrcd_resp", size = 4)]
    pub struct OpenXrcdResp {
        pub xrcd_handle: u32,
    }

    /// Closes an XRC domain.
    #[c("ib_uverbs_close_xrcd", size = 4)]
    pub struct CloseXrcd {
        pub xrcd_handle: u32,
    }

    /// Registers a memory region.
    #[c("ib_uverbs_reg_mr", size = 40, align = 8)]
    pub struct RegMr {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        /// The address of the first byte in the caller's memory.
        pub start: u64,
        pub length: u64,
        /// The address that requests use for the first byte.
        pub hca_va: u64,
        pub pd_handle: u32,
        pub access_flags: Access,
    }

    /// The response to [`RegMr`].
    #[c("ib_uverbs_reg_mr_resp", size = 12)]
    pub struct RegMrResp {
        pub mr_handle: u32,
        pub lkey: u32,
        pub rkey: u32,
    }

    /// Changes a region's memory, domain or access.
    #[c("ib_uverbs_rereg_mr", size = 48, align = 8)]
    pub struct ReregMr {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        pub mr_handle: u32,
        pub flags: ReregFlags,
        /// The address of the first byte in the caller's memory.
        pub start: u64,
        pub length: u64,
        /// The address that requests use for the first byte.
        pub hca_va: u64,
        pub pd_handle: u32,
        pub access_flags: Access,
    }

    /// The response to [`ReregMr`].
    #[c("ib_uverbs_rereg_mr_resp", size = 8, align = 8)]
    pub struct ReregMrResp {
        pub lkey: u32,
        pub rkey: u32,
    }

    /// Deregisters a memory region.
    #[c("ib_uverbs_dereg_mr", size = 4)]
    pub struct DeregMr {
        pub mr_handle: u32,
    }

    /// Allocates a memory window.
    #[c("ib_uverbs_alloc_mw", size = 16, align = 8)]
    pub struct AllocMw {
        /// Where the response goes. The encoder fills it in.
        pub response: u64,
        pub pd_handle: u32,
        pub mw_type: MwType,
        pub reserved: [u8; 3],
    }

    /// The response to [`AllocMw`].
    #[c("ib_uverbs_alloc_mw_resp", size = 8, align = 8)]
    pub struct AllocMwResp {
        pub mw_handle: u32,
        pub rkey: u32,
    }

    /// Frees a memory window.
    #[c("ib_uverbs_dealloc_mw", size = 4)]
    pub struct DeallocMw {
        pub mw_handle: u32,
    }
}
