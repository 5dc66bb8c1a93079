//! What an adapter can hold.

use ib_cm::wire::limits;
use ib_verbs::DeviceAttributes;

use crate::region::has_windows;
use crate::request::MAX_REJECT_DATA;

/// An adapter's limits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "DAT_IA_ATTR", alias = "DAT_PROVIDER_ATTR")]
#[non_exhaustive]
pub struct AdapterAttributes {
    /// The vendor's IEEE id.
    pub vendor_id: u32,
    /// The firmware's major, minor and patch numbers.
    pub firmware: [u16; 3],
    /// The most protection zones.
    pub max_zones: u32,
    /// The most endpoints.
    pub max_endpoints: u32,
    /// The most requests, and the most receives, that an endpoint has outstanding.
    pub max_transfers: u32,
    /// The most buffers chained in one transfer.
    pub max_segments: u32,
    /// The longest transfer, in bytes.
    pub max_message: u32,
    /// The most of a peer's RDMA reads that an endpoint serves at once.
    pub max_reads_in: u32,
    /// The most RDMA reads that an endpoint has under way at once.
    pub max_reads_out: u32,
    /// The most dispatchers.
    pub max_dispatchers: u32,
    /// The largest capacity of one.
    pub max_dispatcher_capacity: u32,
    /// The most registrations of memory.
    pub max_regions: u32,
    /// The largest one, in bytes.
    pub max_region_size: u64,
    /// Whether the device has memory windows. If not, each bind is a registration.
    pub native_windows: bool,
    /// The most shared receive queues.
    pub max_shared_queues: u32,
    /// The most receives in one.
    pub max_shared_receives: u32,
    /// The most bytes of private data in a request.
    pub max_connect_data: usize,
    /// The most in an acceptance.
    pub max_accept_data: usize,
    /// The most in a rejection.
    pub max_reject_data: usize,
}

impl AdapterAttributes {
    pub(super) fn new(device: &DeviceAttributes, max_message: u32) -> Self {
        Self {
            vendor_id: device.vendor_id,
            firmware: device.firmware,
            max_zones: device.max_pd,
            max_endpoints: device.max_qp,
            max_transfers: device.max_qp_wr,
            max_segments: device.max_sge,
            max_message,
            max_reads_in: device.max_responder_resources,
            max_reads_out: device.max_initiator_depth,
            max_dispatchers: device.max_cq,
            max_dispatcher_capacity: device.max_cqe,
            max_regions: device.max_mr,
            max_region_size: device.max_mr_size,
            native_windows: has_windows(device),
            max_shared_queues: device.max_srq,
            max_shared_receives: device.max_srq_wr,
            max_connect_data: limits::CONNECT,
            max_accept_data: limits::ACCEPT,
            max_reject_data: MAX_REJECT_DATA,
        }
    }
}
