//! `ibkit devices`.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use ibkit::{Context, Device, Devices, GidEntry, GidOwner};
use serde::Serialize;

#[derive(Serialize)]
struct Listing {
    name: String,
    provider: &'static str,
    /// Why the device is unusable, in which case the rest is empty.
    problem: Option<String>,
    node_guid: Option<String>,
    ports: Vec<Port>,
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

pub(crate) fn run(devices: &Devices, json: bool) -> Result<ExitCode> {
    let listings: Vec<_> = devices.list()?.iter().map(Listing::of).collect();
    if listings.is_empty() {
        // Its error says what there is instead.
        devices.first()?;
    }
    if json {
        crate::output::print_json(&listings)?;
    } else {
        let paragraphs: Vec<_> = listings.iter().map(Listing::to_string).collect();
        write!(io::stdout(), "{}", paragraphs.join("\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Listing {
    fn of(device: &Device) -> Self {
        let mut listing = Self {
            name: device.name().into(),
            provider: device.provider(),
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
        if let Some(problem) = &self.problem {
            writeln!(f, "  unusable: {problem}")?;
        }
        if let Some(guid) = &self.node_guid {
            writeln!(f, "  node GUID {guid}")?;
        }
        self.ports.iter().try_for_each(|port| port.fmt(f))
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
