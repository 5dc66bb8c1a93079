//! What the embedded device holds. Past a limit, a call fails at once and names it.

/// Processes on one fabric.
pub const PROCESSES: u32 = 510;
/// Queue pairs in one process.
pub const QUEUE_PAIRS: u32 = 1 << 15;
/// Completion queues in one process.
pub const COMPLETION_QUEUES: u32 = 1 << 15;
/// Shared receive queues in one process.
pub const SHARED_RECEIVE_QUEUES: u32 = 1 << 15;
/// Memory regions in one process.
pub const MEMORY_REGIONS: u32 = 1 << 16;
/// Protection domains in one context.
pub const PROTECTION_DOMAINS: u32 = 1 << 16;
/// Address handles in one context.
pub const ADDRESS_HANDLES: u32 = 1 << 16;
/// Attachments of queue pairs to multicast groups in one process.
pub const MULTICAST_ATTACHMENTS: u32 = 1 << 10;
/// Connection manager ids that are bound to a port, on one fabric.
pub const BOUND_IDS: u32 = 1 << 16;
/// Requests in one send or receive queue.
pub const QUEUE_DEPTH: u32 = 1 << 15;
/// Receives in one shared receive queue.
pub const SRQ_DEPTH: u32 = 1 << 17;
/// Entries in one completion queue.
pub const CQ_ENTRIES: u32 = 1 << 22;
/// Scatter entries in one request.
pub const SGES: u32 = 32;
/// Reads and atomics under way on one queue pair.
pub const READ_DEPTH: u32 = 128;
/// Bytes in one message.
pub const MESSAGE_BYTES: u32 = 1 << 31;
/// Bytes in one memory region.
pub const REGION_BYTES: u64 = 1 << 39;
/// Bytes in a fabric's name.
pub const NAME_BYTES: usize = 64;
