//! The list of devices.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::Result;
use ibkit::system::{Hardware, KernelDevice, PcieLink, PortStatus};
use ibkit::{Context, Device, DeviceAttributes, Devices, GidEntry, GidOwner, LinkLayer, PhysState};
use serde::{Serialize, Serializer};
use serde_json::json;

#[derive(Serialize)]
struct Listing {
    name: String,
    provider: &'static str,
    #[serde(flatten)]
    place: Place,
    /// Why the device is unusable, in which case the rest is what sysfs has.
    problem: Option<String>,
    node_guid: Option<String>,
    firmware: Option<String>,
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
    physical_state: PhysState,
    link_layer: LinkLayer,
    lid: u16,
    sm_lid: u16,
    /// Sysfs does not have it.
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
            firmware: None,
            ports: Vec::new(),
        };
        if listing.problem.is_none() {
            listing.problem = listing.query(device).err().map(|error| error.to_string());
        }
        if let (Some(_), Some(kernel)) = (&listing.problem, device.kernel()) {
            listing.read_sysfs(device, kernel);
        }
        listing
    }

    /// Leaves out what cannot be read, since the problem is known already.
    fn read_sysfs(&mut self, device: &Device, kernel: &KernelDevice) {
        self.node_guid = kernel.node_guid().ok().map(|it| it.to_string());
        self.firmware = kernel.firmware();
        let numbers = device.port().map_or(kernel.ports().unwrap_or_default(), |it| vec![it]);
        let port = |number| {
            let gids = kernel.gids(number).unwrap_or_default();
            Some(Port::new(device, number, &kernel.status(number).ok()?, gids))
        };
        self.ports = numbers.into_iter().filter_map(port).collect();
    }

    fn query(&mut self, device: &Device) -> ibkit::Result<()> {
        let context = device.open()?;
        let attributes = context.attributes()?;
        let numbers = device.port().map_or(1..=attributes.ports, |port| port..=port);
        let ports = numbers.map(|number| Port::of(&context, number));
        self.ports = ports.collect::<Result<_, _>>()?;
        self.node_guid = Some(attributes.node_guid.to_string());
        self.firmware = Some(firmware(device, &attributes));
        Ok(())
    }
}

/// As the vendor writes it, or else as `ibv_devinfo` numbers it.
pub(crate) fn firmware(device: &Device, attributes: &DeviceAttributes) -> String {
    let numbered = || attributes.firmware.map(|it| it.to_string()).join(".");
    device.kernel().and_then(KernelDevice::firmware).unwrap_or_else(numbered)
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
        let listed = Self::new(context.device(), number, &(&port).into(), context.gids(number)?);
        Ok(Self { mtu_bytes: port.mtu.bytes(), ..listed })
    }

    fn new(device: &Device, number: u8, status: &PortStatus, gids: Vec<GidEntry>) -> Self {
        Self {
            port: number,
            state: status.state.to_string().to_lowercase(),
            physical_state: status.phys_state,
            link_layer: status.link_layer,
            lid: status.lid.get(),
            sm_lid: status.sm_lid.get(),
            mtu_bytes: None,
            rate_mbps: status.rate.and_then(|rate| rate.mbps()),
            gids: gids.into_iter().map(|it| Gid::of(device, it)).collect(),
        }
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
        if let Some(firmware) = &self.firmware {
            writeln!(f, "  firmware {firmware}")?;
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
        write!(f, "\n    physical state {}", self.physical_state)?;
        match self.sm_lid {
            0 if self.link_layer == LinkLayer::ETHERNET => writeln!(f)?,
            0 => writeln!(f, ", no SM")?,
            lid => writeln!(f, ", SM LID {lid}")?,
        }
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
