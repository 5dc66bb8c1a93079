//! The numbers of commands, events and options.

use ib_types::{ServiceId, open_enum};

ib_types::flags! {
    /// Which fields of an [`IbService`](super::IbService) count.
    pub struct IbServiceFlags(u32) {
        ID = 1,
        NAME = 1 << 1,
    }
}

open_enum! {
    /// The number of a command.
    pub struct Cmd(u32) {
        CREATE_ID = 0,
        DESTROY_ID = 1,
        BIND_IP = 2,
        RESOLVE_IP = 3,
        RESOLVE_ROUTE = 4,
        QUERY_ROUTE = 5,
        CONNECT = 6,
        LISTEN = 7,
        ACCEPT = 8,
        REJECT = 9,
        DISCONNECT = 10,
        INIT_QP_ATTR = 11,
        GET_EVENT = 12,
        /// Never implemented.
        GET_OPTION = 13,
        SET_OPTION = 14,
        NOTIFY = 15,
        JOIN_IP_MCAST = 16,
        LEAVE_MCAST = 17,
        MIGRATE_ID = 18,
        QUERY = 19,
        BIND = 20,
        RESOLVE_ADDR = 21,
        JOIN_MCAST = 22,
        RESOLVE_IB_SERVICE = 23,
        WRITE_CM_EVENT = 24,
    }

    /// A set of port numbers. They have nothing to do with those of TCP and UDP sockets, except
    /// on iWARP.
    #[doc(alias = "rdma_port_space")]
    pub struct PortSpace(u16) {
        /// Datagrams, with the multicast groups of IP over InfiniBand.
        IPOIB = 0x0002,
        /// Any type of queue pair.
        IB = 0x013f,
        /// Reliable connections.
        TCP = 0x0106,
        /// Datagrams.
        UDP = 0x0111,
    }

    /// What has happened to an id.
    #[doc(alias = "rdma_cm_event_type")]
    pub struct EventKind(u32) {
        /// The destination has a device.
        ADDR_RESOLVED = 0,
        /// The destination has none.
        ADDR_ERROR = 1,
        /// The destination has a path.
        ROUTE_RESOLVED = 2,
        /// The destination has none.
        ROUTE_ERROR = 3,
        /// A peer asks a listener for a connection or for its datagram address.
        CONNECT_REQUEST = 4,
        /// The listener has accepted, and waits for this side to confirm.
        CONNECT_RESPONSE = 5,
        /// The connection could not be completed.
        CONNECT_ERROR = 6,
        /// The peer did not answer, or turned a datagram lookup down.
        UNREACHABLE = 7,
        /// The peer has refused. The status is a [`RejectReason`].
        REJECTED = 8,
        /// The connection is complete, or the datagram lookup has its answer.
        ESTABLISHED = 9,
        /// The connection is over.
        DISCONNECTED = 10,
        /// The device is going away, and the id can only be destroyed.
        DEVICE_REMOVAL = 11,
        /// A multicast group has been joined.
        MULTICAST_JOIN = 12,
        /// A multicast group could not be joined, or has been lost.
        MULTICAST_ERROR = 13,
        /// The network device has changed its hardware address.
        ADDR_CHANGE = 14,
        /// No packet of the old connection is in flight, so its queue pair may be used again.
        TIMEWAIT_EXIT = 15,
        /// The subnet administrator knows the service.
        ADDRINFO_RESOLVED = 16,
        /// It does not, or could not be asked.
        ADDRINFO_ERROR = 17,
        /// The program wrote this event itself.
        USER = 18,
        /// A library wrote this event for its own use.
        INTERNAL = 19,
    }

    /// What [`Cmd::QUERY`] asks for.
    pub struct QueryOption(u32) {
        /// The addresses, in a [`QueryAddrResp`](super::QueryAddrResp).
        ADDR = 0,
        /// The paths, after a [`QueryPathResp`](super::QueryPathResp).
        PATH = 1,
        /// The addresses as [`SockaddrIb`](super::SockaddrIb)s.
        GID = 2,
        /// The services, after a [`QueryIbServiceResp`](super::QueryIbServiceResp).
        IB_SERVICE = 3,
    }

    /// How a multicast group is joined.
    pub struct JoinFlag(u16) {
        /// To send and receive.
        FULLMEMBER = 0,
        /// Only to send.
        SENDONLY_FULLMEMBER = 1,
        /// The first number without a meaning.
        RESERVED = 2,
    }

    /// The level of an option.
    pub struct OptionLevel(u32) {
        /// One of the [`IdOption`]s.
        ID = 0,
        /// One of the [`IbOption`]s.
        IB = 1,
    }

    /// An option of [`OptionLevel::ID`].
    pub struct IdOption(u32) {
        /// A `u8`: the type of service.
        TOS = 0,
        /// An `i32`: whether ids that do not listen may share a port.
        REUSEADDR = 1,
        /// An `i32`: whether a listener on an IPv6 wildcard takes only IPv6.
        AFONLY = 2,
        /// A `u8`: the queue pair's wait for an acknowledgement, 4.096 µs × 2^value.
        ACK_TIMEOUT = 3,
    }

    /// An option of [`OptionLevel::IB`].
    pub struct IbOption(u32) {
        /// [`PathRecData`](super::PathRecData)s, which take the place of resolving the route.
        PATH = 1,
    }

    /// Why a connection was refused.
    pub struct RejectReason(u16) {
        NO_QP = 1,
        NO_EEC = 2,
        NO_RESOURCES = 3,
        /// The peer has given up waiting.
        TIMEOUT = 4,
        UNSUPPORTED = 5,
        INVALID_COMM_ID = 6,
        INVALID_COMM_INSTANCE = 7,
        /// Nobody listens on the port.
        INVALID_SERVICE_ID = 8,
        INVALID_TRANSPORT_TYPE = 9,
        /// The peer still knows an earlier connection of this queue pair.
        STALE_CONN = 10,
        RDC_NOT_EXIST = 11,
        INVALID_GID = 12,
        INVALID_LID = 13,
        INVALID_SL = 14,
        INVALID_TRAFFIC_CLASS = 15,
        INVALID_HOP_LIMIT = 16,
        INVALID_PACKET_RATE = 17,
        INVALID_ALT_GID = 18,
        INVALID_ALT_LID = 19,
        INVALID_ALT_SL = 20,
        INVALID_ALT_TRAFFIC_CLASS = 21,
        INVALID_ALT_HOP_LIMIT = 22,
        INVALID_ALT_PACKET_RATE = 23,
        PORT_CM_REDIRECT = 24,
        PORT_REDIRECT = 25,
        INVALID_MTU = 26,
        INSUFFICIENT_RESP_RESOURCES = 27,
        /// The listening program has said no.
        CONSUMER_DEFINED = 28,
        INVALID_RNR_RETRY = 29,
        DUPLICATE_LOCAL_COMM_ID = 30,
        INVALID_CLASS_VERSION = 31,
        INVALID_FLOW_LABEL = 32,
        INVALID_ALT_FLOW_LABEL = 33,
        VENDOR_OPTION_NOT_SUPPORTED = 35,
    }

    /// The answer to a datagram lookup, and the status of its [`EventKind::UNREACHABLE`].
    pub struct SidrStatus(u8) {
        SUCCESS = 0,
        /// Nobody listens on the port.
        UNSUPPORTED = 1,
        /// The listening program has said no.
        REJECT = 2,
        NO_QP = 3,
        REDIRECT = 4,
        UNSUPPORTED_VERSION = 5,
    }
}

impl PortSpace {
    /// The service ID of a port in this space.
    pub const fn service_id(self, port: u16) -> ServiceId {
        ServiceId::from_port(self.0, port)
    }
}
