//! The messages that resolve an address: `<infiniband/acm.h>`.
//!
//! A message is a [`Hdr`] and up to eight [`EpAddrData`]. It never leaves the host, so only the
//! addresses and the path are in network order.

use ib_types::{flags, open_enum, record};

/// The version of the protocol.
#[doc(alias = "ACM_VERSION")]
pub const VERSION: u8 = 1;
/// The room for an address or a path.
pub const MAX_ADDRESS: usize = 64;
/// The most bytes that follow a [`Hdr`].
pub const MSG_DATA_LENGTH: usize = 8 * size_of::<EpAddrData>();

open_enum! {
    /// What a message asks for.
    pub struct Op(u8) {
        RESOLVE = 1,
        /// A bit, which only some answers have.
        ACK = 0x80,
    }

    /// How a request has ended.
    pub struct Outcome(u8) {
        SUCCESS = 0,
        ENOMEM = 1,
        EINVAL = 2,
        ENODATA = 3,
        ENOTCONN = 5,
        ETIMEDOUT = 6,
        ESRCADDR = 7,
        ESRCTYPE = 8,
        EDESTADDR = 9,
        EDESTTYPE = 10,
    }

    /// What an [`EpAddrData`] holds.
    pub struct EpInfo(u16) {
        NAME = 1,
        ADDRESS_IP = 2,
        ADDRESS_IP6 = 3,
        /// A path record, as on the wire.
        PATH = 0x10,
    }
}

flags! {
    /// Which end an address is, and how it is resolved. A path in an answer has the bits of a
    /// [`PathUse`](ib_sa::abi::PathUse) here.
    pub struct EpFlags(u32) {
        EP_FLAG_SOURCE = 1,
        EP_FLAG_DEST = 1 << 1,
        FLAGS_NODELAY = 1 << 30,
        FLAGS_QUERY_SA = 1 << 31,
    }
}

record! {
    /// What starts every message.
    #[c("acm_hdr", size = 16)]
    pub struct Hdr {
        pub version: u8,
        pub opcode: Op,
        pub status: Outcome,
        pub data: [u8; 3],
        /// Of the whole message, in bytes.
        pub length: u16,
        /// The client's own number, which the answer repeats.
        pub tid: u64,
    }

    /// An address or a path.
    #[c("acm_ep_addr_data", size = 72)]
    pub struct EpAddrData {
        pub flags: EpFlags,
        pub r#type: EpInfo,
        pub reserved: u16,
        /// A union of [`MAX_ADDRESS`] bytes, which aligns as a path's words do.
        pub info: [u64; 8],
    }
}
