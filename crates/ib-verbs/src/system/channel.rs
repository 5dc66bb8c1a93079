//! The channel to the kernel: an open uverbs file.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;

use ib_types::PKey;

use super::{KernelDevice, command_error, invoke};
use crate::codec::AbiVersion;
use crate::provider::{Mapping, Quirks};
use crate::uverbs::Channel;
use crate::{GidEntry, Result};

pub(super) struct KernelChannel {
    pub(super) file: File,
    pub(super) version: AbiVersion,
    pub(super) driver_version: u32,
    pub(super) device: KernelDevice,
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
            Err(errno) => Err(command_error(errno.unwrap_or(libc::EPROTO))),
        }
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        Mapping::shared(self.file.as_fd(), offset, len)
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.device.gids_through(self.file.as_fd(), port)
    }

    fn pkeys(&self, port: u8) -> Result<Vec<PKey>> {
        self.device.pkeys(port)
    }
}
