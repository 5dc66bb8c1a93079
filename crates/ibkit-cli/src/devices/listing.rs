//! The list of devices.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::Result;
use ibkit::system::{Hardware, KernelDevice, PcieLink};
use ibkit::{Context, Device, Devices, GidEntry, GidOwner};
use serde::{Serialize, Serializer};
use serde_json::json;

#[derive(Serialize)]
struct Listing {
    name: String,
    provider: &'static str,
    #[serde(flatten)]
    place: Place,
    /// Why the device is unusable, in which case the rest is empty.
    problem: Option<String>,
    node_guid: Option<String>,
    ports: Vec<Port>,
}

/// Where the adapter is. A software device has none of this.
#[derive(Default, Serialize)]
struct Place {
    pci_address: Option<String>,
    #[serde(serialize_with = "speed_and_width")]
    pcie_link: Option<PcieLink>,
    #[serde(serialize_with = "speed_and_width")]
    max_pcie_link: Option<PcieLink>,
    numa_node: Option<u32>,
    local_cores: Option<String>,
}

fn speed_and_width<S: Serializer>(link: &Option<PcieLink>, out: S) -> Result<S::Ok, S::Error> {
    link.map(|it| json!({ "gt_per_second": it.speed, "lanes": it.width })).serialize(out)
}

#[derive(Serialize)]
struct Port {
    port: u8,
    state: String,
    link_layer: String,
    lid: u16,
    mtu_bytes: Option<u32>,
    rate_mbps: Option<u32>,
    gids: Vec<Gid>,
}

#[derive(Serialize)]
struct Gid {
    index: u8,
    gid: ibkit::Gid,
    kind: String,
    interface: Option<String>,
    /// `local`, `foreign` for another network namespace's, or `nobody`.
    owner: &'static str,
}

pub(super) fn run(devices: &Devices, json: bool) -> Result<()> {
    let listings: Vec<_> = devices.list()?.iter().map(Listing::of).collect();
    if json {
        crate::output::print_json(&listings)?;
    } else {
        let paragraphs: Vec<_> = listings.iter().map(Listing::to_string).collect();
        write!(io::stdout(), "{}", paragraphs.join("\n"))?;
    }
    Ok(())
}

impl Listing {
    fn of(device: &Device) -> Self {
        let mut listing = Self {
            name: device.name().into(),
            provider: device.provider(),
            place: device
                .kernel()
                .and_then(KernelDevice::hardware)
                .map(Place::of)
                .unwrap_or_default(),
            problem: device.problem().map(ToString::to_string),
            node_guid: None,
            ports: Vec::new(),
        };
        if listing.problem.is_none() {
            listing.problem = listing.query(device).err().map(|error| error.to_string());
        }
        listing
    }

    fn query(&mut self, device: &Device) -> ibkit::Result<()> {
        let context = device.open()?;
        let attributes = context.attributes()?;
        let numbers = device.port().map_or(1..=attributes.ports, |port| port..=port);
        let ports = numbers.map(|number| Port::of(&context, number));
        self.ports = ports.collect::<Result<_, _>>()?;
        self.node_guid = Some(attributes.node_guid.to_string());
        Ok(())
    }
}

impl Place {
    fn of(hardware: Hardware) -> Self {
        let Hardware { pci_address, pcie_link, max_pcie_link, numa_node, local_cores, .. } =
            hardware;
        Self { pci_address, pcie_link, max_pcie_link, numa_node, local_cores }
    }
}

impl Port {
    fn of(context: &Context, number: u8) -> ibkit::Result<Self> {
        let port = context.port(number)?;
        Ok(Self {
            port: number,
            state: port.state.to_string().to_lowercase(),
            link_layer: port.link_layer.to_string(),
            lid: port.lid.get(),
            mtu_bytes: port.mtu.bytes(),
            rate_mbps: port.rate().and_then(|rate| rate.mbps()),
            gids: context
                .gids(number)?
                .into_iter()
                .map(|it| Gid::of(context.device(), it))
                .collect(),
        })
    }
}

impl Gid {
    fn of(device: &Device, entry: GidEntry) -> Self {
        Self {
            index: entry.index,
            gid: entry.gid,
            // The kernel has no type of GID for iWARP.
            kind: if device.is_iwarp() { "iWARP".into() } else { entry.kind.to_string() },
            interface: entry.interface,
            owner: match entry.owner {
                GidOwner::Foreign => "foreign",
                GidOwner::Nobody => "nobody",
                _ => "local",
            },
        }
    }
}

impl Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} (provider {})", self.name, self.provider)?;
        self.place.fmt(f)?;
        if let Some(problem) = &self.problem {
            writeln!(f, "  unusable: {problem}")?;
        }
        if let Some(guid) = &self.node_guid {
            writeln!(f, "  node GUID {guid}")?;
        }
        self.ports.iter().try_for_each(|port| port.fmt(f))
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(address) = &self.pci_address {
            write!(f, "  PCI {address}")?;
            self.pcie_link.map_or(Ok(()), |link| write!(f, ", {link}"))?;
            match self.pcie_link.and(self.max_pcie_link) {
                Some(max) if Some(max) != self.pcie_link => writeln!(f, " (it can do {max})")?,
                _ => writeln!(f)?,
            }
        }
        match (self.numa_node, &self.local_cores) {
            (Some(node), Some(cores)) => writeln!(f, "  NUMA node {node}, cores {cores}"),
            (Some(node), None) => writeln!(f, "  NUMA node {node}"),
            (None, _) if self.pci_address.is_some() => writeln!(f, "  NUMA node unknown"),
            (None, _) => Ok(()),
        }
    }
}

impl Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  port {}: {}, {}", self.port, self.state, self.link_layer)?;
        if self.lid != 0 {
            write!(f, ", LID {}", self.lid)?;
        }
        if let Some(mtu) = self.mtu_bytes {
            write!(f, ", MTU {mtu}")?;
        }
        if let Some(mbps) = self.rate_mbps {
            write!(f, ", {} Gb/s", f64::from(mbps) / 1e3)?;
        }
        writeln!(f)?;
        for Gid { index, gid, kind, interface, owner } in &self.gids {
            let place = match (interface, *owner) {
                (_, "foreign") => ", in another network namespace".into(),
                (Some(name), "nobody") => format!(", not an address of {name}"),
                (Some(name), _) => format!(", on {name}"),
                (None, _) => String::new(),
            };
            writeln!(f, "    GID {index}: {gid:#} ({kind}{place})")?;
        }
        Ok(())
    }
}
