//! Commands, their responses, and events.

use ib_types::{Guid, QKey, Qpn, record};
use ib_uverbs::abi::{AhAttr, QpType};
use zerocopy::{FromBytes, IntoBytes, big_endian::U16};

use super::{Cmd, EventKind, JoinFlag, MAX_PRIVATE_DATA, OptionLevel, PortSpace, QueryOption};
use super::{IB_SERVICE_NAME_SIZE, IbServiceFlags, SockaddrIn6, SockaddrStorage, UserPathRec};

record! {
    /// What starts every command.
    #[c("rdma_ucm_cmd_hdr", size = 8)]
    pub struct CmdHdr {
        pub cmd: Cmd,
        /// The bytes after this header.
        pub r#in: u16,
        /// The room for the response, in bytes.
        pub out: u16,
    }

    /// Creates an id, which is to RDMA what a socket is to TCP.
    #[c("rdma_ucm_create_id", size = 24, align = 8)]
    pub struct CreateId {
        /// The caller's own name for the id, which its events carry. With 0 there are none.
        pub uid: u64,
        pub response: u64,
        pub ps: PortSpace,
        /// It counts only in [`PortSpace::IB`].
        pub qp_type: QpType,
        pub reserved: [u8; 5],
    }

    /// The response to [`CreateId`], [`JoinIpMcast`] and [`JoinMcast`].
    #[c("rdma_ucm_create_id_resp", size = 4)]
    pub struct CreateIdResp {
        pub id: u32,
    }

    /// Destroys an id, or leaves a multicast group.
    #[c("rdma_ucm_destroy_id", size = 16, align = 8)]
    pub struct DestroyId {
        pub response: u64,
        pub id: u32,
        pub reserved: u32,
    }

    /// The response to [`DestroyId`].
    #[c("rdma_ucm_destroy_id_resp", size = 4)]
    pub struct DestroyIdResp {
        pub events_reported: u32,
    }

    /// Binds an id to an IP address.
    #[c("rdma_ucm_bind_ip", size = 40, align = 8)]
    pub struct BindIp {
        /// Unused: there is no response.
        pub response: u64,
        pub addr: SockaddrIn6,
        pub id: u32,
    }

    /// Binds an id to an address of any family.
    #[c("rdma_ucm_bind", size = 136)]
    pub struct Bind {
        pub id: u32,
        pub addr_size: u16,
        pub reserved: u16,
        pub addr: SockaddrStorage,
    }

    /// Starts to find the device that reaches an IP address.
    #[c("rdma_ucm_resolve_ip", size = 64)]
    pub struct ResolveIp {
        /// All zero to leave the choice to the kernel.
        pub src_addr: SockaddrIn6,
        pub dst_addr: SockaddrIn6,
        pub id: u32,
        pub timeout_ms: u32,
    }

    /// Starts to find the device that reaches an address of any family.
    #[c("rdma_ucm_resolve_addr", size = 272)]
    pub struct ResolveAddr {
        pub id: u32,
        pub timeout_ms: u32,
        pub src_size: u16,
        pub dst_size: u16,
        pub reserved: u32,
        pub src_addr: SockaddrStorage,
        pub dst_addr: SockaddrStorage,
    }

    /// Starts to find the path to the resolved address.
    #[c("rdma_ucm_resolve_route", size = 8)]
    pub struct ResolveRoute {
        pub id: u32,
        pub timeout_ms: u32,
    }

    /// Asks for an id's addresses or paths.
    #[c("rdma_ucm_query", size = 16, align = 8)]
    pub struct Query {
        pub response: u64,
        pub id: u32,
        /// [`Cmd::QUERY_ROUTE`] ignores it.
        pub option: QueryOption,
    }

    /// The response to [`Cmd::QUERY_ROUTE`].
    #[c("rdma_ucm_query_route_resp", size = 208, align = 8)]
    pub struct QueryRouteResp {
        /// Zero while the id has no device.
        pub node_guid: Guid,
        /// Without a path, the first has only its GIDs and P_Key.
        pub ib_route: [UserPathRec; 2],
        pub src_addr: SockaddrIn6,
        pub dst_addr: SockaddrIn6,
        pub num_paths: u32,
        pub port_num: u8,
        pub reserved: [u8; 3],
        /// The device's netlink index, since Linux 5.8.
        pub ibdev_index: u32,
        pub reserved1: u32,
    }

    /// The response to [`QueryOption::ADDR`] and [`QueryOption::GID`].
    #[c("rdma_ucm_query_addr_resp", size = 280, align = 8)]
    pub struct QueryAddrResp {
        /// Zero while the id has no device.
        pub node_guid: Guid,
        pub port_num: u8,
        pub reserved: u8,
        pub pkey: U16,
        pub src_size: u16,
        pub dst_size: u16,
        pub src_addr: SockaddrStorage,
        pub dst_addr: SockaddrStorage,
        /// The device's netlink index, since Linux 5.8.
        pub ibdev_index: u32,
        pub reserved1: u32,
    }

    /// The response to [`QueryOption::PATH`]. As many [`PathRecData`](super::PathRecData)s as fit
    /// follow it.
    #[c("rdma_ucm_query_path_resp", size = 8)]
    pub struct QueryPathResp {
        pub num_paths: u32,
        pub reserved: u32,
    }

    /// What one end of a connection tells the other.
    #[c("rdma_ucm_conn_param", size = 272)]
    pub struct ConnParam {
        pub qp_num: Qpn,
        /// It counts only with [`SockaddrIb`](super::SockaddrIb) addresses.
        pub qkey: QKey,
        pub private_data: [u8; MAX_PRIVATE_DATA],
        pub private_data_len: u8,
        pub srq: u8,
        /// Reads and atomics outstanding as the responder.
        pub responder_resources: u8,
        /// Reads and atomics outstanding as the requester.
        pub initiator_depth: u8,
        pub flow_control: u8,
        pub retry_count: u8,
        pub rnr_retry_count: u8,
        /// 0 in the [`Accept`] with which the connecting side confirms.
        pub valid: u8,
    }

    /// Where datagrams for a service or a multicast group go.
    #[c("rdma_ucm_ud_param", size = 304)]
    pub struct UdParam {
        pub qp_num: Qpn,
        pub qkey: QKey,
        pub ah_attr: AhAttr,
        pub private_data: [u8; MAX_PRIVATE_DATA],
        pub private_data_len: u8,
        pub reserved: [u8; 7],
    }

    /// A vendor's options for enhanced connection establishment.
    #[c("rdma_ucm_ece", size = 8)]
    pub struct Ece {
        pub vendor_id: u32,
        pub attr_mod: u32,
    }

    /// Asks the resolved address for a connection, or for its datagram address.
    #[c("rdma_ucm_connect", size = 288)]
    pub struct Connect {
        pub conn_param: ConnParam,
        pub id: u32,
        pub reserved: u32,
        pub ece: Ece,
    }

    /// Starts to take requests.
    #[c("rdma_ucm_listen", size = 8)]
    pub struct Listen {
        pub id: u32,
        /// How many requests may wait unread. 0 means the most that the kernel allows.
        pub backlog: u32,
    }

    /// Accepts a request, or confirms the listener's acceptance.
    #[c("rdma_ucm_accept", size = 296, align = 8)]
    pub struct Accept {
        /// The caller's own name for the new id, which has no events before it has one.
        pub uid: u64,
        pub conn_param: ConnParam,
        pub id: u32,
        pub reserved: u32,
        pub ece: Ece,
    }

    /// Refuses a request.
    #[c("rdma_ucm_reject", size = 264)]
    pub struct Reject {
        pub id: u32,
        pub private_data_len: u8,
        /// A [`RejectReason`](super::RejectReason): 28, for which 0 also stands, or 35.
        pub reason: u8,
        pub reserved: [u8; 2],
        pub private_data: [u8; MAX_PRIVATE_DATA],
    }

    /// Ends a connection, or answers the peer that has.
    #[c("rdma_ucm_disconnect", size = 4)]
    pub struct Disconnect {
        pub id: u32,
    }

    /// Asks for the [`QpAttr`](ib_uverbs::abi::QpAttr) that take the id's queue pair to a state.
    #[c("rdma_ucm_init_qp_attr", size = 16, align = 8)]
    pub struct InitQpAttr {
        pub response: u64,
        pub id: u32,
        pub qp_state: u32,
    }

    /// Passes on an event of the queue pair.
    #[c("rdma_ucm_notify", size = 8)]
    pub struct Notify {
        pub id: u32,
        /// An [`EventType`](ib_uverbs::abi::EventType).
        pub event: u32,
    }

    /// Starts to join the multicast group of an IP address.
    #[c("rdma_ucm_join_ip_mcast", size = 48, align = 8)]
    pub struct JoinIpMcast {
        pub response: u64,
        /// The caller's own name for the membership, which its events carry.
        pub uid: u64,
        pub addr: SockaddrIn6,
        pub id: u32,
    }

    /// Starts to join the multicast group of an address of any family.
    #[c("rdma_ucm_join_mcast", size = 152, align = 8)]
    pub struct JoinMcast {
        pub response: u64,
        /// The caller's own name for the membership, which its events carry.
        pub uid: u64,
        pub id: u32,
        pub addr_size: u16,
        pub join_flags: JoinFlag,
        pub addr: SockaddrStorage,
    }

    /// Takes the channel's next event.
    #[c("rdma_ucm_get_event", size = 8, align = 8)]
    pub struct GetEvent {
        pub response: u64,
    }

    /// An event.
    #[c("rdma_ucm_event_resp", size = 336, align = 8)]
    pub struct EventResp {
        /// That of the id; for a request, the listener's; for a group, the membership's.
        pub uid: u64,
        /// The id; for a request, the new one; for a group, the membership.
        pub id: u32,
        pub event: EventKind,
        /// A negated errno, or the peer's reason.
        pub status: u32,
        /// A union: for an id that is not for datagrams, see [`conn`](Self::conn).
        pub param: UdParam,
        pub reserved: u32,
        pub ece: Ece,
    }

    /// Sets an option of an id.
    #[c("rdma_ucm_set_option", size = 24, align = 8)]
    pub struct SetOption {
        /// The address of the value.
        pub optval: u64,
        pub id: u32,
        pub level: OptionLevel,
        /// An [`IdOption`](super::IdOption) or an [`IbOption`](super::IbOption).
        pub optname: u32,
        pub optlen: u32,
    }

    /// Moves an id, with its unread events, to the channel that takes this command.
    #[c("rdma_ucm_migrate_id", size = 16, align = 8)]
    pub struct MigrateId {
        pub response: u64,
        pub id: u32,
        /// The channel that has it now.
        pub fd: u32,
    }

    /// The response to [`MigrateId`].
    #[c("rdma_ucm_migrate_resp", size = 4)]
    pub struct MigrateResp {
        pub events_reported: u32,
    }

    /// The service to look for.
    #[c("rdma_ucm_ib_service", size = 80, align = 8)]
    pub struct IbService {
        /// In host order.
        pub service_id: u64,
        pub service_name: [u8; IB_SERVICE_NAME_SIZE],
        pub flags: IbServiceFlags,
        pub reserved: u32,
    }

    /// Starts to ask the subnet administrator of a bound id's port for a service.
    #[c("rdma_ucm_resolve_ib_service", size = 88, align = 8)]
    pub struct ResolveIbService {
        pub id: u32,
        pub reserved: u32,
        pub ibs: IbService,
    }

    /// The response to [`QueryOption::IB_SERVICE`]. As many
    /// [`UserServiceRec`](super::UserServiceRec)s as fit follow it.
    #[c("rdma_ucm_query_ib_service_resp", size = 8)]
    pub struct QueryIbServiceResp {
        pub num_service_recs: u32,
        pub reserved: u32,
    }

    /// Queues an event on an id's channel.
    #[c("rdma_ucm_write_cm_event", size = 320, align = 8)]
    pub struct WriteCmEvent {
        pub id: u32,
        pub reserved: u32,
        /// [`EventKind::USER`] or [`EventKind::INTERNAL`].
        pub event: EventKind,
        pub status: u32,
        /// A union, of which the kernel reads only [`arg`](Self::arg).
        pub param: UdParam,
    }
}

macro_rules! arg {
    ($($record:ident),*) => {$(
        impl $record {
            /// The number that an [`EventKind::USER`] or an [`EventKind::INTERNAL`] carries.
            pub fn arg(&self) -> u64 {
                u64::read_from_prefix(self.param.as_bytes()).map_or(0, |(it, _)| it)
            }

            /// Sets what [`arg`](Self::arg) returns.
            pub fn set_arg(&mut self, arg: u64) {
                self.param = UdParam::default();
                self.param.as_mut_bytes()[..size_of::<u64>()].copy_from_slice(arg.as_bytes());
            }
        }
    )*};
}
arg!(EventResp, WriteCmEvent);

impl EventResp {
    /// The parameters of an event on an id that is not for datagrams.
    pub fn conn(&self) -> ConnParam {
        ConnParam::read_from_prefix(self.param.as_bytes()).map(|(it, _)| it).unwrap_or_default()
    }

    /// Sets what [`conn`](Self::conn) returns.
    pub fn set_conn(&mut self, conn: ConnParam) {
        self.param = UdParam::default();
        self.param.as_mut_bytes()[..size_of::<ConnParam>()].copy_from_slice(conn.as_bytes());
    }
}

macro_rules! private_data {
    ($($record:ident),*) => {$(
        impl $record {
            /// The private data, as far as its length says.
            pub fn data(&self) -> &[u8] {
                &self.private_data[..self.private_data_len.into()]
            }

            /// The same with this private data, unless it is longer than 255 bytes.
            pub fn with_data(mut self, data: &[u8]) -> Option<Self> {
                self.private_data_len = data.len().try_into().ok()?;
                self.private_data = [0; MAX_PRIVATE_DATA];
                self.private_data[..data.len()].copy_from_slice(data);
                Some(self)
            }
        }
    )*};
}
private_data!(ConnParam, UdParam, Reject);
