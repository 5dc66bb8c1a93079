//! One of the kernel's devices.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use ib_sys::netlink::Identity;
use ib_sys::{DeviceFile, sysfs};
use ib_types::{Guid, LinkSpeed, PKey};

use super::roots::System;
use super::{Hardware, PortCounters, PortStatus, gids, interfaces};
use crate::{Error, ErrorKind, GidEntry, Quirks, Result};
use ib_uverbs::abi::DriverId;
use ib_uverbs::codec::AbiVersion;

/// A device as [`System::devices`] found it.
///
/// ```
/// for device in ib_provider::system::System::host().devices()? {
///     for port in device.ports()?.into_iter().filter(|&port| device.is_active(port)) {
///         println!("{}:{port} is up, with {} GIDs", device.name(), device.gids(port)?.len());
///     }
/// }
/// # Ok::<(), ib_provider::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "ibv_device")]
pub struct KernelDevice {
    system: System,
    name: String,
    index: Option<u32>,
    driver: DriverId,
    iwarp: bool,
    /// Its directory in `class/infiniband_verbs`, which a renaming leaves in place.
    uverbs: Option<PathBuf>,
    pub(super) file: Result<(DeviceFile, AbiVersion)>,
    /// Why it can make no reliable connection, whatever provider drives it.
    unfit: Option<Error>,
}

impl System {
    /// Every device, in the order of their names. A kernel without RDMA has none, and
    /// [`advice`](Self::advice) then says what to do.
    ///
    /// # Errors
    ///
    /// The errno of a directory in sysfs that exists and cannot be read, as
    /// [`PermissionDenied`](crate::ErrorKind::PermissionDenied) in a sandbox. What is wrong with
    /// one device is its [`problem`](KernelDevice::problem), and no error.
    #[doc(alias = "ibv_get_device_list")]
    pub fn devices(&self) -> Result<Vec<KernelDevice>> {
        let mut names = sysfs::names(&self.class("infiniband"))?;
        if names.is_empty() {
            // Opening the netlink socket could make the kernel load its RDMA core.
            return Ok(Vec::new());
        }
        // `mlx5_2` comes before `mlx5_10`.
        names.sort_by_cached_key(|name| {
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
            (stem.to_owned(), name.len(), name.clone())
        });
        let uverbs = self.class("infiniband_verbs");
        let nodes: Vec<_> = sysfs::names(&uverbs)?
            .into_iter()
            .filter_map(|node| Some((sysfs::text(&uverbs.join(&node).join("ibdev")).ok()?, node)))
            .collect();
        let identities = self.netlink().and_then(|mut it| it.devices().ok());
        let describe = |name: String| {
            let node = nodes.iter().find(|(owner, _)| *owner == name);
            let identity = identities.iter().flatten().find(|it| it.name == name);
            KernelDevice::new(self, name, node.map(|(_, node)| node.as_str()), identity)
        };
        Ok(names.into_iter().map(describe).collect())
    }
}

impl KernelDevice {
    fn new(system: &System, name: String, node: Option<&str>, identity: Option<&Identity>) -> Self {
        let class = system.class("infiniband_verbs");
        let file = node.ok_or_else(|| no_uverbs(&class)).and_then(|node| {
            let version = AbiVersion::new(sysfs::value(&class.join("abi_version"))?)?;
            let file = DeviceFile::described_by(&class.join(node), system.node(node))?;
            Ok(file.check().map(|()| (file, version))?)
        });
        let directory = system.class("infiniband").join(&name);
        let driver = identity.and_then(|identity| identity.driver).map(DriverId);
        let node_type = sysfs::text(&directory.join("node_type")).unwrap_or_default();
        let driver = driver.unwrap_or_else(|| driver_by_sysfs(&directory, &node_type));
        let unfit = unfitness(&directory, driver, &node_type)
            .map(|reason| Error::new(ErrorKind::Unsupported, format!("{name} {reason}")));
        Self {
            system: system.clone(),
            name,
            index: identity.map(|identity| identity.index),
            driver,
            iwarp: node_type == "4: RNIC",
            uverbs: node.map(|node| class.join(node)),
            file,
            unfit,
        }
    }

    /// The name that it had when it was found, such as `mlx5_0`.
    #[doc(alias = "ibv_get_device_name")]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The PCI function or other hardware behind it. A software device has none.
    pub fn hardware(&self) -> Option<Hardware> {
        Some(Hardware::at(&self.directory().join("device").canonicalize().ok()?))
    }

    /// The version of its firmware as the vendor writes it, if it has any.
    pub fn firmware(&self) -> Option<String> {
        let version = sysfs::text(&self.directory().join("fw_ver")).ok()?;
        Some(version.trim().into()).filter(|it: &String| !it.is_empty())
    }

    /// The number by which netlink and the connection manager name it, if netlink answered.
    #[doc(alias = "ibv_get_device_index")]
    pub fn index(&self) -> Option<u32> {
        self.index
    }

    /// Its kernel driver, or `UNKNOWN`. The device's name plays no part in this.
    pub fn driver(&self) -> DriverId {
        self.driver
    }

    /// Whether it speaks iWARP. Some adapters do that or RoCE, as they are set up.
    pub fn is_iwarp(&self) -> bool {
        self.iwarp
    }

    /// The faults of its driver that the objects must make up for.
    pub fn quirks(&self) -> Quirks {
        Quirks::of(self.driver, self.file().ok().map(DeviceFile::version), self.iwarp)
    }

    /// Its uverbs file.
    ///
    /// # Errors
    ///
    /// What was found as it was listed: [`NotFound`](crate::ErrorKind::NotFound) if `ib_uverbs` is
    /// not loaded or the node is missing or wrong,
    /// [`PermissionDenied`](crate::ErrorKind::PermissionDenied) if this user may not open it, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if it has no verbs or an unknown ABI.
    pub fn file(&self) -> Result<&DeviceFile> {
        self.file.as_ref().map(|(file, _)| file).map_err(Error::clone)
    }

    /// Why it cannot be opened, or can make no reliable connection, if that is known without
    /// trying.
    pub fn problem(&self) -> Option<&Error> {
        self.unfit.as_ref().or(self.file.as_ref().err())
    }

    /// Why it can make no reliable connection, if that is its [`problem`](Self::problem).
    pub fn unfitness(&self) -> Option<&Error> {
        self.unfit.as_ref()
    }

    /// Whether its kernel gives a forked child copies of registered pages, as since Linux 5.13.
    /// If not, `ib-verbs` makes them.
    #[doc(alias = "ibv_is_fork_initialized")]
    pub fn copies_on_fork(&self) -> bool {
        self.system.copies_on_fork()
    }

    /// The node's GUID.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if the device has been removed, and
    /// [`Protocol`](crate::ErrorKind::Protocol) if sysfs holds no GUID.
    #[doc(alias = "ibv_get_device_guid")]
    pub fn node_guid(&self) -> Result<Guid> {
        Ok(sysfs::value(&self.directory().join("node_guid"))?)
    }

    /// The numbers of its ports.
    ///
    /// # Errors
    ///
    /// The errno of a directory that cannot be read. A device that has been removed has no ports.
    pub fn ports(&self) -> Result<Vec<u8>> {
        let names = sysfs::names(&self.directory().join("ports"))?;
        let mut ports: Vec<u8> = names.iter().filter_map(|name| name.parse().ok()).collect();
        ports.sort_unstable();
        Ok(ports)
    }

    /// Whether a port is in the state `ACTIVE`. It needs no device file.
    pub fn is_active(&self, port: u8) -> bool {
        sysfs::text(&self.port(port).join("state")).is_ok_and(|it| it.starts_with("4:"))
    }

    /// The speed of a port's lanes, from a rate such as `800 Gb/sec (4X XDR)`.
    pub fn speed(&self, port: u8) -> Option<LinkSpeed> {
        sysfs::value(&self.port(port).join("rate")).ok()
    }

    /// A port's states, LIDs and rate. It needs no device file.
    ///
    /// # Errors
    ///
    /// That of the file that cannot be read, which is `ENOENT` if there is no such port.
    pub fn status(&self, port: u8) -> Result<PortStatus> {
        PortStatus::read(&self.port(port))
    }

    /// Reads a port's counters, of which some drivers have none. It needs no device file.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is no such port, as after the device's
    /// removal.
    pub fn counters(&self, port: u8) -> Result<PortCounters> {
        let directory = self.port(port);
        let counters = PortCounters::read(&directory)?;
        if !directory.is_dir() {
            let text = format!("{} has no port {port}, or has been removed", self.name);
            return Err(Error::new(ErrorKind::NotFound, text));
        }
        Ok(counters)
    }

    /// The entries in use among the first 256 of a port's GID table. It needs no device file.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is no such port, and
    /// [`Protocol`](crate::ErrorKind::Protocol) for an entry that sysfs garbles.
    #[doc(alias = "ibv_query_gid_table")]
    pub fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        gids::from_sysfs(&self.port(port)).map(|gids| self.with_owners(gids))
    }

    fn with_owners(&self, mut gids: Vec<GidEntry>) -> Vec<GidEntry> {
        // An iWARP port's one GID is its MAC address.
        if !self.iwarp {
            interfaces::find_owners(&mut gids);
        }
        gids
    }

    /// As [`gids`](Self::gids), in one system call where the kernel allows. `file` is this
    /// device's uverbs file, with a context started on it.
    ///
    /// # Errors
    ///
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if the kernel has cut the file off from
    /// its device, and as [`gids`](Self::gids).
    pub fn gids_through(&self, file: BorrowedFd<'_>, port: u8) -> Result<Vec<GidEntry>> {
        match gids::by_ioctl(file, self.driver, port) {
            Ok(gids) if !gids.is_empty() => Ok(self.with_owners(gids)),
            Err(error) if error.raw_os_error() == Some(libc::EIO) => Err(error.into()),
            // Only sysfs tells an empty table from a port that does not exist.
            _ => self.gids(port),
        }
    }

    /// A port's P_Key table.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is no such port, and
    /// [`Protocol`](crate::ErrorKind::Protocol) for an entry that sysfs garbles.
    #[doc(alias = "ibv_query_pkey")]
    pub fn pkeys(&self, port: u8) -> Result<Vec<PKey>> {
        Ok(sysfs::table(&self.port(port).join("pkeys"), 1 << 16)?)
    }

    /// Fails if it has been removed. The kernel gives its file to the next device, which may have
    /// another driver.
    pub(super) fn check_present(&self) -> Result<()> {
        let is_this = |now: &Self| {
            (&now.uverbs, now.index, now.driver) == (&self.uverbs, self.index, self.driver)
        };
        if !self.system.devices()?.iter().any(is_this) {
            let text = format!("{} has been removed; list the devices again", self.name);
            return Err(Error::new(ErrorKind::DeviceRemoved, text));
        }
        Ok(())
    }

    /// Its directory in `class/infiniband`, under the name that it has now.
    fn directory(&self) -> PathBuf {
        let current = |uverbs: &PathBuf| sysfs::text(&uverbs.join("ibdev")).ok();
        let name = self.uverbs.as_ref().and_then(current);
        let class = self.system.class("infiniband");
        class.join(name.as_ref().unwrap_or(&self.name))
    }

    fn port(&self, port: u8) -> PathBuf {
        self.directory().join(format!("ports/{port}"))
    }
}

/// `class` is the directory in which `ib_uverbs` would have announced the device.
fn no_uverbs(class: &Path) -> Error {
    if class.join("abi_version").exists() {
        let text = "the kernel has no verbs for this device; an XDR adapter's `smi` device only \
                    manages the subnet, so use the adapter's own";
        return Error::new(ErrorKind::Unsupported, text);
    }
    let text = "the kernel offers programs no file for this device; run `modprobe ib_uverbs`";
    Error::new(ErrorKind::NotFound, text).with_errno(libc::ENODEV)
}

/// Why a device has no RC queue pairs, to follow its name.
fn unfitness(directory: &Path, driver: DriverId, node_type: &str) -> Option<&'static str> {
    // A port that speaks none of InfiniBand, RoCE and iWARP has a GID table of no entries at all.
    let ports = sysfs::names(&directory.join("ports")).unwrap_or_default();
    let is_bare = |port| {
        let port = directory.join("ports").join(port);
        port.join("gids").is_dir() && !port.join("gids/0").exists() && sysfs::is_ethernet(&port)
    };
    Some(match (driver, node_type) {
        (DriverId::EFA, _) => {
            "is an EFA adapter, which has no reliable connections, only datagrams under rules of \
             its own; use libfabric for it"
        }
        (DriverId::USNIC, _) | (_, "5: usNIC" | "6: usNIC UDP") => {
            "is a usNIC, which takes no work requests through verbs; use libfabric for it"
        }
        (_, "2: switch" | "3: router") => {
            "is a switch or a router, which has only management ports"
        }
        _ if !ports.is_empty() && ports.iter().all(is_bare) => {
            "has only raw Ethernet queues; turn RoCE on for the adapter, as with devlink's \
             parameter `enable_roce`"
        }
        _ => return None,
    })
}

/// Sysfs has no driver id, but it shows the module that a PCI device is bound to.
fn driver_by_sysfs(directory: &Path, node_type: &str) -> DriverId {
    let bound = directory.join("device/driver").read_link().unwrap_or_default();
    match bound.file_name().and_then(|name| name.to_str()) {
        Some("ib_qib") => DriverId::QIB,
        Some("hfi1") => DriverId::HFI1,
        Some("mlx4_core") => DriverId::MLX4,
        Some("mlx5_core") => DriverId::MLX5,
        Some("efa") => DriverId::EFA,
        // Only the software devices have had this file, and siw is an RNIC.
        _ if directory.join("parent").is_file() && node_type == "1: CA" => DriverId::RXE,
        _ if sysfs::text(&directory.join("node_desc"))
            .is_ok_and(|it| it == "Software iWARP stack") =>
        {
            DriverId::SIW
        }
        _ => DriverId::UNKNOWN,
    }
}
