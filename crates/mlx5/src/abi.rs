//! The driver's data in uverbs commands, and the pages that it maps: `<rdma/mlx5-abi.h>`.
//!
//! A record has its C name without `mlx5_ib_`. These records grow at their ends, so either side may
//! know a shorter one: a response's `response_length` says how much of it the kernel filled in.

use ib_types::{flags, open_enum, record};
/// The page of [`MmapCommand::CLOCK_INFO`].
#[doc(alias = "mlx5_ib_clock_info")]
pub use ib_uverbs::abi::ClockInfo;

/// The version of the driver's ABI, as sysfs gives it.
#[doc(alias = "MLX5_IB_UVERBS_ABI_VERSION")]
pub const VERSION: u32 = 1;

/// The bit of [`ClockInfo::sign`] that is set while the kernel changes the page.
#[doc(alias = "MLX5_IB_CLOCK_INFO_KERNEL_UPDATING")]
pub const CLOCK_INFO_KERNEL_UPDATING: u32 = 1;

/// The version of [`ClockInfo`]: a bit's number in [`AllocUcontextResp::clock_info_versions`], and
/// the index with which the page is mapped.
#[doc(alias = "MLX5_IB_CLOCK_INFO_V1")]
pub const CLOCK_INFO_V1: u16 = 0;

/// The `uidx` of a queue that has none. Others are below it.
pub const DEFAULT_UIDX: u32 = 0xff_ffff;

flags! {
    /// What a program can cope with.
    #[doc(alias = "mlx5_lib_caps")]
    pub struct LibCaps(u64) {
        /// Several UARs of 4 KiB in one page of the system.
        UAR_4K = 1 << 0,
        /// UARs that are allocated one by one with `ioctl`, in place of the context's static ones.
        DYN_UAR = 1 << 1,
    }

    /// Options of a context.
    #[doc(alias = "mlx5_ib_alloc_uctx_v2_flags")]
    pub struct UcontextFlags(u32) {
        /// Direct access to the firmware's commands.
        DEVX = 1 << 0,
    }

    /// The optional parts of an [`AllocUcontextResp`].
    #[doc(alias = "mlx5_ib_alloc_ucontext_resp_mask")]
    pub struct UcontextRespMask(u32) {
        CORE_CLOCK_OFFSET = 1 << 0,
        DUMP_FILL_MKEY = 1 << 1,
        ECE = 1 << 2,
        SQD2RTS = 1 << 3,
        REAL_TIME_TS = 1 << 4,
        MKEY_UPDATE_TAG = 1 << 5,
    }

    /// The commands that have a response from the driver.
    #[doc(alias = "mlx5_user_cmds_supp_uhw")]
    pub struct CmdsSuppUhw(u8) {
        QUERY_DEVICE = 1 << 0,
        CREATE_AH = 1 << 1,
    }

    /// Features that a [`QueryDeviceResp`] reports.
    #[doc(alias = "mlx5_ib_query_dev_resp_flags")]
    pub struct QueryDeviceFlags(u32) {
        CQE_128B_COMP = 1 << 0,
        CQE_128B_PAD = 1 << 1,
        PACKET_BASED_CREDIT_MODE = 1 << 2,
        SCAT2CQE_DCT = 1 << 3,
    }

    /// Options of a CQ.
    #[doc(alias = "mlx5_ib_create_cq_flags")]
    pub struct CqFlags(u16) {
        CQE_128B_PAD = 1 << 0,
        /// [`CreateCq::uar_page_index`] names the UAR on which the CQ is armed.
        UAR_PAGE_INDEX = 1 << 1,
        REAL_TIME_TS = 1 << 2,
    }

    /// Options of a shared receive queue.
    #[doc(alias = "MLX5_SRQ_FLAG")]
    pub struct SrqFlags(u32) {
        /// Each WQE carries a checksum.
        SIGNATURE = 1 << 0,
    }

    /// Options of a queue pair.
    #[doc(alias = "MLX5_QP_FLAG")]
    pub struct QpFlags(u32) {
        /// Each WQE carries a checksum.
        SIGNATURE = 1 << 0,
        /// The adapter may put a small message in the CQE, for the program to copy out.
        SCATTER_CQE = 1 << 1,
        TUNNEL_OFFLOADS = 1 << 2,
        /// [`CreateQp::bfreg_index`] names a dynamic BlueFlame register.
        BFREG_INDEX = 1 << 3,
        TYPE_DCT = 1 << 4,
        TYPE_DCI = 1 << 5,
        TIR_ALLOW_SELF_LB_UC = 1 << 6,
        TIR_ALLOW_SELF_LB_MC = 1 << 7,
        /// Responses to reads and atomics may go to the CQE even if not every send is signalled.
        ALLOW_SCATTER_CQE = 1 << 8,
        PACKET_BASED_CREDIT_MODE = 1 << 9,
        /// [`CreateQp::bfreg_index`] names a UAR that was allocated with `ioctl`.
        UAR_PAGE_INDEX = 1 << 10,
        DCI_STREAM = 1 << 11,
    }

    /// The optional parts of a [`CreateQpResp`], all for raw packet queue pairs.
    #[doc(alias = "mlx5_ib_create_qp_resp_mask")]
    pub struct QpRespMask(u32) {
        TIRN = 1 << 0,
        TISN = 1 << 1,
        RQN = 1 << 2,
        SQN = 1 << 3,
        TIR_ICM_ADDR = 1 << 4,
    }
}

open_enum! {
    /// The headers that a raw Ethernet send must have inline.
    #[doc(alias = "mlx5_user_inline_mode")]
    pub struct InlineMode(u8) {
        NA = 0,
        NONE = 1,
        L2 = 2,
        IP = 3,
        TCP_UDP = 4,
    }

    /// What a mapping of the device file is for.
    #[doc(alias = "mlx5_ib_mmap_cmd")]
    pub struct MmapCommand(u8) {
        /// A page of the context's static UARs, with write combining if the machine has it.
        REGULAR_PAGE = 0,
        GET_CONTIGUOUS_PAGES = 1,
        /// The same page, with write combining or not at all.
        WC_PAGE = 2,
        /// The same page, uncached.
        NC_PAGE = 3,
        /// The page that holds the adapter's clock.
        CORE_CLOCK = 5,
        /// A new page of dynamic UARs.
        ALLOC_WC = 6,
        /// The page that holds a [`ClockInfo`].
        CLOCK_INFO = 7,
        DEVICE_MEM = 8,
    }
}

impl MmapCommand {
    /// The offset in the device file of page `index` of this kind, where pages have `page_size`
    /// bytes. The kernel's `get_command` and `get_extended_index` take it apart.
    pub const fn offset(self, index: u16, page_size: usize) -> u64 {
        let [high, low] = index.to_be_bytes();
        u32::from_be_bytes([0, high, self.0, low]) as u64 * page_size as u64
    }

    /// The kind and the index of the page at `offset`: the inverse of [`offset`](Self::offset).
    pub const fn of_offset(offset: u64, page_size: usize) -> (Self, u16) {
        let [.., high, command, low] = (offset / page_size as u64).to_be_bytes();
        (Self(command), u16::from_be_bytes([high, low]))
    }
}

record! {
    /// Goes with `GET_CONTEXT`. The first version of it ended after 8 bytes.
    #[c("mlx5_ib_alloc_ucontext_req_v2", size = 32, align = 8)]
    pub struct AllocUcontextReqV2 {
        /// How many static BlueFlame registers to allocate.
        pub total_num_bfregs: u32,
        /// How many of them are each for one queue pair alone.
        pub num_low_latency_bfregs: u32,
        pub flags: UcontextFlags,
        pub comp_mask: u32,
        pub max_cqe_version: u8,
        pub reserved0: u8,
        pub reserved1: u16,
        pub reserved2: u32,
        pub lib_caps: LibCaps,
    }

    /// The response to [`AllocUcontextReqV2`].
    #[c("mlx5_ib_alloc_ucontext_resp", size = 72, align = 8)]
    pub struct AllocUcontextResp {
        pub qp_tab_size: u32,
        /// The bytes of a BlueFlame register, which has two halves. 0 if there is no BlueFlame.
        pub bf_reg_size: u32,
        pub tot_bfregs: u32,
        pub cache_line_size: u32,
        /// The bytes of the largest send WQE.
        pub max_sq_desc_sz: u16,
        /// The bytes of the largest receive WQE.
        pub max_rq_desc_sz: u16,
        pub max_send_wqebb: u32,
        pub max_recv_wr: u32,
        pub max_srq_recv_wr: u32,
        pub num_ports: u16,
        pub flow_action_flags: u16,
        pub comp_mask: UcontextRespMask,
        pub response_length: u32,
        /// With 1, a CQE holds its queue's `uidx`. With 0, it holds the SRQ's number there.
        pub cqe_version: u8,
        pub cmds_supp_uhw: CmdsSuppUhw,
        pub eth_min_inline: InlineMode,
        pub clock_info_versions: u8,
        /// Where the clock is in its [page](MmapCommand::CORE_CLOCK).
        pub hca_core_clock_offset: u64,
        pub log_uar_size: u32,
        pub num_uars_per_page: u32,
        pub num_dyn_bfregs: u32,
        pub dump_fill_mkey: u32,
    }

    /// The driver's response to `ALLOC_PD`.
    #[c("mlx5_ib_alloc_pd_resp", size = 4)]
    pub struct AllocPdResp {
        pub pdn: u32,
    }

    /// Segmentation offload.
    #[c("mlx5_ib_tso_caps", size = 8)]
    pub struct TsoCaps {
        pub max_tso: u32,
        pub supported_qpts: u32,
    }

    /// Receive side scaling.
    #[c("mlx5_ib_rss_caps", size = 16, align = 8)]
    pub struct RssCaps {
        pub rx_hash_fields_mask: u64,
        pub rx_hash_function: u8,
        pub reserved: [u8; 7],
    }

    /// Compression of CQEs.
    #[c("mlx5_ib_cqe_comp_caps", size = 8)]
    pub struct CqeCompCaps {
        pub max_num: u32,
        pub supported_format: u32,
    }

    /// Limits on a queue pair's rate, in kb/s.
    #[c("mlx5_packet_pacing_caps", size = 16)]
    pub struct PacketPacingCaps {
        pub qp_rate_limit_min: u32,
        pub qp_rate_limit_max: u32,
        pub supported_qpts: u32,
        pub cap_flags: u8,
        pub reserved: [u8; 3],
    }

    /// Offloads for packets whose headers the program has parsed.
    #[c("mlx5_ib_sw_parsing_caps", size = 8)]
    pub struct SwParsingCaps {
        pub sw_parsing_offloads: u32,
        pub supported_qpts: u32,
    }

    /// Receive WQEs that take several packets.
    #[c("mlx5_ib_striding_rq_caps", size = 24)]
    pub struct StridingRqCaps {
        pub min_single_stride_log_num_of_bytes: u32,
        pub max_single_stride_log_num_of_bytes: u32,
        pub min_single_wqe_log_num_of_strides: u32,
        pub max_single_wqe_log_num_of_strides: u32,
        pub supported_qpts: u32,
        pub reserved: u32,
    }

    /// Streams of a DC initiator.
    #[c("mlx5_ib_dci_streams_caps", size = 2)]
    pub struct DciStreamsCaps {
        pub max_log_num_concurent: u8,
        pub max_log_num_errored: u8,
    }

    /// The value of the switch's metadata register for a port, and the bits of it that count.
    #[c("mlx5_ib_uapi_reg", size = 8)]
    pub struct UapiReg {
        pub value: u32,
        pub mask: u32,
    }

    /// The driver's response to the extended `QUERY_DEVICE`.
    #[c("mlx5_ib_query_device_resp", size = 112, align = 8)]
    pub struct QueryDeviceResp {
        pub comp_mask: u32,
        pub response_length: u32,
        pub tso_caps: TsoCaps,
        pub rss_caps: RssCaps,
        pub cqe_comp_caps: CqeCompCaps,
        pub packet_pacing_caps: PacketPacingCaps,
        pub mlx5_ib_support_multi_pkt_send_wqes: u32,
        pub flags: QueryDeviceFlags,
        pub sw_parsing_caps: SwParsingCaps,
        pub striding_rq_caps: StridingRqCaps,
        pub tunnel_offloads_caps: u32,
        pub dci_streams_caps: DciStreamsCaps,
        pub reserved: u16,
        pub reg_c0: UapiReg,
    }

    /// Goes with `CREATE_CQ`, whose `cqe` is one less than the ring's CQEs.
    #[c("mlx5_ib_create_cq", size = 32, align = 8)]
    pub struct CreateCq {
        /// The address of the ring.
        pub buf_addr: u64,
        /// The address of the [doorbell record](crate::doorbell::CqRecord).
        pub db_addr: u64,
        /// 64 or 128. The [`Cqe`](crate::cqe::Cqe) is the last 64 bytes of that.
        pub cqe_size: u32,
        pub cqe_comp_en: u8,
        pub cqe_comp_res_format: u8,
        pub flags: CqFlags,
        pub uar_page_index: u16,
        pub reserved0: u16,
        pub reserved1: u32,
    }

    /// The response to [`CreateCq`]. The kernel writes only `cqn`.
    #[c("mlx5_ib_create_cq_resp", size = 8)]
    pub struct CreateCqResp {
        /// The number by which the CQ is armed.
        pub cqn: u32,
        pub reserved: u32,
    }

    /// Goes with `RESIZE_CQ`.
    #[c("mlx5_ib_resize_cq", size = 16, align = 8)]
    pub struct ResizeCq {
        /// The address of the new ring.
        pub buf_addr: u64,
        pub cqe_size: u16,
        pub reserved0: u16,
        pub reserved1: u32,
    }

    /// Goes with `CREATE_SRQ`.
    #[c("mlx5_ib_create_srq", size = 32, align = 8)]
    pub struct CreateSrq {
        /// The address of the WQEs.
        pub buf_addr: u64,
        /// The address of the [doorbell record](crate::doorbell::QpRecord), of which an SRQ uses
        /// the receive counter.
        pub db_addr: u64,
        pub flags: SrqFlags,
        pub reserved0: u32,
        /// The program's name for the queue, which the CQEs of an XRC SRQ carry.
        pub uidx: u32,
        pub reserved1: u32,
    }

    /// The response to [`CreateSrq`]. The kernel writes only `srqn`.
    #[c("mlx5_ib_create_srq_resp", size = 8)]
    pub struct CreateSrqResp {
        pub srqn: u32,
        pub reserved: u32,
    }

    /// The streams that a DC initiator asks for.
    #[c("mlx5_ib_create_qp_dci_streams", size = 2)]
    pub struct CreateQpDciStreams {
        pub log_num_concurent: u8,
        pub log_num_errored: u8,
    }

    /// Goes with `CREATE_QP`.
    #[c("mlx5_ib_create_qp", size = 56, align = 8)]
    pub struct CreateQp {
        /// The address of the receive queue, which the send queue follows.
        pub buf_addr: u64,
        /// The address of the [doorbell record](crate::doorbell::QpRecord).
        pub db_addr: u64,
        /// The send queue's basic blocks: a power of two, or 0.
        pub sq_wqe_count: u32,
        /// The receive queue's WQEs: a power of two, or 0.
        pub rq_wqe_count: u32,
        /// The logarithm of a receive WQE's bytes.
        pub rq_wqe_shift: u32,
        pub flags: QpFlags,
        /// The program's name for the queue pair, which its CQEs carry.
        pub uidx: u32,
        pub bfreg_index: u32,
        /// The send queue of a raw packet queue pair. For a DC target this is `access_key`.
        pub sq_buf_addr: u64,
        pub ece_options: u32,
        pub dci_streams: CreateQpDciStreams,
        pub reserved: u16,
    }

    /// The response to [`CreateQp`].
    #[c("mlx5_ib_create_qp_resp", size = 40)]
    pub struct CreateQpResp {
        /// The queue pair's [BlueFlame register](crate::doorbell::Bfreg).
        pub bfreg_index: u32,
        pub ece_options: u32,
        pub comp_mask: QpRespMask,
        pub tirn: u32,
        pub tisn: u32,
        pub rqn: u32,
        pub sqn: u32,
        pub reserved1: u32,
        pub tir_icm_addr: u64,
    }

    /// The bursts of a queue pair whose rate is limited.
    #[c("mlx5_ib_burst_info", size = 8)]
    pub struct BurstInfo {
        pub max_burst_sz: u32,
        pub typical_pkt_sz: u16,
        pub reserved: u16,
    }

    /// May go with the extended `MODIFY_QP`.
    #[c("mlx5_ib_modify_qp", size = 16)]
    pub struct ModifyQp {
        pub comp_mask: u32,
        pub burst_info: BurstInfo,
        pub ece_options: u32,
    }

    /// The response to [`ModifyQp`].
    #[c("mlx5_ib_modify_qp_resp", size = 16)]
    pub struct ModifyQpResp {
        pub response_length: u32,
        pub dctn: u32,
        pub ece_options: u32,
        pub reserved: u32,
    }

    /// May go with `ALLOC_MW`.
    #[c("mlx5_ib_alloc_mw", size = 8)]
    pub struct AllocMw {
        pub comp_mask: u32,
        pub num_klms: u8,
        pub reserved1: u8,
        pub reserved2: u16,
    }

    /// The driver's response to `CREATE_AH` on RoCE.
    #[c("mlx5_ib_create_ah_resp", size = 16)]
    pub struct CreateAhResp {
        pub response_length: u32,
        /// The Ethernet address of the next hop.
        pub dmac: [u8; 6],
        pub reserved: [u8; 6],
    }
}
