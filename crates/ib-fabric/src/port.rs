//! A port's identity on the fabric, and the addresses that lead to one.

use ib_types::{Gid, Guid, Lid, Mtu};
use ib_uverbs::abi::{AhAttr, LinkLayer};
use zerocopy::transmute;

/// The port through which a queue pair sends and receives.
///
/// All ports of one link layer reach each other, and each is the same port in every process. The
/// QP number then says which process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Port {
    /// Which of the fabric's [adapters](crate::limits::ADAPTERS) it is on, from 0. Ports with the
    /// same index go down together. One that is too large wraps around.
    pub adapter: u8,
    /// Its number on its device, from 1.
    pub number: u8,
    /// InfiniBand, or Ethernet for RoCE v2.
    pub link: LinkLayer,
    /// Its GUID, which is its device's too.
    pub guid: Guid,
    /// Its LID, which is 0 on RoCE.
    pub lid: Lid,
    /// Its link-local GID. On RoCE it also answers to every GID that is not link-local.
    pub gid: Gid,
    /// The longest packet's payload, and so the longest datagram.
    pub mtu: Mtu,
    /// The longest message in bytes, up to 2 GiB.
    pub max_message: u32,
}

impl Port {
    /// Whether it is a RoCE port.
    #[inline(always)]
    pub fn is_roce(&self) -> bool {
        self.link == LinkLayer::ETHERNET
    }

    /// Where a packet from this port goes. It has a GRH if there is a `dgid`.
    pub(crate) fn address_of(&self, dlid: Lid, dgid: Option<Gid>) -> Address {
        let words = |gid: Gid| transmute!(gid);
        match (self.is_roce(), dgid) {
            (false, _) if dlid.get() != 0 => {
                Address { lid: dlid.get().into(), gid: dgid.map(words) }
            }
            (true, Some(dgid)) if !dgid.is_zero() => {
                Address { lid: 0, gid: dgid.is_link_local().then(|| words(dgid)) }
            }
            _ => Address::NOWHERE,
        }
    }

    /// A multicast group's LID, which RoCE ignores.
    pub(crate) fn group_lid(&self, lid: Lid) -> Lid {
        if self.is_roce() { Lid::default() } else { lid }
    }

    /// Whether these name a multicast group.
    pub(crate) fn is_group(&self, gid: Gid, lid: Lid) -> bool {
        if self.is_roce() {
            gid.to_ip().is_multicast()
        } else {
            gid.get()[0] == 0xff && lid.is_multicast()
        }
    }
}

/// What a responder's port must have, for a packet to arrive there.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub(crate) lid: u32,
    pub(crate) gid: Option<[u64; 2]>,
}

impl Address {
    pub(crate) const NOWHERE: Self = Self { lid: u32::MAX, gid: None };
}

/// How a datagram is addressed.
#[derive(Clone, Copy, Debug, Default)]
pub struct AddressVector {
    /// The destination.
    pub attr: AhAttr,
    /// The GID at its source index, if it has a GRH.
    pub sgid: Gid,
}
