//! DAT 2.0's numbers, from `dat_error.h` and `dat.h`.

ib_types::open_enum! {
    /// What sort of failure an [`Error`](crate::Error) is. In C, each name begins with `DAT_`.
    #[doc(alias = "DAT_RETURN_TYPE")]
    pub struct ReturnType(u32) {
        /// The device has gone, or a transfer was flushed or failed on its way.
        ABORT = 0x0001_0000,
        CONN_QUAL_IN_USE = 0x0002_0000,
        /// A queue is full, or something has run out.
        INSUFFICIENT_RESOURCES = 0x0003_0000,
        INTERNAL_ERROR = 0x0004_0000,
        /// An object belongs to another one than that given, or to the parent process.
        INVALID_HANDLE = 0x0005_0000,
        INVALID_PARAMETER = 0x0006_0000,
        INVALID_STATE = 0x0007_0000,
        /// The bytes do not fit where they are to go.
        LENGTH_ERROR = 0x0008_0000,
        /// The device cannot do this.
        MODEL_NOT_SUPPORTED = 0x0009_0000,
        /// There is no such adapter.
        PROVIDER_NOT_FOUND = 0x000a_0000,
        PRIVILEGES_VIOLATION = 0x000b_0000,
        /// Memory belongs to another zone.
        PROTECTION_VIOLATION = 0x000c_0000,
        QUEUE_FULL = 0x000e_0000,
        TIMEOUT_EXPIRED = 0x000f_0000,
        INVALID_ADDRESS = 0x0012_0000,
        /// A [`Waker`](crate::Waker) has ended the wait.
        INTERRUPTED_CALL = 0x0013_0000,
    }

    /// The detail of a [`ReturnType`]. In C, each name begins with `DAT_`.
    #[doc(alias = "DAT_RETURN_SUBTYPE")]
    pub struct ReturnSubtype(u16) {
        NO_SUBTYPE = 0,
        RESOURCE_MEMORY = 2,
        RESOURCE_CREDITS = 9,
        INVALID_HANDLE_EP = 12,
        INVALID_HANDLE_EVD_CR = 20,
        INVALID_HANDLE_EVD_REQUEST = 21,
        INVALID_HANDLE_EVD_RECV = 22,
        INVALID_HANDLE_EVD_CONN = 23,
        INVALID_HANDLE_EVD_ASYNC = 24,
        INVALID_STATE_EP_UNCONNECTED = 47,
        INVALID_STATE_EP_ACTCONNPENDING = 48,
        INVALID_STATE_EP_PASSCONNPENDING = 49,
        INVALID_STATE_EP_CONNECTED = 51,
        INVALID_STATE_EP_DISCONNECTED = 52,
        INVALID_STATE_LMR_IN_USE = 81,
        INVALID_ADDRESS_UNSUPPORTED = 97,
        INVALID_ADDRESS_UNREACHABLE = 98,
        NAME_NOT_REGISTERED = 100,
    }

    /// What an [`Event`](crate::Event) reports. In C, each name begins with `DAT_`.
    #[doc(alias = "DAT_EVENT_NUMBER")]
    pub struct EventNumber(u32) {
        DTO_COMPLETION_EVENT = 0x0001,
        RMR_BIND_COMPLETION_EVENT = 0x1001,
        CONNECTION_REQUEST_EVENT = 0x2001,
        CONNECTION_EVENT_ESTABLISHED = 0x4001,
        /// The peer's program has rejected the request.
        CONNECTION_EVENT_PEER_REJECTED = 0x4002,
        /// Nobody listens, the peer's dispatcher is full, or the request was dropped.
        CONNECTION_EVENT_NON_PEER_REJECTED = 0x4003,
        /// The peer gave up before the acceptance reached it.
        CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR = 0x4004,
        /// Either side has disconnected, or the peer's process has ended.
        CONNECTION_EVENT_DISCONNECTED = 0x4005,
        /// A transfer or the device has failed.
        CONNECTION_EVENT_BROKEN = 0x4006,
        CONNECTION_EVENT_TIMED_OUT = 0x4007,
        /// No path leads from the adapter to the address, or nothing answers there.
        CONNECTION_EVENT_UNREACHABLE = 0x4008,
        /// A dispatcher had no room for an event.
        ASYNC_ERROR_EVD_OVERFLOW = 0x8001,
        /// The device has failed, or the adapter's port is down.
        ASYNC_ERROR_IA_CATASTROPHIC = 0x8002,
        /// An endpoint or a shared queue has failed, or the latter has reached its low watermark.
        ASYNC_ERROR_EP_BROKEN = 0x8003,
        SOFTWARE_EVENT = 0x1_0001,
    }

    /// How a transfer ended. In C, each name begins with `DAT_DTO_`, but the last with `DAT_`.
    #[doc(alias = "DAT_DTO_COMPLETION_STATUS")]
    pub struct Status(u8) {
        SUCCESS = 0,
        /// The connection ended first.
        ERR_FLUSHED = 1,
        /// The message was too long for the receive.
        ERR_LOCAL_LENGTH = 2,
        ERR_LOCAL_EP = 3,
        ERR_LOCAL_PROTECTION = 4,
        ERR_BAD_RESPONSE = 5,
        /// The key does not open that memory with that privilege.
        ERR_REMOTE_ACCESS = 6,
        ERR_REMOTE_RESPONDER = 7,
        /// The peer did not answer.
        ERR_TRANSPORT = 8,
        ERR_RECEIVER_NOT_READY = 9,
        RMR_OPERATION_FAILED = 11,
    }

    /// What a completion is of. In C, each name begins with `DAT_DTO_`.
    #[doc(alias = "DAT_DTOS")]
    pub struct Operation(u8) {
        SEND = 0,
        RDMA_WRITE = 1,
        RDMA_READ = 2,
        RECEIVE = 3,
        /// A window's bind or unbind.
        BIND_MW = 5,
    }

    /// How far an endpoint's connection has come. In C, each name begins with `DAT_EP_STATE_`.
    #[doc(alias = "DAT_EP_STATE")]
    pub struct EndpointState(u8) {
        UNCONNECTED = 0,
        /// It has accepted, and waits for the peer to confirm.
        PASSIVE_CONNECTION_PENDING = 4,
        /// It waits for the peer to accept.
        ACTIVE_CONNECTION_PENDING = 6,
        CONNECTED = 9,
        /// The connection, or the attempt, has ended.
        DISCONNECTED = 11,
    }
}

ib_types::flags! {
    /// How a [`Transfer`](crate::Transfer) completes. In C, each is `DAT_COMPLETION_*_FLAG`.
    #[doc(alias = "DAT_COMPLETION_FLAGS")]
    pub struct CompletionFlags(u8) {
        /// A success gives no event, and the buffer goes to
        /// [`Dispatcher::reclaim`](crate::Dispatcher::reclaim). It implies `UNSIGNALLED`.
        SUPPRESS = 0x01,
        /// The message wakes a peer that waits for solicited ones only.
        SOLICITED_WAIT = 0x02,
        /// The device does not report a success, which is learnt from the endpoint's next transfer
        /// without this flag, or from the end of the connection.
        UNSIGNALLED = 0x04,
        /// It starts only when the endpoint's earlier RDMA reads have completed.
        BARRIER_FENCE = 0x08,
    }

    /// What peers may do to memory. In C, each is `DAT_MEM_PRIV_*_FLAG`.
    #[doc(alias = "DAT_MEM_PRIV_FLAGS")]
    pub struct Privileges(u8) {
        /// Read it by RDMA.
        REMOTE_READ = 0x02,
        /// Write it by RDMA.
        REMOTE_WRITE = 0x20,
    }
}
