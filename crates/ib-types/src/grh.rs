//! The global route header.

use zerocopy::FromBytes;
use zerocopy::big_endian::{U16, U32};

use crate::Gid;

crate::record! {
    /// The global route header: the 40 bytes that begin every datagram received.
    ///
    /// They mean something only if the completion says that it has one. Over RoCE v2
    /// with IPv4, the last 20 are the IP header instead.
    #[c("ibv_grh", size = 40)]
    pub struct Grh {
        /// The IP version (4 bits), the traffic class (8) and the flow label (20).
        pub version_tclass_flow: U32,
        /// The length of the packet after this header.
        pub paylen: U16,
        /// The next header's type: [`Grh::NEXT_HDR`], or UDP's on RoCE v2.
        pub next_hdr: u8,
        /// How many more routers the packet could have crossed.
        pub hop_limit: u8,
        /// The sender.
        pub sgid: Gid,
        /// The receiving port or group.
        pub dgid: Gid,
    }
}

impl Grh {
    /// Its length, by which a UD receive must exceed the payload.
    pub const LEN: usize = size_of::<Self>();
    /// The [`next_hdr`](Self::next_hdr) for InfiniBand's transport.
    #[doc(alias = "IB_GRH_NEXT_HDR")]
    pub const NEXT_HDR: u8 = 0x1b;

    /// The traffic class, which on RoCE holds the DSCP and the ECN bits.
    pub fn traffic_class(&self) -> u8 {
        (self.version_tclass_flow.get() >> 20) as u8
    }

    /// The flow label, of 20 bits.
    pub fn flow_label(&self) -> u32 {
        self.version_tclass_flow.get() & 0xf_ffff
    }

    /// Splits a received datagram into its header and its payload.
    pub fn split(datagram: &[u8]) -> Option<(&Self, &[u8])> {
        Self::ref_from_prefix(datagram).ok()
    }
}
