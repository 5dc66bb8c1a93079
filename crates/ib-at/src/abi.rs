//! The records of libibat's `at_abi.h`.
//!
//! They hold C pointers, here as `usize`, so each target has a layout of its own. Padding is
//! spelled out, and is empty where the target needs none. A path is an
//! [`ib_sa::abi::UserPathRec`].

#![allow(missing_debug_implementations, reason = "zerocopy derives a marker type for each field")]

use ib_types::Gid;
use zerocopy::big_endian::{U16, U32};

/// The only version there was.
pub const ABI_VERSION: u32 = 1;

const POINTER: usize = size_of::<usize>();
/// What aligns a pointer that follows a lone 32-bit field.
const BEFORE_POINTER: usize = POINTER - 4;
/// What aligns a `u64` that follows a lone 32-bit field: nothing on i686.
const BEFORE_U64: usize = align_of::<u64>() - 4;
/// What aligns a `u64` that follows an odd number of pointers.
const AFTER_POINTER: usize = POINTER % align_of::<u64>();

ib_types::record! {
    /// The start of every command.
    #[c("at_abi_cmd_hdr", size = 8)]
    pub struct CmdHdr {
        pub cmd: Opcode,
        /// The size of the command, without this header.
        pub r#in: u16,
        /// The size of its response.
        pub out: u16,
    }

    /// Whom to tell when a request ends.
    #[c("at_abi_completion", size = 2 * POINTER + 8)]
    #[doc(alias = "ib_at_completion")]
    pub struct Completion {
        pub r#fn: usize,
        pub context: usize,
        /// Set when the request is left pending.
        pub req_id: u64,
    }

    /// What a route asks of its paths.
    #[c("at_abi_path_attr", size = 6, align = 2)]
    #[doc(alias = "ib_at_path_attr")]
    pub struct PathAttr {
        pub qos_tag: u16,
        pub pkey: U16,
        pub multi_path_type: u8,
        pub padding: u8,
    }

    /// The two ends of a route.
    #[c("at_abi_ib_route", size = 40 + 2 * POINTER)]
    pub struct IbRoute {
        /// C's GID is a union that aligns as `u64` does.
        pub pad0: [u64; 0],
        pub sgid: Gid,
        pub dgid: Gid,
        pub out_dev: usize,
        pub out_port: i32,
        pub attr: PathAttr,
        pub pad1: [u8; POINTER - 2],
    }

    /// Asks for the route to an IPv4 address.
    #[c("at_abi_route_by_ip", size = 16 + 2 * POINTER)]
    pub struct RouteByIp {
        pub dst_ip: U32,
        /// 0 for any.
        pub src_ip: U32,
        pub tos: i32,
        pub flags: RouteFlags,
        pub padding: u16,
        /// Where the [`IbRoute`] goes.
        pub ib_route: usize,
        /// A [`Completion`], or null.
        pub async_comp: usize,
    }

    /// Asks for the paths of a route.
    #[c("at_abi_paths_by_route", size = 5 * POINTER + AFTER_POINTER + 8)]
    pub struct PathsByRoute {
        pub ib_route: usize,
        pub mpath_type: Multipath,
        pub pad0: [u8; BEFORE_POINTER],
        pub path_arr: usize,
        pub npath: i32,
        pub pad1: [u8; BEFORE_POINTER],
        pub async_comp: usize,
        pub pad2: [u8; AFTER_POINTER],
        /// Where the [`PathsByRouteResp`] goes.
        pub response: u64,
    }

    /// The response to [`PathsByRoute`].
    #[c("at_abi_paths_by_route_resp", size = 8)]
    pub struct PathsByRouteResp {
        pub req_id: u64,
    }

    /// Asks for the IPv4 addresses of a port.
    #[c("at_abi_ips_by_gid", size = 4 * POINTER)]
    pub struct IpsByGid {
        pub gid: usize,
        pub dst_ips: usize,
        pub nips: i32,
        pub padding: [u8; BEFORE_POINTER],
        pub async_comp: usize,
    }

    /// Asks for the local IPv4 addresses in a subnet.
    #[c("at_abi_ips_by_subnet", size = 8 + 2 * POINTER)]
    pub struct IpsBySubnet {
        pub network: U32,
        pub netmask: U32,
        pub dst_ips: usize,
        pub nips: i32,
        pub padding: [u8; BEFORE_POINTER],
    }

    /// Forgets the paths of a route.
    #[c("at_abi_invalidate_paths", size = POINTER)]
    pub struct InvalidatePaths {
        /// Null for all routes.
        pub ib_route: usize,
    }

    /// Ends a pending request.
    #[c("at_abi_cancel", size = 8)]
    pub struct Cancel {
        pub req_id: u64,
    }

    /// Asks for a request's [`Status`].
    #[c("at_abi_status", size = 8)]
    pub struct GetStatus {
        pub req_id: u64,
    }

    /// Takes the next event.
    #[c("at_abi_event_get", size = 8)]
    pub struct EventGet {
        /// Where the [`EventResp`] goes.
        pub response: u64,
    }

    /// The end of a request.
    #[c("at_abi_event_resp", size = 28 + BEFORE_U64)]
    pub struct EventResp {
        pub callback: u64,
        pub context: u64,
        pub req_id: u64,
        /// The number of records, or a negated errno.
        pub rec_num: i32,
        pub padding: [u8; BEFORE_U64],
    }
}

ib_types::open_enum! {
    /// `IB_USER_AT_CMD_*`.
    pub struct Opcode(u32) {
        ROUTE_BY_IP = 0,
        PATHS_BY_ROUTE = 1,
        IPS_BY_GID = 2,
        IPS_BY_SUBNET = 3,
        INVALIDATE_PATHS = 4,
        CANCEL = 5,
        STATUS = 6,
        EVENT = 7,
    }

    /// How several paths of one route are to differ. The route's own ports come first.
    #[doc(alias = "ib_at_multipathing_type")]
    pub struct Multipath(u32) {
        /// Between the route's two ports, with LIDs that differ as far as they can.
        SAME_PORT = 0,
        /// Between any ports of the route's two adapters, spread over the ports.
        SAME_HCA = 1,
        /// Between any ports of the two machines, spread over the adapters and the ports.
        SAME_SYSTEM = 2,
        /// Between the two machines, each from a different local adapter.
        INDEPENDENT_HCA = 3,
        /// Between the route's two ports, as the administrator lists them, for you to choose from.
        SRC_ROUTE = 4,
    }

    /// How far a request has come.
    #[doc(alias = "ib_at_op_status")]
    pub struct Status(u32) {
        /// There is no such request, or it ended long ago.
        INVALID = 0,
        PENDING = 1,
        COMPLETED = 2,
        ERROR = 3,
        CANCELED = 4,
    }
}

ib_types::flags! {
    /// `IB_AT_ROUTE_*`.
    #[doc(alias = "ib_at_route_flags")]
    pub struct RouteFlags(u16) {
        /// Ask the subnet administrator's address translation service.
        FORCE_ATS = 1,
        /// Ask the neighbour table.
        FORCE_ARP = 2,
        /// Trust nothing that is cached.
        FORCE_RESOLVE = 4,
    }
}
