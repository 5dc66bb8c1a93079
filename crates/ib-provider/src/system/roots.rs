//! Where the kernel announces its devices.

use std::path::PathBuf;

use ib_sys::DeviceFile;
use ib_sys::netlink::Netlink;

use crate::{Error, ErrorKind, Result};

/// Where the kernel's devices are looked for.
///
/// ```
/// use ib_provider::system::System;
///
/// // As in a container that has no sysfs. `System::host` is the running kernel.
/// let bare = System::at("/nonexistent/sys", "/nonexistent/dev");
/// assert!(bare.devices()?.is_empty());
/// assert!(bare.advice().starts_with("sysfs is not mounted"));
/// # Ok::<(), ib_provider::Error>(())
/// ```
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
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) (`ENODEV`) if the kernel has not loaded `rdma_ucm`,
    /// and as [`DeviceFile::described_by`].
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
        Ok(DeviceFile::described_by(&directory, self.node("rdma_cm"))?)
    }

    /// Whether a forked child is given copies of pinned pages. Where the kernel cannot be asked,
    /// its version has to tell.
    pub(super) fn copies_on_fork(&self) -> bool {
        let said = self.netlink().and_then(|mut it| it.copies_on_fork().ok());
        let is_recent = || {
            let name = nix::sys::utsname::uname().ok()?;
            let mut numbers = name.release().to_str()?.split(|c: char| !c.is_ascii_digit());
            let mut next = || numbers.next()?.parse::<u32>().ok();
            Some((next()?, next()?) >= (5, 13))
        };
        said.or_else(is_recent).unwrap_or(false)
    }

    pub(super) fn class(&self, class: &str) -> PathBuf {
        self.sysfs.join("class").join(class)
    }

    pub(super) fn node(&self, name: &str) -> PathBuf {
        self.dev.join("infiniband").join(name)
    }

    /// A sandbox may refuse the socket, and then sysfs has to do.
    pub(super) fn netlink(&self) -> Option<Netlink> {
        self.netlink.then(Netlink::rdma)?.ok()
    }
}
