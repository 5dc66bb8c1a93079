//! The device's files, with each command and event traced. An untraced file has no such layer.

#![warn(clippy::missing_trait_methods, reason = "a default would hide the device's own method")]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;

use ib_provider::Quirks;
use ib_provider::uverbs::{Channel, EventFile};
use ib_sys::Mapping;
use ib_types::PKey;
use ib_verbs::codec::{AbiVersion, Decoder};
use ib_verbs::{GidEntry, Result};

use super::line::{Memory, event};
use super::sink::emit;
use super::{cm::cm, verbs::verbs};
use crate::cm::CmFile;
use crate::commands::DeviceFile;

/// Gives `show` the outcome of a command.
///
/// # Safety
///
/// If the command has succeeded, `show` must read only its response, which must still be valid.
unsafe fn trace(
    outcome: &Result<()>,
    show: impl FnOnce(Result<Memory<'_>, &ib_verbs::Error>) -> String,
) {
    let read = |address: u64, out: &mut [u8]| {
        let from = std::ptr::with_exposed_provenance::<u8>(address as usize);
        // SAFETY: the caller says so, and a copy of no bytes needs no valid address.
        unsafe { from.copy_to(out.as_mut_ptr(), out.len()) };
    };
    emit(&show(outcome.as_ref().map(|()| &read as Memory<'_>)));
}

/// It has no descriptor, so the trace gives its number among the process's openings. The second
/// field is its device's index.
pub(crate) struct TracedVerbs(pub(crate) DeviceFile, pub(crate) u8);

// SAFETY: every call is the device file's.
unsafe impl Channel for TracedVerbs {
    fn version(&self) -> AbiVersion {
        self.0.version()
    }

    fn driver_version(&self) -> u32 {
        self.0.driver_version()
    }

    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        let decoder = Decoder::new(self.version());
        // SAFETY: the contract is the same, and makes the response valid.
        unsafe {
            let outcome = self.0.command(bytes);
            trace(&outcome, |outcome| verbs(decoder, (self.1, self.0.id as RawFd), bytes, outcome));
            outcome
        }
    }

    fn takes_inline(&self) -> bool {
        self.0.takes_inline()
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        self.0.map(offset, len)
    }

    unsafe fn adopt(&self, fd: RawFd) -> Result<Arc<dyn EventFile>> {
        // SAFETY: the contract is the same.
        Ok(Arc::new(TracedEvents(unsafe { self.0.adopt(fd) }?)))
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.0.gids(port)
    }

    fn pkeys(&self, port: u8) -> Result<Vec<PKey>> {
        self.0.pkeys(port)
    }

    fn quirks(&self) -> Quirks {
        self.0.quirks()
    }

    fn allocate(&self, len: usize) -> Result<Mapping> {
        self.0.allocate(len)
    }
}

struct TracedEvents(Arc<dyn EventFile>);

impl AsFd for TracedEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl EventFile for TracedEvents {
    fn read_event(&self, bytes: &mut [u8]) -> Result<bool> {
        let is_read = self.0.read_event(bytes)?;
        if is_read {
            emit(&event(self.as_fd().as_raw_fd(), bytes));
        }
        Ok(is_read)
    }
}

pub(crate) struct TracedCm(pub(crate) CmFile);

impl AsFd for TracedCm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

// SAFETY: every call is the file's.
unsafe impl ib_cm::Channel for TracedCm {
    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        // SAFETY: the contract is the same, and makes the response valid.
        unsafe {
            let outcome = self.0.command(bytes);
            // A look that finds no event is how a client waits.
            if !outcome.as_ref().is_err_and(|error| error.errno() == Some(libc::EAGAIN)) {
                trace(&outcome, |outcome| cm(self.as_fd().as_raw_fd(), bytes, outcome));
            }
            outcome
        }
    }
}
