//! What sort of adapter the embedded device is.

use std::fmt;
use std::str::FromStr;

use ib_fabric::{Port, Shape, limits};
use ib_types::{Gid, Guid, Lid, Mtu};
use ib_verbs::abi::LinkLayer;
use ib_verbs::{Error, ErrorKind, Result};

/// The GUID of the default device and of its port: a locally administered one.
pub const GUID: Guid = Guid::new(0x0269_626b_6974_0001);

/// The devices' names, but that a model gives the first its own.
pub(crate) const NAMES: [&str; limits::ADAPTERS as usize] = [
    "soft0", "soft1", "soft2", "soft3", "soft4", "soft5", "soft6", "soft7", "soft8", "soft9",
    "soft10", "soft11", "soft12", "soft13", "soft14", "soft15",
];

/// An adapter's identity, limits and ring format. Give one to
/// [`Fabric::with_model`](crate::Fabric::with_model).
///
/// How many queues and regions a process may have is [the fabric's](crate::limits) to say.
///
/// ```
/// use ib_soft::{Fabric, Link, Model, verbs::LinkLayer};
///
/// let device = Fabric::private()?.with_model(Model::CONNECTX.on(Link::Roce)).device();
/// assert_eq!(device.provider(), "mlx5");
/// assert_eq!(device.open()?.port(1)?.link_layer, LinkLayer::ETHERNET);
/// # Ok::<(), ib_soft::Error>(())
/// ```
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
    /// Bytes of inline data in a send command. In an mlx5 WQE, as many fit as its size allows.
    pub inline_bytes: u32,
    /// Reads and atomics under way on one queue pair: a power of two.
    pub read_depth: u8,
    /// Bytes in one memory region, up to [`limits::REGION_BYTES`]: the device's `max_mr_size`.
    pub region_bytes: u64,
}

/// A layout of CQEs and WQEs. As text it is the name of its model, `ipath` or `connectx`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rings {
    /// rdmavt's, which the [`ipath`] provider drives. Sends are commands.
    Ipath,
    /// A ConnectX's, which the [`mlx5`] provider drives. A thread watches the doorbells.
    Mlx5,
}

/// A port's link layer. As text it is `ib` or `roce`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Link {
    /// InfiniBand, with a LID and one GID.
    InfiniBand,
    /// RoCE v2, with no LID and a GID for each of the machine's addresses.
    Roce,
}

macro_rules! words {
    ($name:ident, $what:literal: $first:ident = $one:literal, $second:ident = $other:literal) => {
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(if *self == Self::$first { $one } else { $other })
            }
        }

        /// Case and surrounding space do not matter.
        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match &*text.trim().to_ascii_lowercase() {
                    $one => Ok(Self::$first),
                    $other => Ok(Self::$second),
                    _ => {
                        let text = format!("the {} is {} or {}, not {text:?}", $what, $one, $other);
                        Err(Error::new(ErrorKind::InvalidInput, text))
                    }
                }
            }
        }
    };
}

words!(Rings, "model": Ipath = "ipath", Mlx5 = "connectx");
words!(Link, "link": InfiniBand = "ib", Roce = "roce");

impl From<Rings> for Model {
    fn from(rings: Rings) -> Self {
        match rings {
            Rings::Ipath => Self::IPATH,
            Rings::Mlx5 => Self::CONNECTX,
        }
    }
}

impl Model {
    /// The default: `soft0`, with rdmavt's rings.
    pub const IPATH: Self = Self {
        name: NAMES[0],
        port: Port {
            adapter: 0,
            number: 1,
            link: LinkLayer::INFINIBAND,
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
        inline_bytes: 1024,
        read_depth: 128,
        region_bytes: limits::REGION_BYTES,
    };

    /// `soft0` with the rings and the queue sizes of a ConnectX-6.
    pub const CONNECTX: Self = Self {
        port: Port { max_message: 1 << 30, ..Self::IPATH.port },
        rings: Rings::Mlx5,
        srq_depth: (1 << 15) - 1,
        cq_entries: limits::CQ_ENTRIES - 1,
        sges: 30,
        read_depth: 16,
        ..Self::IPATH
    };

    /// The same adapter with its port on `link`. On InfiniBand its LID is 1.
    #[must_use]
    pub const fn on(self, link: Link) -> Self {
        let (link, lid) = match link {
            Link::InfiniBand => (LinkLayer::INFINIBAND, Lid::new(1)),
            Link::Roce => (LinkLayer::ETHERNET, Lid::new(0)),
        };
        Self { port: Port { link, lid, ..self.port }, ..self }
    }

    /// Its port's link layer.
    pub fn link(&self) -> Link {
        if self.port.is_roce() { Link::Roce } else { Link::InfiniBand }
    }

    /// The length of its port's GID table, unused entries included.
    pub fn gid_table_len(&self) -> u8 {
        if self.port.is_roce() { crate::gids::ROCE_ENTRIES } else { 1 }
    }

    /// The entries of that table that are in use, as of now.
    pub fn gids(&self) -> Vec<ib_verbs::GidEntry> {
        crate::gids::table(&self.port)
    }

    /// The device that comes `index` after this one, with the next name, adapter, GUID and LID.
    pub(crate) fn nth(self, index: u8) -> Self {
        if index == 0 {
            return self;
        }
        let Port { adapter, guid, lid, gid, .. } = self.port;
        let adapter = adapter.wrapping_add(index) % limits::ADAPTERS;
        let guid = Guid::new(guid.get().wrapping_add(index.into()));
        let lid =
            if self.port.is_roce() { lid } else { Lid::new(lid.get().wrapping_add(index.into())) };
        let gid = Gid::from_parts(gid.subnet_prefix(), guid);
        let port = Port { adapter, guid, lid, gid, ..self.port };
        Self { name: NAMES[usize::from(index)], port, ..self }
    }

    pub(crate) fn largest_region(&self) -> u64 {
        self.region_bytes.min(limits::REGION_BYTES)
    }

    pub(crate) fn provider(&self) -> &'static str {
        match self.rings {
            Rings::Ipath => ipath::NAME,
            Rings::Mlx5 => mlx5::NAME,
        }
    }

    pub(crate) fn shape(&self, entries: u32, max_sge: u32) -> Shape {
        Shape { entries, max_sge: max_sge as u16, format: self.rings as u16 }
    }
}
