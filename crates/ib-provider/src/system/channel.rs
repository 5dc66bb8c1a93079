//! The channel to the kernel: an open uverbs file.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::Arc;

use ib_sys::{Mapping, command_error};
use ib_types::PKey;

use super::device::KernelDevice;
use super::invoke::invoke;
use crate::uverbs::Channel;
use crate::{GidEntry, Quirks, Result};
use ib_uverbs::codec::AbiVersion;

impl KernelDevice {
    /// Opens a fresh channel, for the provider that knows its [`driver`](Self::driver).
    ///
    /// # Errors
    ///
    /// As [`file`](Self::file) and [`DeviceFile::open`](super::DeviceFile::open), and
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if the device has gone since it was
    /// listed.
    pub fn open(&self) -> Result<Arc<dyn Channel>> {
        let (described, version) = self.file.clone()?;
        let (file, driver_version) = (described.open()?, described.version());
        self.check_present()?;
        Ok(Arc::new(KernelChannel { file, version, driver_version, device: self.clone() }))
    }
}

struct KernelChannel {
    file: File,
    version: AbiVersion,
    driver_version: u32,
    device: KernelDevice,
}

// SAFETY: the file is the character device that sysfs announced, so the kernel itself answers.
unsafe impl Channel for KernelChannel {
    fn version(&self) -> AbiVersion {
        self.version
    }

    fn driver_version(&self) -> u32 {
        self.driver_version
    }

    fn quirks(&self) -> Quirks {
        self.device.quirks()
    }

    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        // A command is taken whole or not at all.
        match (&self.file).write_all(bytes).map_err(|error| error.raw_os_error()) {
            Ok(()) => Ok(()),
            // SAFETY: the contract is the same.
            Err(Some(libc::EACCES)) => unsafe {
                invoke(self.file.as_fd(), self.device.driver(), bytes)
            },
            Err(errno) => Err(command_error(errno.unwrap_or(libc::EPROTO)).into()),
        }
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        Ok(Mapping::shared(self.file.as_fd(), offset, len)?)
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.device.gids_through(self.file.as_fd(), port)
    }

    fn pkeys(&self, port: u8) -> Result<Vec<PKey>> {
        self.device.pkeys(port)
    }
}
