//! The sets of flags that records hold.

ib_types::flags! {
    /// What may be done to a region, or through a queue pair. Local reads are always allowed.
    #[doc(alias = "ibv_access_flags", alias = "ib_uverbs_access_flags")]
    pub struct Access(u32) {
        LOCAL_WRITE = 1 << 0,
        /// A region needs `LOCAL_WRITE` with it.
        REMOTE_WRITE = 1 << 1,
        REMOTE_READ = 1 << 2,
        /// A region needs `LOCAL_WRITE` with it.
        REMOTE_ATOMIC = 1 << 3,
        MW_BIND = 1 << 4,
        /// Requests address the region by offset.
        ZERO_BASED = 1 << 5,
        /// Pages are faulted in, not pinned.
        ON_DEMAND = 1 << 6,
        HUGETLB = 1 << 7,
        FLUSH_GLOBAL = 1 << 8,
        FLUSH_PERSISTENT = 1 << 9,
        /// A hint, which a device may ignore.
        RELAXED_ORDERING = 1 << 20,
    }

    /// How a request on the send queue is handled.
    #[doc(alias = "ibv_send_flags")]
    pub struct SendFlags(u32) {
        /// Wait for earlier reads and atomics.
        FENCE = 1 << 0,
        /// Make a completion on success too.
        SIGNALED = 1 << 1,
        /// Wake a receiver that is armed for solicited completions only.
        SOLICITED = 1 << 2,
        /// Copy the payload while posting.
        INLINE = 1 << 3,
        /// Have the device compute the IP checksums.
        IP_CSUM = 1 << 4,
    }

    /// What a completion carries.
    #[doc(alias = "ibv_wc_flags")]
    pub struct WcFlags(u32) {
        /// The first 40 bytes of the buffer hold a global route header.
        GRH = 1 << 0,
        WITH_IMM = 1 << 1,
        /// libibverbs's meaning. The kernel's own rings (rxe, rdmavt) set this bit for an
        /// invalidated key.
        IP_CSUM_OK = 1 << 2,
        /// libibverbs's meaning. The kernel's own rings (rxe, rdmavt) keep this bit for a valid
        /// checksum.
        WITH_INV = 1 << 3,
    }

    /// Which attributes of a queue pair to set or read.
    #[doc(alias = "ibv_qp_attr_mask")]
    pub struct QpAttrMask(u32) {
        STATE = 1 << 0,
        CUR_STATE = 1 << 1,
        EN_SQD_ASYNC_NOTIFY = 1 << 2,
        ACCESS_FLAGS = 1 << 3,
        PKEY_INDEX = 1 << 4,
        PORT = 1 << 5,
        QKEY = 1 << 6,
        /// The address vector: `dest`.
        AV = 1 << 7,
        PATH_MTU = 1 << 8,
        TIMEOUT = 1 << 9,
        RETRY_CNT = 1 << 10,
        RNR_RETRY = 1 << 11,
        RQ_PSN = 1 << 12,
        /// `max_rd_atomic`.
        MAX_QP_RD_ATOMIC = 1 << 13,
        /// `alt_dest` and the other `alt_` fields.
        ALT_PATH = 1 << 14,
        MIN_RNR_TIMER = 1 << 15,
        SQ_PSN = 1 << 16,
        MAX_DEST_RD_ATOMIC = 1 << 17,
        PATH_MIG_STATE = 1 << 18,
        CAP = 1 << 19,
        DEST_QPN = 1 << 20,
        /// Only in the extended command.
        RATE_LIMIT = 1 << 25,
    }

    /// Which attributes of a shared receive queue to set.
    #[doc(alias = "ibv_srq_attr_mask")]
    pub struct SrqAttrMask(u32) {
        MAX_WR = 1 << 0,
        LIMIT = 1 << 1,
    }

    /// What a re-registration changes.
    #[doc(alias = "ibv_rereg_mr_flags")]
    pub struct ReregFlags(u32) {
        /// The memory.
        TRANSLATION = 1 << 0,
        PD = 1 << 1,
        ACCESS = 1 << 2,
    }

    /// The options of a new completion queue.
    #[doc(alias = "ib_uverbs_ex_create_cq_flags")]
    #[doc(alias = "ibv_create_cq_attr_flags")]
    pub struct CqFlags(u32) {
        TIMESTAMP_COMPLETION = 1 << 0,
        IGNORE_OVERRUN = 1 << 1,
    }

    /// Which optional fields of an [`ExCreateQp`](super::ExCreateQp) count.
    #[doc(alias = "ib_uverbs_create_qp_mask")]
    pub struct CreateQpMask(u32) {
        IND_TABLE = 1 << 0,
    }

    /// How far a [`WrOpcode::FLUSH`](super::WrOpcode::FLUSH) pushes earlier writes.
    #[doc(alias = "ib_placement_type")]
    pub struct FlushPlacement(u8) {
        GLOBAL = 1 << 0,
        PERSISTENT = 1 << 1,
    }

    /// What a device can do.
    #[doc(alias = "ibv_device_cap_flags", alias = "ib_uverbs_device_cap_flags")]
    pub struct DeviceCaps(u32) {
        RESIZE_MAX_WR = 1 << 0,
        BAD_PKEY_CNTR = 1 << 1,
        BAD_QKEY_CNTR = 1 << 2,
        RAW_MULTI = 1 << 3,
        AUTO_PATH_MIG = 1 << 4,
        CHANGE_PHY_PORT = 1 << 5,
        UD_AV_PORT_ENFORCE = 1 << 6,
        CURR_QP_STATE_MOD = 1 << 7,
        SHUTDOWN_PORT = 1 << 8,
        PORT_ACTIVE_EVENT = 1 << 10,
        SYS_IMAGE_GUID = 1 << 11,
        RC_RNR_NAK_GEN = 1 << 12,
        SRQ_RESIZE = 1 << 13,
        N_NOTIFY_CQ = 1 << 14,
        MEM_WINDOW = 1 << 17,
        UD_IP_CSUM = 1 << 18,
        XRC = 1 << 20,
        MEM_MGT_EXTENSIONS = 1 << 21,
        MEM_WINDOW_TYPE_2A = 1 << 23,
        MEM_WINDOW_TYPE_2B = 1 << 24,
        RC_IP_CSUM = 1 << 25,
        RAW_IP_CSUM = 1 << 26,
        MANAGED_FLOW_STEERING = 1 << 29,
    }

    /// What a device can do, as the extended query reports it. The lower half is a [`DeviceCaps`].
    pub struct DeviceCapsEx(u64) {
        RAW_SCATTER_FCS = 1 << 34,
        PCI_WRITE_END_PADDING = 1 << 36,
        FLUSH_GLOBAL = 1 << 38,
        FLUSH_PERSISTENT = 1 << 39,
        ATOMIC_WRITE = 1 << 40,
        /// It is in a confidential guest, and reaches memory only through bounce buffers.
        CC_DMA_BOUNCE = 1 << 41,
    }

    /// The bits of [`OdpCaps::general_caps`](super::OdpCaps::general_caps).
    #[doc(alias = "ibv_odp_general_caps")]
    pub struct OdpSupport(u64) {
        SUPPORT = 1,
        /// One region may cover the whole address space.
        SUPPORT_IMPLICIT = 1 << 1,
    }

    /// The bits of each field of [`OdpTransportCaps`](super::OdpTransportCaps).
    #[doc(alias = "ibv_odp_transport_cap_bits")]
    pub struct OdpOperations(u32) {
        SEND = 1,
        RECV = 1 << 1,
        WRITE = 1 << 2,
        READ = 1 << 3,
        ATOMIC = 1 << 4,
        SRQ_RECV = 1 << 5,
        FLUSH = 1 << 6,
        ATOMIC_WRITE = 1 << 7,
    }

    /// What a raw packet queue pair can do.
    #[doc(alias = "ib_uverbs_raw_packet_caps")]
    #[doc(alias = "ibv_raw_packet_caps")]
    pub struct RawPacketCaps(u32) {
        CVLAN_STRIPPING = 1 << 0,
        SCATTER_FCS = 1 << 1,
        IP_CSUM = 1 << 2,
        DELAY_DROP = 1 << 3,
    }

    /// What a port can do.
    #[doc(alias = "ibv_port_cap_flags")]
    pub struct PortCaps(u32) {
        /// A subnet manager runs on it.
        SM = 1 << 1,
        NOTICE_SUP = 1 << 2,
        TRAP_SUP = 1 << 3,
        OPT_IPD_SUP = 1 << 4,
        AUTO_MIGR_SUP = 1 << 5,
        SL_MAP_SUP = 1 << 6,
        MKEY_NVRAM = 1 << 7,
        PKEY_NVRAM = 1 << 8,
        LED_INFO_SUP = 1 << 9,
        SYS_IMAGE_GUID_SUP = 1 << 11,
        PKEY_SW_EXT_PORT_TRAP_SUP = 1 << 12,
        EXTENDED_SPEEDS_SUP = 1 << 14,
        CAP_MASK2_SUP = 1 << 15,
        CM_SUP = 1 << 16,
        SNMP_TUNNEL_SUP = 1 << 17,
        REINIT_SUP = 1 << 18,
        DEVICE_MGMT_SUP = 1 << 19,
        VENDOR_CLASS_SUP = 1 << 20,
        DR_NOTICE_SUP = 1 << 21,
        CAP_MASK_NOTICE_SUP = 1 << 22,
        BOOT_MGMT_SUP = 1 << 23,
        LINK_LATENCY_SUP = 1 << 24,
        CLIENT_REG_SUP = 1 << 25,
        /// Its GIDs are IP addresses, as on RoCE.
        IP_BASED_GIDS = 1 << 26,
    }

    /// What a port demands.
    #[doc(alias = "ib_uverbs_query_port_flags")]
    pub struct PortFlags(u8) {
        /// Every address must carry a GID.
        GRH_REQUIRED = 1 << 0,
    }
}
