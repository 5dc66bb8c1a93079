//! Management datagrams, under the names of `<infiniband/umad_sa.h>`.

use core::fmt;

use ib_types::Guid;
use zerocopy::big_endian::{U16, U32, U64};

/// The version of the MAD format.
pub const BASE_VERSION: u8 = 1;
/// The management class of subnet administration.
pub const CLASS_SUBN_ADM: u8 = 3;
/// The version of that class.
pub const SA_CLASS_VERSION: u8 = 2;
/// The version of the protocol that spreads a message over several MADs.
pub const RMPP_VERSION: u8 = 1;
/// The [`RmppHdr::rmpp_type`] of a segment.
pub const RMPP_TYPE_DATA: u8 = 1;
/// The bit of [`RmppHdr::rmpp_rtime_flags`] that puts that protocol in force.
pub const RMPP_FLAG_ACTIVE: u8 = 1;
/// With the subnet's prefix, the GID at which any administrator answers.
pub const WELL_KNOWN_GUID: Guid = Guid::new(0x0200_0000_0000_0002);
/// The room for records in one MAD.
pub const SA_DATA: usize = 200;
/// The size of the three headers that precede the records.
pub const SA_HEADERS: usize = size_of::<SaPacket>() - SA_DATA;

ib_types::record! {
    /// The start of every MAD.
    #[c("umad_hdr", size = 24, align = 8)]
    pub struct MadHdr {
        pub base_version: u8,
        pub mgmt_class: u8,
        pub class_version: u8,
        pub method: Method,
        pub status: U16,
        pub class_specific: U16,
        /// The kernel overwrites the upper half.
        pub tid: U64,
        pub attr_id: U16,
        pub resv: U16,
        pub attr_mod: U32,
    }

    /// The header of the reliable multi-packet protocol.
    #[c("umad_rmpp_hdr", size = 12, align = 4)]
    pub struct RmppHdr {
        pub rmpp_version: u8,
        pub rmpp_type: u8,
        pub rmpp_rtime_flags: u8,
        pub rmpp_status: u8,
        pub seg_num: U32,
        pub paylen_newwin: U32,
    }

    /// A whole MAD of subnet administration.
    #[c("umad_sa_packet", size = 256, align = 8)]
    pub struct SaPacket {
        pub mad_hdr: MadHdr,
        pub rmpp_hdr: RmppHdr,
        pub sm_key: [u8; 8],
        /// The distance between the records of a table, in units of 8 bytes.
        pub attr_offset: U16,
        pub reserved: U16,
        pub comp_mask: U64,
        pub data: [u8; SA_DATA],
    }
}

ib_types::open_enum! {
    /// What a MAD asks for.
    pub struct Method(u8) {
        GET = 0x01,
        SET = 0x02,
        GET_RESP = 0x81,
        GET_TABLE = 0x12,
        GET_TABLE_RESP = 0x92,
        GET_MULTI = 0x14,
        GET_MULTI_RESP = 0x94,
        DELETE = 0x15,
        DELETE_RESP = 0x95,
    }

    /// The kind of record that a MAD carries.
    pub struct Attribute(u16) {
        NODE_REC = 0x11,
        PORT_INFO_REC = 0x12,
        SM_INFO_REC = 0x18,
        LINK_REC = 0x20,
        SERVICE_REC = 0x31,
        PATH_REC = 0x35,
        MCMEMBER_REC = 0x38,
        MULTI_PATH_REC = 0x3a,
    }

    /// Why the administrator refused a request. The low byte is common to all classes of MAD.
    pub struct Status(u16) {
        BUSY = 0x0001,
        REDIRECT = 0x0002,
        BAD_VERSION = 0x0004,
        METHOD_NOT_SUPPORTED = 0x0008,
        ATTR_NOT_SUPPORTED = 0x000c,
        INVALID_ATTR_VALUE = 0x001c,
        NO_RESOURCES = 0x0100,
        REQ_INVALID = 0x0200,
        NO_RECORDS = 0x0300,
        TOO_MANY_RECORDS = 0x0400,
        INVALID_GID = 0x0500,
        INSUF_COMPS = 0x0600,
        REQ_DENIED = 0x0700,
        PRI_SUGGESTED = 0x0800,
    }
}

impl Method {
    /// The method of the reply.
    pub const fn response(self) -> Self {
        match self {
            Self::SET => Self::GET_RESP,
            Self(code) => Self(code | 0x80),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match *self {
            Self::BUSY => "it is busy",
            Self::REDIRECT => "it redirects requests to another port",
            Self::BAD_VERSION => "it does not speak this version",
            Self::METHOD_NOT_SUPPORTED => "it does not support the method",
            Self::ATTR_NOT_SUPPORTED => "it does not support the method on this kind of record",
            Self::INVALID_ATTR_VALUE => "a field has an invalid value",
            Self::NO_RESOURCES => "it is out of resources",
            Self::REQ_INVALID => "the request is invalid",
            Self::NO_RECORDS => "no record matches",
            Self::TOO_MANY_RECORDS => "more than one record matches",
            Self::INVALID_GID => "a GID is invalid",
            Self::INSUF_COMPS => "too few fields are set",
            Self::REQ_DENIED => "the request is denied",
            Self::PRI_SUGGESTED => "it suggests another priority",
            _ => "the reason is unknown",
        };
        write!(f, "{text} (status {:#06x})", self.0)
    }
}

impl core::error::Error for Status {}

impl MadHdr {
    /// The kind of the records that follow, in the administrator's class.
    pub fn attribute(&self) -> Attribute {
        // Administrators label the paths that answer a multipath request in either way.
        match (self.method, Attribute(self.attr_id.get())) {
            (Method::GET_MULTI_RESP, Attribute::MULTI_PATH_REC) => Attribute::PATH_REC,
            (_, attribute) => attribute,
        }
    }
}
