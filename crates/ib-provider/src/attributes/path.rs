//! How to reach a port.

use ib_types::{Gid, Lid, Rate};

use ib_uverbs::abi::{self, AhAttr, QpDest};

/// The way from a local port to a remote one.
///
/// ```
/// # use ib_provider::{GlobalRoute, Lid, Path};
/// let local = Path::new(1, Lid::new(3));
/// let routed = local.via(GlobalRoute::new("fec0::2:c903:1:2".parse()?, 0));
/// assert!(local.global.is_none() && routed.global.is_some());
/// # Ok::<(), ib_provider::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_ah_attr")]
#[non_exhaustive]
pub struct Path {
    /// The local port.
    pub port: u8,
    /// The remote port's LID; unused on Ethernet.
    pub dlid: Lid,
    /// The service level.
    pub sl: u8,
    /// The low bits of the source LID.
    pub source_path_bits: u8,
    /// The most that the sender may send.
    pub rate: Rate,
    /// The route by GID, which Ethernet, routers and multicast need.
    pub global: Option<GlobalRoute>,
}

/// The part of a [`Path`] that goes by GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_global_route")]
#[non_exhaustive]
pub struct GlobalRoute {
    /// The remote port's or the group's GID.
    pub dgid: Gid,
    /// The source's index in the local port's GID table.
    pub sgid_index: u8,
    /// The flow label, of 20 bits.
    pub flow_label: u32,
    /// How many routers a packet may cross.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
}

impl GlobalRoute {
    /// The route to `dgid` from the local GID at `sgid_index`.
    pub fn new(dgid: Gid, sgid_index: u8) -> Self {
        Self { dgid, sgid_index, flow_label: 0, hop_limit: 64, traffic_class: 0 }
    }
}

impl Path {
    /// The path from `port` to `dlid` within one InfiniBand subnet.
    pub fn new(port: u8, dlid: Lid) -> Self {
        Self { port, dlid, sl: 0, source_path_bits: 0, rate: Rate::MAX, global: None }
    }

    /// Adds a route by GID.
    #[must_use]
    pub fn via(self, route: GlobalRoute) -> Self {
        Self { global: Some(route), ..self }
    }
}

impl From<Path> for AhAttr {
    fn from(path: Path) -> Self {
        let grh = path.global.map(|route| abi::GlobalRoute {
            dgid: route.dgid,
            flow_label: route.flow_label,
            sgid_index: route.sgid_index,
            hop_limit: route.hop_limit,
            traffic_class: route.traffic_class,
            reserved: 0,
        });
        Self {
            grh: grh.unwrap_or_default(),
            dlid: path.dlid,
            sl: path.sl,
            src_path_bits: path.source_path_bits,
            static_rate: path.rate,
            is_global: grh.is_some().into(),
            port_num: path.port,
            reserved: 0,
        }
    }
}

impl From<AhAttr> for Path {
    fn from(attr: AhAttr) -> Self {
        let abi::GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class, .. } =
            attr.grh;
        let route = GlobalRoute { dgid, sgid_index, flow_label, hop_limit, traffic_class };
        Self {
            port: attr.port_num,
            dlid: attr.dlid,
            sl: attr.sl,
            source_path_bits: attr.src_path_bits,
            rate: attr.static_rate,
            global: (attr.is_global != 0).then_some(route),
        }
    }
}

impl From<Path> for QpDest {
    fn from(path: Path) -> Self {
        let AhAttr { grh, dlid, sl, src_path_bits, static_rate, is_global, port_num, .. } =
            path.into();
        Self {
            dgid: grh.dgid,
            flow_label: grh.flow_label,
            dlid,
            reserved: 0,
            sgid_index: grh.sgid_index,
            hop_limit: grh.hop_limit,
            traffic_class: grh.traffic_class,
            sl,
            src_path_bits,
            static_rate,
            is_global,
            port_num,
        }
    }
}

impl From<QpDest> for Path {
    fn from(dest: QpDest) -> Self {
        let QpDest { dgid, flow_label, sgid_index, hop_limit, traffic_class, .. } = dest;
        let QpDest { dlid, sl, src_path_bits, static_rate, is_global, port_num, .. } = dest;
        let grh = abi::GlobalRoute {
            dgid,
            flow_label,
            sgid_index,
            hop_limit,
            traffic_class,
            reserved: 0,
        };
        AhAttr { grh, dlid, sl, src_path_bits, static_rate, is_global, port_num, reserved: 0 }
            .into()
    }
}
