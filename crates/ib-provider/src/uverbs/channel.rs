//! What a device file does.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::sync::Arc;

use ib_sys::Mapping;
use ib_types::PKey;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::{GidEntry, Quirks, Result};
use ib_uverbs::codec::AbiVersion;

/// One opening of a uverbs device: it takes commands, maps rings and hands out event files.
///
/// # Safety
///
/// It must carry out commands as the kernel does, so that a [`Driver`](super::Driver) on it keeps
/// the promises of [`Provider`](crate::Provider).
pub unsafe trait Channel: Send + Sync + 'static {
    /// The version of the commands.
    fn version(&self) -> AbiVersion;

    /// The version of the driver's own data and rings.
    fn driver_version(&self) -> u32;

    /// Carries out one command, as `write` on the device file would.
    ///
    /// # Errors
    ///
    /// The errno that the device answers with, as for [any command](crate::Error#commands).
    ///
    /// # Safety
    ///
    /// The device follows the addresses in the command, some of them after this returns. Each must
    /// be valid for what the command does with it.
    unsafe fn command(&self, bytes: &[u8]) -> Result<()>;

    /// Whether `POST_SEND` copies the data of an inline request. The kernel's does not.
    fn takes_inline(&self) -> bool {
        false
    }

    /// Maps the ring or the doorbell page that a response announced at `offset`. A ring maps once.
    ///
    /// # Errors
    ///
    /// The errno of `mmap`: [`InvalidInput`](crate::ErrorKind::InvalidInput) for an offset that was
    /// not announced or has been mapped, and [`Exhausted`](crate::ErrorKind::Exhausted) if there is
    /// no address space.
    fn map(&self, offset: u64, len: usize) -> Result<Mapping>;

    /// Takes charge of an event file that a response announced.
    ///
    /// # Errors
    ///
    /// The errno of making it non-blocking.
    ///
    /// # Safety
    ///
    /// `fd` must come from a response on this channel, and be adopted only once.
    unsafe fn adopt(&self, fd: RawFd) -> Result<Arc<dyn EventFile>> {
        // SAFETY: the device opened it for us, and nothing else owns it.
        let file = unsafe { File::from_raw_fd(fd) };
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map_err(io::Error::from)?;
        Ok(Arc::new(file))
    }

    /// The entries in use in a port's GID table, which no command returns.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) or [`InvalidInput`](crate::ErrorKind::InvalidInput)
    /// if there is no such port.
    fn gids(&self, port: u8) -> Result<Vec<GidEntry>>;

    /// A port's P_Key table, likewise.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) or [`InvalidInput`](crate::ErrorKind::InvalidInput)
    /// if there is no such port.
    fn pkeys(&self, port: u8) -> Result<Vec<PKey>>;

    /// As [`Provider::quirks`](crate::Provider::quirks).
    fn quirks(&self) -> Quirks {
        Quirks::default()
    }

    /// Zeroed memory of the sort that this device moves best.
    ///
    /// # Errors
    ///
    /// As [`Provider::allocate`](crate::Provider::allocate).
    fn allocate(&self, len: usize) -> Result<Mapping> {
        Ok(Mapping::anonymous(len)?)
    }
}

/// A file that is readable while an event is waiting.
pub trait EventFile: AsFd + Send + Sync {
    /// Fills `event` with the next one, if there is one. It does not block.
    ///
    /// # Errors
    ///
    /// As [`Events::next`](crate::Events::next).
    fn read_event(&self, event: &mut [u8]) -> Result<bool>;
}

/// The file must be non-blocking.
impl EventFile for File {
    fn read_event(&self, event: &mut [u8]) -> Result<bool> {
        match (&*self).read_exact(event) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}
