//! What sort of adapter the embedded device is.

use ib_fabric::{Port, Shape, limits};
use ib_types::{Gid, Guid, Lid, Mtu};

/// The GUID of the default device and of its port: a locally administered one.
pub const GUID: Guid = Guid::new(0x0269_626b_6974_0001);

/// An adapter's identity, limits and ring format. Give one to
/// [`Fabric::with_model`](crate::Fabric::with_model).
///
/// How many queues and regions a process may have is [the fabric's](crate::limits) to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Model {
    /// The device's name.
    pub name: &'static str,
    /// Its one port.
    pub port: Port,
    /// The layout of its rings, and so the provider that drives it.
    pub rings: Rings,
    /// Protection domains in one context.
    pub protection_domains: u32,
    /// Address handles in one context.
    pub address_handles: u32,
    /// Requests in one send or receive queue.
    pub queue_depth: u32,
    /// Receives in one SRQ, up to [`limits::SRQ_DEPTH`].
    pub srq_depth: u32,
    /// Entries in one CQ, up to [`limits::CQ_ENTRIES`].
    pub cq_entries: u32,
    /// Scatter entries in one request.
    pub sges: u8,
    /// Reads and atomics under way on one queue pair: a power of two.
    pub read_depth: u8,
}

/// A layout of CQEs and WQEs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rings {
    /// rdmavt's, which the [`ipath`] provider drives. Sends are commands.
    Ipath,
}

impl Model {
    /// The default: `soft0`, with rdmavt's rings.
    pub const IPATH: Self = Self {
        name: "soft0",
        port: Port {
            number: 1,
            guid: GUID,
            lid: Lid::new(1),
            gid: Gid::link_local(GUID),
            mtu: Mtu::MTU_4096,
            max_message: 1 << 31,
        },
        rings: Rings::Ipath,
        protection_domains: 1 << 16,
        address_handles: 1 << 16,
        queue_depth: 1 << 15,
        srq_depth: limits::SRQ_DEPTH,
        cq_entries: limits::CQ_ENTRIES,
        sges: 32,
        read_depth: 128,
    };

    pub(crate) fn shape(&self, entries: u32, max_sge: u32) -> Shape {
        Shape { entries, max_sge: max_sge as u16, format: self.rings as u16 }
    }
}
