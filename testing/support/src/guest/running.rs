//! A guest that has booted.

use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::Result;

use super::command::Command;
use super::image::BUSYBOX;
use super::machine::Machine;

/// The name of a guest's Soft-RoCE device.
pub const RXE: &str = "rxe0";

/// The name of the Soft-iWARP device that [`Builder::siw`](crate::guest::Builder::siw) puts in its place.
pub const SIW: &str = "siw0";

/// The network interface under [`RXE`] or [`SIW`].
pub const NETDEV: &str = "eth0";

/// A running guest. It ends on drop, or with this process.
#[derive(Debug)]
pub struct Guest {
    pub(super) machine: Machine,
    pub(super) address: Ipv4Addr,
    pub(super) directory: PathBuf,
}

impl Guest {
    /// A command that runs as root, in the directory that was the host's current one at boot.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command<'_> {
        Command::new(&self.machine, program.as_ref(), &self.directory)
    }

    /// The address of [`NETDEV`].
    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    /// What the guest's kernel has logged.
    pub fn kernel_log(&self) -> Result<String> {
        self.busybox(["dmesg"]).read()
    }

    /// A command that works before anything is mounted.
    pub(super) fn busybox<const N: usize>(&self, args: [&str; N]) -> Command<'_> {
        self.command(BUSYBOX).args(args).current_dir("/")
    }
}
