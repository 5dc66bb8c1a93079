//! The kernel's RDMA devices: finding them, and opening their device files.
//!
//! Sysfs lists the devices, and RDMA netlink adds each one's index and driver id. A device that
//! cannot be opened is listed all the same, with the reason.
//!
//! ```
//! for device in ib_verbs::system::System::host().devices()? {
//!     match device.problem() {
//!         None => println!("{} is driven by {:?}", device.name(), device.driver()),
//!         Some(problem) => println!("{}: {problem}", device.name()),
//!     }
//! }
//! # Ok::<(), ib_verbs::Error>(())
//! ```

mod channel;
mod device;
mod file;
mod gids;
mod interfaces;
mod invoke;
#[doc(hidden)]
pub mod netlink;
mod sysfs;

use std::path::PathBuf;

pub use device::KernelDevice;
pub use file::{DeviceFile, command_error};
pub use invoke::invoke;
#[doc(hidden)]
pub use {gids::abi as ioctl_abi, netlink::abi as netlink_abi};

use crate::{Error, ErrorKind, Result};
use netlink::Netlink;

/// Where the kernel's devices are looked for.
#[derive(Clone, Debug)]
pub struct System {
    sysfs: PathBuf,
    dev: PathBuf,
    /// Netlink speaks of the running kernel only, so it is no help with another sysfs.
    netlink: bool,
}

impl System {
    /// The running kernel, under `/sys` and `/dev`.
    pub fn host() -> Self {
        Self { netlink: true, ..Self::at("/sys", "/dev") }
    }

    /// The trees at `sysfs` and `dev`, without netlink.
    pub fn at(sysfs: impl Into<PathBuf>, dev: impl Into<PathBuf>) -> Self {
        Self { sysfs: sysfs.into(), dev: dev.into(), netlink: false }
    }

    /// Every device, in the order of their names. A kernel without RDMA has none, and
    /// [`advice`](Self::advice) then says what to do.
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

    /// Why there might be no device, and how to get one.
    pub fn advice(&self) -> &'static str {
        if !self.sysfs.join("class").is_dir() {
            "sysfs is not mounted, so no RDMA device can be found; mount it on /sys"
        } else if !self.class("infiniband").is_dir() {
            "the kernel has no RDMA support loaded; load your adapter's driver (such as \
             `modprobe mlx5_ib`), or add Soft-RoCE with `rdma link add rxe0 type rxe netdev eth0`"
        } else {
            "the kernel has no RDMA device here; load your adapter's driver (such as \
             `modprobe mlx5_ib`), or add Soft-RoCE with `rdma link add rxe0 type rxe netdev eth0`"
        }
    }

    /// The file through which the connection manager takes commands.
    pub fn rdma_cm(&self) -> Result<DeviceFile> {
        let directory = self.class("misc").join("rdma_cm");
        if !directory.is_dir()
            && self.class("infiniband").is_dir()
            && let Some(mut netlink) = self.netlink()
        {
            // Being asked for it makes the kernel load the module.
            let _ = netlink.char_device("rdma_cm", None);
        }
        if !directory.is_dir() {
            let text = "the kernel offers no connection manager; run `modprobe rdma_ucm`";
            return Err(Error::new(ErrorKind::NotFound, text).with_errno(libc::ENODEV));
        }
        DeviceFile::described_by(&directory, self.node("rdma_cm"))
    }

    /// Whether a forked child is given copies of pinned pages. Where the kernel cannot be asked,
    /// its version has to tell.
    fn copies_on_fork(&self) -> bool {
        let said = self.netlink().and_then(|mut it| it.copies_on_fork().ok());
        let is_recent = || {
            let name = nix::sys::utsname::uname().ok()?;
            let mut numbers = name.release().to_str()?.split(|c: char| !c.is_ascii_digit());
            let mut next = || numbers.next()?.parse::<u32>().ok();
            Some((next()?, next()?) >= (5, 13))
        };
        said.or_else(is_recent).unwrap_or(false)
    }

    fn class(&self, class: &str) -> PathBuf {
        self.sysfs.join("class").join(class)
    }

    fn node(&self, name: &str) -> PathBuf {
        self.dev.join("infiniband").join(name)
    }

    /// A sandbox may refuse the socket, and then sysfs has to do.
    fn netlink(&self) -> Option<Netlink> {
        let open = || Netlink::open(libc::NETLINK_RDMA);
        self.netlink.then(open)?.ok()
    }
}
