//! What the rdma_cm device file does.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};

use ib_sys::{DeviceFile, command_error};
use ib_verbs::Result;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

/// One opening of the rdma_cm device: it takes commands, and holds ids and their events.
///
/// Its descriptor is readable while an event is waiting, and is what
/// [`MigrateId`](crate::abi::MigrateId) names it by. Dropping it destroys its ids.
///
/// # Safety
///
/// It must touch the caller's memory only as the kernel does: during a command, reading the
/// option's value and writing no more of the response than the header has room for.
pub unsafe trait Channel: AsFd + Send + Sync + 'static {
    /// Carries out one command, as `write` on the non-blocking device file would. So
    /// [`GetEvent`](crate::abi::GetEvent) gives `EAGAIN` when there is none.
    ///
    /// # Errors
    ///
    /// The errno that Linux gives for the command.
    ///
    /// # Safety
    ///
    /// Each address in the command must be valid for what the command does with it.
    unsafe fn command(&self, bytes: &[u8]) -> Result<()>;
}

pub(crate) struct KernelChannel(File);

impl KernelChannel {
    pub(crate) fn open(device: &DeviceFile) -> Result<Self> {
        let file = device.open()?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map_err(io::Error::from)?;
        Ok(Self(file))
    }
}

impl AsFd for KernelChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

// SAFETY: the file is the character device that sysfs announced, so the kernel itself answers.
unsafe impl Channel for KernelChannel {
    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        // A command is taken whole or not at all.
        let written = (&self.0).write_all(bytes);
        written.map_err(|error| command_error(error.raw_os_error().unwrap_or(libc::EPROTO)).into())
    }
}
