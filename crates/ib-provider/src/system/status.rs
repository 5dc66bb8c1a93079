//! What sysfs says of a port.

use std::path::Path;

use ib_sys::sysfs;
use ib_types::{Lid, LinkLayer, PhysState, PortState, Rate};

use crate::{PortAttributes, Result};

/// The part of a port's [attributes](PortAttributes) that sysfs has too, as `ibstat` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortStatus {
    /// The logical state.
    pub state: PortState,
    /// The physical link's state.
    pub phys_state: PhysState,
    /// InfiniBand or Ethernet.
    pub link_layer: LinkLayer,
    /// The base LID; 0 on Ethernet.
    pub lid: Lid,
    /// The subnet manager's LID; 0 if there is none.
    pub sm_lid: Lid,
    /// The rate of the link, if it has a known one.
    pub rate: Option<Rate>,
}

impl PortStatus {
    pub(super) fn read(port: &Path) -> Result<Self> {
        let is_ethernet = sysfs::is_ethernet(port);
        Ok(Self {
            state: sysfs::value(&port.join("state"))?,
            phys_state: sysfs::value(&port.join("phys_state"))?,
            link_layer: if is_ethernet { LinkLayer::ETHERNET } else { LinkLayer::INFINIBAND },
            lid: sysfs::value(&port.join("lid"))?,
            sm_lid: sysfs::value(&port.join("sm_lid"))?,
            // Reading it fails while the port has no width.
            rate: sysfs::value(&port.join("rate")).ok(),
        })
    }
}

impl From<&PortAttributes> for PortStatus {
    fn from(port: &PortAttributes) -> Self {
        let PortAttributes { state, phys_state, link_layer, lid, sm_lid, .. } = *port;
        Self { state, phys_state, link_layer, lid, sm_lid, rate: port.rate() }
    }
}
