//! A port's identity on the fabric.

use ib_types::{Gid, Guid, Lid, Mtu};

/// The port through which a queue pair sends and receives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Port {
    /// Its number on its device, from 1.
    pub number: u8,
    /// Its GUID, which is its device's too.
    pub guid: Guid,
    /// Its LID.
    pub lid: Lid,
    /// Its only GID.
    pub gid: Gid,
    /// The longest packet's payload, and so the longest datagram.
    pub mtu: Mtu,
    /// The longest message in bytes, up to 2 GiB.
    pub max_message: u32,
}

impl Port {
    /// Whether a packet with these addresses gets anywhere. A port is the same port in every
    /// process, and reaches only itself. The QP number then says which process.
    pub(crate) fn reaches(&self, dlid: Lid, dgid: Option<Gid>) -> bool {
        dlid == self.lid && dgid.is_none_or(|dgid| dgid == self.gid)
    }
}
