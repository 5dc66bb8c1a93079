//! A queue pair's attributes, as they are changed and as they are read.

use ib_types::{Mtu, Psn, QKey, Qpn};

use crate::Path;
use ib_uverbs::abi::{Access, CreateQpResp, MigState, ModifyQp, QpAttrMask, QpState, QueryQpResp};

/// What a queue pair's two queues hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_qp_cap")]
pub struct Capacity {
    /// The most sends outstanding.
    pub send_depth: u32,
    /// The most receives outstanding.
    pub recv_depth: u32,
    /// The most segments in one send.
    pub send_sges: u32,
    /// The most segments in one receive.
    pub recv_sges: u32,
    /// The most bytes in an inline send; 0 if the device has none.
    pub max_inline: u32,
}

impl From<CreateQpResp> for Capacity {
    fn from(qp: CreateQpResp) -> Self {
        Self {
            send_depth: qp.max_send_wr,
            recv_depth: qp.max_recv_wr,
            send_sges: qp.max_send_sge,
            recv_sges: qp.max_recv_sge,
            max_inline: qp.max_inline_data,
        }
    }
}

/// A change to a queue pair, for `QpControl::modify`.
///
/// The attribute mask follows from the setters called.
///
/// ```
/// # use ib_provider::{QpChange, abi::{QpAttrMask, QpState}};
/// let drain = QpChange::to(QpState::SQD).notify_when_drained();
/// assert_eq!(drain.command().attr_mask, QpAttrMask::STATE | QpAttrMask::EN_SQD_ASYNC_NOTIFY);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(alias = "ibv_qp_attr")]
#[must_use]
pub struct QpChange(ModifyQp);

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($ty:ty) => $field:ident, $bit:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: $ty) -> Self {
            self.0.$field = value.into();
            self.0.attr_mask |= QpAttrMask::$bit;
            self
        }
    )*};
}

impl QpChange {
    /// A change that keeps the state.
    pub fn new() -> Self {
        Self::default()
    }

    /// A move to `state`.
    pub fn to(state: QpState) -> Self {
        Self(ModifyQp { qp_state: state, attr_mask: QpAttrMask::STATE, ..ModifyQp::default() })
    }

    setters! {
        /// The local port.
        port(u8) => port_num, PORT;
        /// The index into the port's P_Key table.
        pkey_index(u16) => pkey_index, PKEY_INDEX;
        /// The key that datagrams to this queue pair must carry.
        qkey(QKey) => qkey, QKEY;
        /// What a peer may do through this queue pair, where a region allows it too.
        access(Access) => qp_access_flags, ACCESS_FLAGS;
        /// The way to the peer.
        path(Path) => dest, AV;
        /// The size of a packet's payload. Both ends must agree.
        mtu(Mtu) => path_mtu, PATH_MTU;
        /// The peer's queue pair.
        peer(Qpn) => dest_qp_num, DEST_QPN;
        /// The number of the first packet that the peer will send.
        recv_psn(Psn) => rq_psn, RQ_PSN;
        /// The number of the first packet to send.
        send_psn(Psn) => sq_psn, SQ_PSN;
        /// How many of the peer's reads and atomics to serve at once.
        responder_resources(u8) => max_dest_rd_atomic, MAX_DEST_RD_ATOMIC;
        /// How many reads and atomics to have under way at once.
        initiator_depth(u8) => max_rd_atomic, MAX_QP_RD_ATOMIC;
        /// As `QpOptions::rnr_timer`.
        rnr_timer(u8) => min_rnr_timer, MIN_RNR_TIMER;
        /// As `QpOptions::ack_timeout`.
        ack_timeout(u8) => timeout, TIMEOUT;
        /// As `QpOptions::retries`.
        retries(u8) => retry_cnt, RETRY_CNT;
        /// As `QpOptions::rnr_retries`.
        rnr_retries(u8) => rnr_retry, RNR_RETRY;
        /// The state of automatic path migration.
        migration(MigState) => path_mig_state, PATH_MIG_STATE;
    }

    /// The path to migrate to, with its P_Key index and timeout.
    pub fn alternate_path(mut self, path: Path, pkey_index: u16, timeout: u8) -> Self {
        self.0.alt_dest = path.into();
        self.0.alt_port_num = path.port;
        self.0.alt_pkey_index = pkey_index;
        self.0.alt_timeout = timeout;
        self.0.attr_mask |= QpAttrMask::ALT_PATH;
        self
    }

    /// On a move to SQD, asks for an event once the sends under way have finished.
    pub fn notify_when_drained(mut self) -> Self {
        self.0.en_sqd_async_notify = 1;
        self.0.attr_mask |= QpAttrMask::EN_SQD_ASYNC_NOTIFY;
        self
    }

    /// The command that makes the change, without its handle.
    pub fn command(&self) -> &ModifyQp {
        &self.0
    }

    /// The state that it moves to, if it names one.
    pub fn state(&self) -> Option<QpState> {
        self.0.attr_mask.contains(QpAttrMask::STATE).then_some(self.0.qp_state)
    }
}

impl From<ModifyQp> for QpChange {
    fn from(record: ModifyQp) -> Self {
        Self(record)
    }
}

/// A queue pair's attributes as the device reports them. [`QpChange`] explains each.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_qp_attr")]
pub struct QpStatus {
    /// The state.
    pub state: QpState,
    /// Whether it is in SQD with sends still under way.
    pub draining: bool,
    /// The local port.
    pub port: u8,
    /// The index into the port's P_Key table.
    pub pkey_index: u16,
    /// The key that datagrams must carry.
    pub qkey: QKey,
    /// What a peer may do.
    pub access: Access,
    /// The way to the peer.
    pub path: Path,
    /// The size of a packet's payload.
    pub mtu: Mtu,
    /// The peer's queue pair.
    pub peer: Qpn,
    /// The packet number expected from the peer.
    pub recv_psn: Psn,
    /// The packet number to send.
    pub send_psn: Psn,
    /// How many of the peer's reads and atomics it serves at once.
    pub responder_resources: u8,
    /// How many reads and atomics it has under way at once.
    pub initiator_depth: u8,
    /// The code of the pause that it asks for when it has no receive.
    pub rnr_timer: u8,
    /// The exponent of its wait for an acknowledgement.
    pub ack_timeout: u8,
    /// How often it sends again when that wait ends.
    pub retries: u8,
    /// How often it sends again when the peer has no receive.
    pub rnr_retries: u8,
}

impl From<&QueryQpResp> for QpStatus {
    fn from(qp: &QueryQpResp) -> Self {
        Self {
            state: qp.qp_state,
            draining: qp.sq_draining != 0,
            port: qp.port_num,
            pkey_index: qp.pkey_index,
            qkey: qp.qkey,
            access: qp.qp_access_flags,
            path: qp.dest.into(),
            mtu: qp.path_mtu,
            peer: qp.dest_qp_num,
            recv_psn: qp.rq_psn,
            send_psn: qp.sq_psn,
            responder_resources: qp.max_dest_rd_atomic,
            initiator_depth: qp.max_rd_atomic,
            rnr_timer: qp.min_rnr_timer,
            ack_timeout: qp.timeout,
            retries: qp.retry_cnt,
            rnr_retries: qp.rnr_retry,
        }
    }
}

/// A shared receive queue's attributes as the device reports them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_srq_attr")]
pub struct SrqStatus {
    /// The most receives outstanding.
    pub depth: u32,
    /// The most segments in one receive.
    pub max_sge: u32,
    /// The armed limit; 0 once its event has been raised.
    pub limit: u32,
}
