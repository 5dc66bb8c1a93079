//! What a report records of each side: its machine, its adapter and its cores.

use std::fmt::{self, Display};
use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use ibkit::Context;
use ibkit::system::KernelDevice;
use serde::{Deserialize, Serialize};

use super::cores::Cores;

/// The options that may differ between two hosts. A server's own come before its client's.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[group(id = "local")]
#[command(next_help_heading = "Each host")]
pub(super) struct Local {
    /// The source GID, on both sides unless the server has its own [default: that of the address]
    #[arg(short = 'x', long, value_name = "N")]
    pub(super) gid_index: Option<u8>,
    /// Pin this side's threads to these cores in turn, such as 3 or 0,2-5
    #[arg(long, alias = "pin_cores", value_name = "LIST")]
    pub(super) cores: Option<Cores>,
    /// Pin each side's threads and memory to its adapter's NUMA node
    #[arg(long)]
    pub(super) numa: bool,
}

impl Local {
    pub(super) fn or(&self, client: Self) -> Self {
        let cores = self.cores.clone().or(client.cores.filter(|_| !self.numa));
        Self {
            gid_index: self.gid_index.or(client.gid_index),
            cores,
            numa: self.numa || client.numa,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Host {
    pub(super) machine: Machine,
    pub(super) adapter: Adapter,
    /// The adapters that a transfer goes over, of which that is the first.
    pub(super) rails: Vec<String>,
    /// Where its threads are pinned, if they are.
    pub(super) pinned: Cores,
    pub(super) ibkit: String,
    pub(super) optimised: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Machine {
    pub(super) name: String,
    pub(super) cpu: String,
    pub(super) cores: usize,
    pub(super) kernel: String,
    pub(super) governor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Adapter {
    pub(super) device: String,
    pub(super) port: u8,
    pub(super) provider: String,
    /// The vendor's id and the part's, as `ibv_devinfo` prints them.
    pub(super) part: String,
    pub(super) firmware: String,
    pub(super) link: String,
    pub(super) mtu: u32,
    pub(super) numa_node: Option<u32>,
    /// The cores of that node, if it is on a bus.
    pub(super) local_cores: Option<Cores>,
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

impl Host {
    /// A local follower takes its cores from the end of a NUMA node, so as not to meet its leader.
    pub(super) fn find(
        context: &Context,
        (port, mtu): (u8, u32),
        rails: Vec<String>,
        local: &Local,
        from_the_end: bool,
    ) -> Result<Self> {
        let (adapter, allowed) = (Adapter::find(context, port, mtu)?, Cores::allowed()?);
        let mut pinned = local.cores.clone().unwrap_or_default();
        if let Some(core) = pinned.0.iter().find(|core| !allowed.0.contains(core)) {
            anyhow::bail!("cannot pin to core {core}: this process may use {allowed}");
        }
        if local.numa && pinned.0.is_empty() {
            let name = &adapter.device;
            let lack = || format!("{name} is on no bus, so it has no NUMA node; use --cores");
            pinned = adapter.local_cores.clone().with_context(lack)?;
            pinned.0.retain(|core| allowed.0.contains(core));
            ensure!(!pinned.0.is_empty(), "none of cores {allowed} is on the NUMA node of {name}");
            if from_the_end {
                pinned.0.reverse();
            }
        }
        let machine = Machine::find(pinned.of_thread(0).or(allowed.of_thread(0)).unwrap_or(0))?;
        let (ibkit, optimised) = (env!("CARGO_PKG_VERSION").into(), !cfg!(debug_assertions));
        Ok(Self { machine, adapter, rails, pinned, ibkit, optimised })
    }
}

impl Machine {
    fn find(core: usize) -> Result<Self> {
        let (system, processors) = (nix::sys::utsname::uname()?, read("/proc/cpuinfo"));
        let fields =
            || processors.iter().flat_map(|it| it.lines()).flat_map(|it| it.split_once(':'));
        let model = fields().find(|(name, _)| name.trim() == "model name");
        Ok(Self {
            name: system.nodename().to_string_lossy().into(),
            cpu: model.map_or(system.machine().to_string_lossy().into(), |it| it.1.trim().into()),
            cores: fields().filter(|(name, _)| name.trim() == "processor").count(),
            kernel: system.release().to_string_lossy().into(),
            governor: read(format!("/sys/devices/system/cpu/cpu{core}/cpufreq/scaling_governor")),
        })
    }
}

impl Adapter {
    fn find(context: &Context, port: u8, mtu: u32) -> Result<Self> {
        let (device, attributes) = (context.device(), context.attributes()?);
        let hardware = device.kernel().and_then(KernelDevice::hardware);
        let state = context.port(port)?;
        let rate = state.rate().map_or(String::new(), |rate| format!(" {rate}"));
        Ok(Self {
            device: device.name().into(),
            port,
            provider: device.provider().into(),
            part: format!("{:#06x}/{}", attributes.vendor_id, attributes.part_id),
            firmware: crate::devices::firmware(device, &attributes),
            link: format!("{}{rate}", state.link_layer),
            mtu,
            numa_node: hardware.as_ref().and_then(|it| it.numa_node),
            local_cores: hardware.and_then(|it| it.local_cores?.parse().ok()),
        })
    }
}

impl Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, cpu, cores, kernel, .. } = self;
        write!(f, "{name}, {cores} cores of {cpu}, Linux {kernel}")
    }
}

impl Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, port, part, firmware, link, mtu, .. } = self;
        write!(f, "{device}:{port} ({part}), firmware {firmware}, {link}, MTU {mtu}")?;
        self.numa_node.map_or(Ok(()), |node| write!(f, ", NUMA node {node}"))
    }
}
