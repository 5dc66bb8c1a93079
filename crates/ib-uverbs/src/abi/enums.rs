//! The enums that records hold.

use core::fmt;

pub use ib_types::{LinkLayer, PhysState, PortState};

ib_types::open_enum! {
    /// How a work request ended. `Display` says what the status means.
    #[doc(alias = "ibv_wc_status")]
    pub struct WcStatus(u32) {
        SUCCESS = 0,
        LOC_LEN_ERR = 1,
        LOC_QP_OP_ERR = 2,
        LOC_EEC_OP_ERR = 3,
        LOC_PROT_ERR = 4,
        WR_FLUSH_ERR = 5,
        MW_BIND_ERR = 6,
        BAD_RESP_ERR = 7,
        LOC_ACCESS_ERR = 8,
        REM_INV_REQ_ERR = 9,
        REM_ACCESS_ERR = 10,
        REM_OP_ERR = 11,
        RETRY_EXC_ERR = 12,
        RNR_RETRY_EXC_ERR = 13,
        LOC_RDD_VIOL_ERR = 14,
        REM_INV_RD_REQ_ERR = 15,
        REM_ABORT_ERR = 16,
        INV_EECN_ERR = 17,
        INV_EEC_STATE_ERR = 18,
        FATAL_ERR = 19,
        RESP_TIMEOUT_ERR = 20,
        GENERAL_ERR = 21,
        TM_ERR = 22,
        TM_RNDV_INCOMPLETE = 23,
    }

    /// What kind of request completed.
    #[doc(alias = "ibv_wc_opcode", alias = "ib_uverbs_wc_opcode")]
    pub struct WcOpcode(u32) {
        SEND = 0,
        RDMA_WRITE = 1,
        RDMA_READ = 2,
        COMP_SWAP = 3,
        FETCH_ADD = 4,
        BIND_MW = 5,
        LOCAL_INV = 6,
        TSO = 7,
        FLUSH = 8,
        ATOMIC_WRITE = 9,
        /// A receive that a send consumed.
        RECV = 128,
        /// A receive that a write with immediate data consumed. Its buffer is untouched.
        RECV_RDMA_WITH_IMM = 129,
    }

    /// What a request on the send queue does. libibverbs gives 11 another meaning.
    #[doc(alias = "ib_uverbs_wr_opcode")]
    #[doc(alias = "ibv_wr_opcode")]
    pub struct WrOpcode(u32) {
        RDMA_WRITE = 0,
        RDMA_WRITE_WITH_IMM = 1,
        SEND = 2,
        SEND_WITH_IMM = 3,
        RDMA_READ = 4,
        ATOMIC_CMP_AND_SWP = 5,
        ATOMIC_FETCH_AND_ADD = 6,
        LOCAL_INV = 7,
        BIND_MW = 8,
        SEND_WITH_INV = 9,
        TSO = 10,
        RDMA_READ_WITH_INV = 11,
        MASKED_ATOMIC_CMP_AND_SWP = 12,
        MASKED_ATOMIC_FETCH_AND_ADD = 13,
        FLUSH = 14,
        ATOMIC_WRITE = 15,
    }

    /// A queue pair's transport.
    #[doc(alias = "ibv_qp_type")]
    pub struct QpType(u8) {
        /// Reliable connection.
        RC = 2,
        /// Unreliable connection.
        UC = 3,
        /// Unreliable datagram.
        UD = 4,
        /// Ethernet frames.
        RAW_PACKET = 8,
        /// The sending end of an extended reliable connection.
        XRC_INI = 9,
        /// The receiving end of an extended reliable connection.
        XRC_TGT = 10,
        /// A transport of the driver's own.
        DRIVER = 0xff,
    }

    /// A queue pair's state.
    #[doc(alias = "ibv_qp_state")]
    pub struct QpState(u8) {
        /// New or reset: nothing may be posted.
        RESET = 0,
        /// Receives may be posted.
        INIT = 1,
        /// Ready to receive.
        RTR = 2,
        /// Ready to send.
        RTS = 3,
        /// The send queue is draining, or has drained.
        SQD = 4,
        /// The send queue failed; receiving goes on. RC has no such state.
        SQE = 5,
        /// Failed: every request is flushed.
        ERR = 6,
    }

    /// The state of a queue pair's migration to its alternate path.
    #[doc(alias = "ibv_mig_state")]
    pub struct MigState(u8) {
        MIGRATED = 0,
        REARM = 1,
        ARMED = 2,
    }

    /// What an asynchronous event reports.
    #[doc(alias = "ibv_event_type")]
    pub struct EventType(u32) {
        /// A CQ overflowed or failed.
        CQ_ERR = 0,
        QP_FATAL = 1,
        /// The peer sent an invalid request.
        QP_REQ_ERR = 2,
        /// The peer's request broke the access rules.
        QP_ACCESS_ERR = 3,
        /// A queue pair in RTR received its first packet.
        COMM_EST = 4,
        SQ_DRAINED = 5,
        PATH_MIG = 6,
        PATH_MIG_ERR = 7,
        DEVICE_FATAL = 8,
        PORT_ACTIVE = 9,
        PORT_ERR = 10,
        LID_CHANGE = 11,
        PKEY_CHANGE = 12,
        SM_CHANGE = 13,
        SRQ_ERR = 14,
        SRQ_LIMIT_REACHED = 15,
        /// A failed queue pair will take no more receives from its SRQ.
        QP_LAST_WQE_REACHED = 16,
        CLIENT_REREGISTER = 17,
        GID_CHANGE = 18,
        WQ_FATAL = 19,
        /// The bandwidth of the device has changed, as when a bond loses a link.
        DEVICE_SPEED_CHANGE = 20,
    }

    /// Among whom a device's atomic operations are atomic.
    #[doc(alias = "ibv_atomic_cap")]
    pub struct AtomicCap(u32) {
        /// It has none.
        NONE = 0,
        /// Its own queue pairs.
        HCA = 1,
        /// Also the CPUs and other devices.
        GLOB = 2,
    }

    /// How a memory window is bound.
    #[doc(alias = "ibv_mw_type")]
    pub struct MwType(u8) {
        /// By a verb.
        TYPE_1 = 1,
        /// By a work request.
        TYPE_2 = 2,
    }

    /// What a shared receive queue serves.
    #[doc(alias = "ib_uverbs_srq_type")]
    #[doc(alias = "ibv_srq_type")]
    pub struct SrqType(u32) {
        BASIC = 0,
        XRC = 1,
        /// Tag matching.
        TM = 2,
    }

    /// How much of a region a [`WrOpcode::FLUSH`] covers.
    #[doc(alias = "ib_selectivity_level")]
    pub struct FlushLevel(u8) {
        RANGE = 0,
        MR = 1,
    }

    /// Which record a flow spec is.
    #[doc(alias = "ibv_flow_spec_type")]
    pub struct FlowSpecType(u32) {
        ETH = 0x20,
        IPV4 = 0x30,
        IPV6 = 0x31,
        ESP = 0x34,
        TCP = 0x40,
        UDP = 0x41,
        VXLAN_TUNNEL = 0x50,
        GRE = 0x51,
        MPLS = 0x60,
        /// Added to another type, to match inside a tunnel.
        INNER = 0x100,
        ACTION_TAG = 0x1000,
        ACTION_DROP = 0x1001,
        ACTION_HANDLE = 0x1002,
        ACTION_COUNT = 0x1003,
    }

    /// The kernel driver behind a device.
    #[doc(alias = "rdma_driver_id")]
    pub struct DriverId(u32) {
        UNKNOWN = 0,
        MLX5 = 1,
        MLX4 = 2,
        CXGB3 = 3,
        CXGB4 = 4,
        MTHCA = 5,
        BNXT_RE = 6,
        OCRDMA = 7,
        NES = 8,
        /// Once called i40iw.
        IRDMA = 9,
        VMW_PVRDMA = 10,
        QEDR = 11,
        HNS = 12,
        USNIC = 13,
        RXE = 14,
        HFI1 = 15,
        QIB = 16,
        EFA = 17,
        SIW = 18,
        ERDMA = 19,
        MANA = 20,
        IONIC = 21,
    }
}

impl WcOpcode {
    /// Whether the completion is of a receive.
    #[inline]
    pub const fn is_recv(self) -> bool {
        self.0 & Self::RECV.0 != 0
    }
}

impl fmt::Display for WcStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match *self {
            Self::SUCCESS => return f.write_str("success"),
            Self::LOC_LEN_ERR => {
                "the message is longer than the receive buffer, or than the port allows"
            }
            Self::LOC_QP_OP_ERR => "the request does not suit this queue pair",
            Self::LOC_PROT_ERR => {
                "a local buffer lies outside its region, or its key or access rights are wrong"
            }
            Self::WR_FLUSH_ERR => {
                "the request was flushed, because the queue pair is in the error state"
            }
            Self::MW_BIND_ERR => "the memory window could not be bound",
            Self::BAD_RESP_ERR => "the peer answered with an unexpected packet",
            Self::LOC_ACCESS_ERR => {
                "a write with immediate data broke the access rules of a local region"
            }
            Self::REM_INV_REQ_ERR => {
                "the peer found the request invalid: too long, misaligned or not enabled"
            }
            Self::REM_ACCESS_ERR => {
                "the peer refused access: the key, the range or the access rights are wrong"
            }
            Self::REM_OP_ERR => {
                "the peer could not complete the operation, as when its receive buffer is invalid"
            }
            Self::RETRY_EXC_ERR => {
                "the peer never answered: it is gone, not ready, or wrongly addressed"
            }
            Self::RNR_RETRY_EXC_ERR => "the peer had no receive posted, and the retries ran out",
            Self::REM_ABORT_ERR => "the peer aborted the operation",
            Self::LOC_EEC_OP_ERR
            | Self::LOC_RDD_VIOL_ERR
            | Self::REM_INV_RD_REQ_ERR
            | Self::INV_EECN_ERR
            | Self::INV_EEC_STATE_ERR => "a reliable datagram operation failed",
            Self::FATAL_ERR => "the device failed",
            Self::RESP_TIMEOUT_ERR => "no response came in time",
            Self::GENERAL_ERR => "the device reported an error of its own",
            Self::TM_ERR => "tag matching failed",
            Self::TM_RNDV_INCOMPLETE => "software must finish the tag-matching rendezvous",
            _ => return write!(f, "unknown completion status {}", self.0),
        };
        write!(f, "{meaning} ({self:?})")
    }
}
