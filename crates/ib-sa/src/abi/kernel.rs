//! The kernel's forms: `<rdma/ib_user_sa.h>` and `<rdma/ib_user_mad.h>`.

use ib_types::{Gid, ServiceId};
use zerocopy::big_endian::{U16, U32, U64};

use super::{Selector, WirePath};

ib_types::record! {
    /// A path with its bit-fields spread out, as the connection manager reports it.
    #[c("ib_user_path_rec", size = 64)]
    pub struct UserPathRec {
        pub dgid: Gid,
        pub sgid: Gid,
        pub dlid: U16,
        pub slid: U16,
        pub raw_traffic: u32,
        pub flow_label: U32,
        pub reversible: u32,
        pub mtu: u32,
        pub pkey: U16,
        pub hop_limit: u8,
        pub traffic_class: u8,
        pub numb_path: u8,
        pub sl: u8,
        pub mtu_selector: Selector,
        pub rate_selector: Selector,
        pub rate: ib_types::Rate,
        pub packet_life_time_selector: Selector,
        pub packet_life_time: u8,
        pub preference: u8,
    }

    /// A path in its wire form, and what the connection manager uses it for.
    #[c("ib_path_rec_data", size = 72)]
    pub struct PathRecData {
        pub flags: PathUse,
        pub reserved: u32,
        /// The bytes of a [`WirePath`].
        pub path_rec: [u32; 16],
    }

    /// A service, as the connection manager reports it. It has the bytes of a
    /// [`WireService`](super::WireService).
    #[c("ib_user_service_rec", size = 176)]
    pub struct UserServiceRec {
        pub id: ServiceId,
        pub gid: Gid,
        pub pkey: U16,
        pub reserved: [u8; 2],
        pub lease: U32,
        pub key: [u8; 16],
        pub name: [u8; 64],
        pub data_8: [u8; 16],
        pub data_16: [U16; 8],
        pub data_32: [U32; 4],
        pub data_64: [U64; 2],
    }

    /// What precedes each MAD that is read from or written to a umad device.
    #[c("ib_user_mad_hdr", size = 64)]
    pub struct UserMadHdr {
        /// The agent.
        pub id: u32,
        /// `ETIMEDOUT` on a request that comes back unanswered, and otherwise 0.
        pub status: u32,
        pub timeout_ms: u32,
        pub retries: u32,
        /// On a read, the size of this header and the whole reassembled MAD.
        pub length: u32,
        pub qpn: U32,
        pub qkey: U32,
        pub lid: U16,
        pub sl: u8,
        pub path_bits: u8,
        pub grh_present: u8,
        pub gid_index: u8,
        pub hop_limit: u8,
        pub traffic_class: u8,
        pub gid: Gid,
        pub flow_label: U32,
        pub pkey_index: u16,
        pub reserved: [u8; 6],
    }

    /// The argument of [`REGISTER_AGENT`].
    #[c("ib_user_mad_reg_req", size = 28)]
    pub struct UserMadRegReq {
        /// Set by the kernel.
        pub id: u32,
        /// The unsolicited methods to receive, as a bitmap of C `long`s.
        pub method_mask: [u32; 4],
        pub qpn: u8,
        pub mgmt_class: u8,
        pub mgmt_class_version: u8,
        pub oui: [u8; 3],
        pub rmpp_version: u8,
        pub padding: u8,
    }
}

ib_types::flags! {
    /// What a path is for: `IB_PATH_*`.
    pub struct PathUse(u32) {
        /// Management packets.
        GMP = 1,
        PRIMARY = 1 << 1,
        ALTERNATE = 1 << 2,
        OUTBOUND = 1 << 3,
        INBOUND = 1 << 4,
        INBOUND_REVERSE = 1 << 5,
        BIDIRECTIONAL = 1 << 3 | 1 << 5,
    }
}

impl PathRecData {
    /// Wraps a path.
    pub fn new(flags: PathUse, path: WirePath) -> Self {
        Self { flags, reserved: 0, path_rec: zerocopy::transmute!(path) }
    }

    /// The path.
    pub fn path(&self) -> WirePath {
        zerocopy::transmute!(self.path_rec)
    }
}

/// The only version of the umad ABI since Linux 2.6.14.
pub const USER_MAD_ABI_VERSION: u32 = 5;

/// The ioctl that makes an agent. Reading and writing are the top two bits on every architecture.
pub const REGISTER_AGENT: u32 = 3 << 30 | (size_of::<UserMadRegReq>() as u32) << 16 | 0x1b01;

/// The ioctl that selects [`UserMadHdr`] over an older, shorter header.
pub const ENABLE_PKEY: u32 = NO_ARGUMENT | 0x1b03;

const NO_ARGUMENT: u32 = (cfg!(any(
    target_arch = "mips",
    target_arch = "mips64",
    target_arch = "powerpc",
    target_arch = "powerpc64",
    target_arch = "sparc64"
)) as u32)
    << 29;
