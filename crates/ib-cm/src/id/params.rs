//! What the two ends of a connection tell each other.

use ib_types::{QKey, Qpn};
use ib_verbs::{DeviceAttributes, Error, ErrorKind, QpAddress, QpOptions, Result};

use crate::abi::ConnParam;
/// How many reads and atomics this side serves at once, and how many it issues.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Depths {
    pub(crate) responder: u8,
    pub(crate) initiator: u8,
}

impl Depths {
    pub(crate) const ANY: Self = Self { responder: u8::MAX, initiator: u8::MAX };

    pub(crate) fn min(self, other: Self) -> Self {
        Self {
            responder: self.responder.min(other.responder),
            initiator: self.initiator.min(other.initiator),
        }
    }

    pub(crate) fn within(self, device: &DeviceAttributes) -> Self {
        let [responder, initiator] = [device.max_responder_resources, device.max_initiator_depth]
            .map(|limit| limit.try_into().unwrap_or(u8::MAX));
        self.min(Self { responder, initiator })
    }

    /// iWARP's drivers differ on which of the two is which in an event (compare `siw_cm_upcall`
    /// with cxgb4's `connect_request_upcall`). So the larger stands for both, and MPA's own
    /// negotiation does the rest.
    pub(crate) fn in_event(self, is_iwarp: bool) -> Self {
        let larger = self.responder.max(self.initiator);
        if is_iwarp { Self { responder: larger, initiator: larger } } else { self }
    }
}

impl From<&Params<'_>> for Depths {
    fn from(params: &Params<'_>) -> Self {
        Self { responder: params.responder_resources, initiator: params.initiator_depth }
    }
}

/// What one end tells the other in a request or an acceptance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "rdma_conn_param")]
#[non_exhaustive]
pub struct Params<'a> {
    /// The sender's queue pair.
    pub qpn: Qpn,
    /// Bytes for the peer's program. [`wire::limits`](crate::wire::limits) says how many fit.
    pub private_data: &'a [u8],
    /// How many of the peer's reads and atomics this side serves at once. With 0 it allows none.
    pub responder_resources: u8,
    /// How many reads and atomics this side has under way at once.
    pub initiator_depth: u8,
    /// How often both sides send again without an acknowledgement, up to 7. Only a request has it.
    pub retries: u8,
    /// How often the peer sends again when this side has no receive; 7 means for ever.
    pub rnr_retries: u8,
    /// Whether the sender's device gives end-to-end credits.
    pub flow_control: bool,
    /// Whether the sender's queue pair has a shared receive queue.
    pub srq: bool,
    /// The Q_Key for datagrams, which counts only with addresses by GID.
    pub qkey: QKey,
}

impl<'a> Params<'a> {
    /// For this queue pair: 16 reads at a time each way, 6 retries, no end to the waiting for a
    /// receive, and no private data. The reads are lowered to what the device and the request allow.
    pub fn new(qpn: Qpn) -> Self {
        Self {
            qpn,
            private_data: &[],
            responder_resources: QpAddress::READ_DEPTH,
            initiator_depth: QpAddress::READ_DEPTH,
            retries: QpOptions::RETRIES,
            rnr_retries: QpOptions::RNR_RETRIES,
            flow_control: true,
            srq: false,
            qkey: QKey::new(0),
        }
    }

    /// The same with this private data.
    #[must_use]
    pub fn with_data<'b>(self, private_data: &'b [u8]) -> Params<'b> {
        Params { private_data, ..self }
    }

    pub(super) fn from_abi(conn: &ConnParam, private_data: &'a [u8]) -> Self {
        Self {
            qpn: conn.qp_num,
            private_data,
            responder_resources: conn.responder_resources,
            initiator_depth: conn.initiator_depth,
            retries: conn.retry_count,
            rnr_retries: conn.rnr_retry_count,
            flow_control: conn.flow_control != 0,
            srq: conn.srq != 0,
            qkey: conn.qkey,
        }
    }

    pub(super) fn to_abi(self, limit: usize, most: Depths) -> Result<ConnParam> {
        let conn = ConnParam {
            qp_num: self.qpn,
            qkey: self.qkey,
            srq: self.srq.into(),
            responder_resources: self.responder_resources.min(most.responder),
            initiator_depth: self.initiator_depth.min(most.initiator),
            flow_control: self.flow_control.into(),
            retry_count: self.retries,
            rnr_retry_count: self.rnr_retries,
            valid: 1,
            ..ConnParam::default()
        };
        check_data(self.private_data, limit)?;
        Ok(conn.with_data(self.private_data).unwrap_or(conn))
    }
}

/// Refuses too much private data before the kernel does, which names no limit and answers too long
/// an acceptance by rejecting the peer. `limit` is at most one of [`limits`](crate::wire::limits).
///
/// # Errors
///
/// `PrivateDataTooLong` if `data` is longer than `limit`.
pub fn check_data(data: &[u8], limit: usize) -> Result<()> {
    if data.len() > limit {
        let text = "the private data has {} bytes, but this message carries at most {}";
        let numbers = [data.len() as u64, limit as u64];
        return Err(Error::with_numbers(ErrorKind::PrivateDataTooLong, text, numbers));
    }
    Ok(())
}
