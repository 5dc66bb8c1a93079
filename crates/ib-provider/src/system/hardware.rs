//! Where an adapter is in its machine.

use std::fmt;
use std::path::{Path, PathBuf};

use ib_sys::sysfs;

/// The PCI function or other hardware behind a device, as sysfs shows it.
///
/// ```
/// for device in ib_provider::system::System::host().devices()? {
///     let node = device.hardware().and_then(|it| it.numa_node);
///     println!("{} is on NUMA node {node:?}", device.name());
/// }
/// # Ok::<(), ib_provider::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Hardware {
    /// Its directory in the tree of `/sys/devices`. For a subfunction, that of the PCI function.
    pub directory: PathBuf,
    /// Its NUMA node, unless the firmware names none.
    pub numa_node: Option<u32>,
    /// The cores that are near it, as a list such as `0-15,32-47`.
    pub local_cores: Option<String>,
    /// The address of its PCI function, such as `0000:3b:00.0`.
    pub pci_address: Option<String>,
    /// What its PCIe link has been trained to. A virtual function has its physical function's,
    /// where that can be seen.
    pub pcie_link: Option<PcieLink>,
    /// The most that the adapter's end of that link can do.
    pub max_pcie_link: Option<PcieLink>,
}

/// The speed and the width of a PCI Express link. It prints as `16 GT/s x16`, and parses back.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct PcieLink {
    /// The gigatransfers a second on each lane.
    pub speed: f64,
    /// The number of lanes.
    pub width: u8,
}

impl Hardware {
    /// The hardware with this directory in the tree of `/sys/devices`.
    pub fn at(directory: &Path) -> Self {
        // A subfunction or an auxiliary device lies below its PCI function.
        let function = directory.ancestors().find_map(|it| Some((it, pci_address(it)?)));
        let directory = function.map_or(directory, |it| it.0);
        let physical = Some(directory.join("physfn")).filter(|it| it.is_dir());
        let link = |which| PcieLink::read(physical.as_deref().unwrap_or(directory), which);
        Self {
            directory: directory.into(),
            // An unknown node reads as -1.
            numa_node: sysfs::value(&directory.join("numa_node")).ok(),
            local_cores: sysfs::text(&directory.join("local_cpulist"))
                .ok()
                .filter(|it| !it.is_empty()),
            pci_address: function.map(|it| it.1.into()),
            pcie_link: link("current"),
            max_pcie_link: link("max"),
        }
    }
}

/// The directory's name, if that has the form of the kernel's `pci_name`.
fn pci_address(directory: &Path) -> Option<&str> {
    let name = directory.file_name()?.to_str()?;
    let numbers = || name.split([':', '.']);
    let is_hex = |it: &str| u32::from_str_radix(it, 16).is_ok();
    (name.matches([':', '.']).eq([":", ":", "."]) && numbers().all(is_hex)).then_some(name)
}

impl PcieLink {
    /// The speed reads as `16.0 GT/s PCIe`, `8 GT/s` or `Unknown`, and an unknown width as 0 or 255.
    fn read(function: &Path, which: &str) -> Option<Self> {
        let file = |what| function.join(format!("{which}_link_{what}"));
        let speed = sysfs::parsed(&file("speed"), |it| it.split_once(" GT/s")?.0.parse().ok());
        let width = sysfs::value(&file("width")).ok().filter(|it| (1..=32).contains(it));
        Some(Self { speed: speed.ok()?, width: width? })
    }
}

impl fmt::Display for PcieLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GT/s x{}", self.speed, self.width)
    }
}

impl std::str::FromStr for PcieLink {
    type Err = ib_types::ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let link = text.split_once("GT/s").and_then(|(speed, width)| {
            let speed = speed.trim().parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0)?;
            Some(Self { speed, width: width.trim().strip_prefix('x')?.parse().ok()? })
        });
        link.ok_or(Self::Err::new("PCIe link", "a speed and a width, as in 16 GT/s x16"))
    }
}
