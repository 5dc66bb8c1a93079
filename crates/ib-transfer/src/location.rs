//! Where adapters and memory are, and how far apart.

use std::path::{Path, PathBuf};

use ib_verbs::system::Hardware;
use ib_verbs::{Error, ErrorKind, Result};

/// The place of an adapter or of some memory in a machine: a NUMA node, a PCI function, or by
/// default neither.
///
/// A transfer uses the adapters that are nearest to its memory at both ends.
///
/// ```no_run
/// let gpu = ib_transfer::Location::pci("0000:17:00.0")?;
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location {
    pub(crate) node: Option<u32>,
    /// The host bridge, each bridge below it, and the function.
    pci: PathBuf,
}

/// What the traffic between memory and an adapter crosses, as `nvidia-smi topo` grades it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Distance {
    /// One PCIe switch, or nothing that is known to matter.
    Nearest,
    Switches,
    HostBridge,
    Node,
    Interconnect,
}

impl Location {
    /// Somewhere on this NUMA node.
    pub fn numa(node: u32) -> Self {
        Self { node: Some(node), pci: PathBuf::new() }
    }

    /// The PCI function with this address, as `lspci`, `nvidia-smi` or CUDA prints it.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the text is no such address, and `NotFound` if the machine lacks it.
    pub fn pci(address: &str) -> Result<Self> {
        let name = sysfs_name(address).ok_or_else(|| {
            let text = format!("{address:?} is no PCI address, such as 0000:17:00.0");
            Error::new(ErrorKind::InvalidInput, text)
        })?;
        let directory = Path::new("/sys/bus/pci/devices").join(&name).canonicalize();
        let lack = |_| Error::new(ErrorKind::NotFound, format!("there is no PCI function {name}"));
        Ok(Self::of(&Hardware::at(&directory.map_err(lack)?)))
    }

    pub(crate) fn of(Hardware { directory, numa_node, .. }: &Hardware) -> Self {
        let pci = directory.iter().skip_while(|it| !it.as_encoded_bytes().starts_with(b"pci"));
        Self { node: *numa_node, pci: pci.collect() }
    }

    /// The node of `len` bytes at `address`, if a sample of their pages agrees on one.
    pub(crate) fn of_memory(address: usize, len: usize) -> Self {
        const SAMPLES: usize = 16;
        // The odd page is for memory that is interleaved.
        let offset =
            |n: usize| (len / SAMPLES * n + n % 2 * ib_sys::page_size()).min(len.max(1) - 1);
        let nodes = ib_sys::numa_nodes::<SAMPLES>(std::array::from_fn(|n| address + offset(n)));
        let mut nodes = nodes.into_iter().flatten().flatten();
        let node = nodes.next().filter(|&first| nodes.all(|node| node == first));
        Self { node, pci: PathBuf::new() }
    }

    /// From memory that is here.
    pub(crate) fn distance_to(&self, adapter: &Self) -> Distance {
        let [here, there] = [self, adapter].map(|it| it.pci.iter());
        let common = here.clone().zip(there.clone()).take_while(|(a, b)| a == b).count();
        // Below a switch's upstream port, each has a downstream port and itself.
        let hops = here.count() + there.count() - 2 * common;
        match common {
            2.. if hops <= 4 => Distance::Nearest,
            2.. => Distance::Switches,
            1 => Distance::HostBridge,
            0 if self.node.zip(adapter.node).is_some_and(|(a, b)| a != b) => Distance::Interconnect,
            0 if self.pci.as_os_str().is_empty() => Distance::Nearest,
            0 => Distance::Node,
        }
    }
}

/// The domain may be missing or have eight digits, and the digits may be capitals.
fn sysfs_name(address: &str) -> Option<String> {
    let (rest, function) = address.trim().rsplit_once('.')?;
    let (rest, device) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    let [domain, bus, device, function] =
        [domain, bus, device, function].map(|it| u32::from_str_radix(it, 16).ok());
    Some(format!("{:04x}:{:02x}:{:02x}.{:x}", domain?, bus?, device?, function?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(node: u32, path: &str) -> Location {
        Location {
            node: Some(node),
            ..Location::of(&Hardware::at(&Path::new("/devices").join(path)))
        }
    }

    #[test]
    fn a_gpu_is_graded_by_what_lies_between() {
        let switch = "pci0000:10/0000:10:01.0/0000:11:00.0";
        let gpu = at(0, &format!("{switch}/0000:12:00.0/0000:13:00.0"));
        let beside = format!("{switch}/0000:12:04.0/0000:14:00.0");
        for (adapter, distance) in [
            (at(0, &beside), Distance::Nearest),
            (at(0, &format!("{beside}/0000:15:00.0/0000:16:00.0")), Distance::Switches),
            (at(0, "pci0000:10/0000:10:03.0/0000:20:00.0"), Distance::HostBridge),
            (at(0, "pci0000:30/0000:30:01.0/0000:31:00.0"), Distance::Node),
            (at(1, "pci0000:80/0000:80:01.0/0000:81:00.0"), Distance::Interconnect),
        ] {
            assert_eq!(gpu.distance_to(&adapter), distance, "{adapter:?}");
        }
    }

    #[test]
    fn host_memory_is_graded_by_its_node() {
        let adapter = at(1, "pci0000:80/0000:80:01.0/0000:81:00.0");
        assert_eq!(Location::numa(1).distance_to(&adapter), Distance::Nearest);
        assert_eq!(Location::numa(0).distance_to(&adapter), Distance::Interconnect);
        assert_eq!(Location::default().distance_to(&adapter), Distance::Nearest);
    }

    #[test]
    fn addresses_are_taken_as_tools_print_them() {
        for text in ["0000:3b:00.1", "00000000:3B:00.1", "3b:00.1", " 0000:3b:00.1\r\n"] {
            assert_eq!(sysfs_name(text).as_deref(), Some("0000:3b:00.1"), "{text:?}");
        }
        for text in ["", "gpu0", "3b:00", "../3b:00.1", "0:0:3b:00.1"] {
            assert_eq!(Location::pci(text).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    }
}
