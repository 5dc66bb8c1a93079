//! The framing of the `ioctl()` interface: `<rdma/rdma_user_ioctl_cmds.h>`.
//!
//! libibverbs sends its commands this way where it can, most of them as a `write()` command inside
//! the method [`INVOKE_WRITE`].

use ib_types::{flags, record};

use super::DriverId;

/// The type of all RDMA ioctl numbers.
pub const IOCTL_MAGIC: u32 = 0x1b;
/// The request number of a verbs ioctl. "Read and write" is the top two bits on every architecture.
pub const VERBS_IOCTL: u32 = 3 << 30 | (size_of::<IoctlHdr>() as u32) << 16 | IOCTL_MAGIC << 8 | 1;

/// The object whose methods act on the device as a whole.
pub const OBJECT_DEVICE: u16 = 0;
/// The method of [`OBJECT_DEVICE`] that carries a `write()` command.
pub const INVOKE_WRITE: u16 = 0;
/// The attribute of [`INVOKE_WRITE`] with the request, without its headers.
pub const ATTR_CORE_IN: u16 = 0;
/// The attribute of [`INVOKE_WRITE`] with the room for the response.
pub const ATTR_CORE_OUT: u16 = 1;
/// The attribute of [`INVOKE_WRITE`] with the header's `command`.
pub const ATTR_WRITE_CMD: u16 = 2;
/// The attribute of any method with the driver's data.
pub const ATTR_UHW_IN: u16 = 1 << 12;
/// The attribute of any method with the room for the driver's response.
pub const ATTR_UHW_OUT: u16 = ATTR_UHW_IN + 1;

flags! {
    /// How an attribute is handled.
    pub struct AttrFlags(u16) {
        /// A kernel that does not know it must refuse the call.
        MANDATORY = 1 << 0,
        /// Set by the kernel on an output that it has written.
        VALID_OUTPUT = 1 << 1,
    }
}

record! {
    /// The start of a call; `num_attrs` [`Attr`]s follow.
    #[c("ib_uverbs_ioctl_hdr", size = 24, align = 8)]
    pub struct IoctlHdr {
        /// The bytes of the header and the attributes.
        pub length: u16,
        pub object_id: u16,
        pub method_id: u16,
        pub num_attrs: u16,
        pub reserved1: u64,
        pub driver_id: DriverId,
        pub reserved2: u32,
    }

    /// An argument or a result of a call.
    #[c("ib_uverbs_attr", size = 16, align = 8)]
    pub struct Attr {
        pub attr_id: u16,
        /// The bytes of the value, unless it is a handle or a file descriptor.
        pub len: u16,
        pub flags: AttrFlags,
        /// For an attribute that has alternatives, the first byte picks one.
        pub attr_data: [u8; 2],
        /// A handle, an input of up to 8 bytes, or the address of the value.
        pub data: u64,
    }
}

ib_types::record! {
    /// A GID in use, as [`QUERY_GID_TABLE`] returns it.
    #[c("ib_uverbs_gid_entry", size = 32, align = 8)]
    pub struct GidTableEntry {
        pub gid: [u64; 2],
        pub gid_index: u32,
        pub port_num: u32,
        pub gid_type: GidType,
        pub netdev_ifindex: u32,
    }
}

ib_types::open_enum! {
    /// `IB_UVERBS_GID_TYPE_*`.
    pub struct GidType(u32) {
        IB = 0,
        ROCE_V1 = 1,
        ROCE_V2 = 2,
    }

    /// `UVERBS_ATTR_QUERY_GID_TABLE_*`.
    pub struct GidTableAttr(u16) {
        ENTRY_SIZE = 0,
        RESP_ENTRIES = 2,
        RESP_NUM_ENTRIES = 3,
    }
}

/// `UVERBS_METHOD_QUERY_GID_TABLE`, a method of the device object.
pub const QUERY_GID_TABLE: u16 = 5;
/// `UVERBS_OBJECT_MR`.
pub const OBJECT_MR: u16 = 7;
/// `UVERBS_METHOD_ADVISE_MR`, a method of that object.
pub const ADVISE_MR: u16 = 2;
