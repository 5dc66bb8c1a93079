//! What a fabric's shared tables hold. Past a limit, a call fails at once and names it.

/// Processes on one fabric.
pub const PROCESSES: u32 = 510;
/// Adapters on one fabric, each with a port that goes down and comes up by itself.
pub const ADAPTERS: u8 = 16;
/// Queue pairs in one process.
pub const QUEUE_PAIRS: u32 = 1 << 15;
/// Completion queues in one process.
pub const COMPLETION_QUEUES: u32 = 1 << 15;
/// Shared receive queues in one process.
pub const SHARED_RECEIVE_QUEUES: u32 = 1 << 15;
/// Memory regions and windows in one process, together.
pub const MEMORY_REGIONS: u32 = 1 << 16;
/// Attachments of queue pairs to multicast groups in one process.
pub const MULTICAST_ATTACHMENTS: u32 = 1 << 10;
/// Connection manager ids that are bound to a port, on one fabric.
pub const BOUND_IDS: u32 = 1 << 16;
/// Receives in one receive queue, shared or not.
pub const SRQ_DEPTH: u32 = 1 << 17;
/// Entries in one completion queue.
pub const CQ_ENTRIES: u32 = 1 << 22;
/// Bytes in one memory region.
pub const REGION_BYTES: u64 = 1 << 39;
/// Bytes of a message that one CQE carries.
pub const SCATTER_BYTES: usize = 64;
/// Partitions that one process has at a time.
pub const PARTITIONS: usize = 16;
/// Bytes of the faults that a fabric's processes share, as text.
pub const SHARED_FAULT_BYTES: usize = 1 << 16;
/// Bytes in a fabric's name.
pub const NAME_BYTES: usize = 64;
