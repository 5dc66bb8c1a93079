//! The memory that commands point into.

use std::{io, ptr};

use ib_sa::PathRecord;
use ib_sa::abi::UserPathRec;
use zerocopy::IntoBytes;

/// The program whose commands a [`Service`](crate::Service) executes. Addresses are never null.
pub trait Caller {
    /// Fills `buffer` from its memory.
    ///
    /// # Errors
    ///
    /// `EFAULT` if it has no such memory, where that can be told. The command fails with it.
    fn read(&self, address: usize, buffer: &mut [u8]) -> io::Result<()>;

    /// Writes to its memory.
    ///
    /// # Errors
    ///
    /// As [`read`](Self::read).
    fn write(&self, address: usize, bytes: &[u8]) -> io::Result<()>;

    /// Writes an array of paths, by default as the device's [`UserPathRec`].
    ///
    /// # Errors
    ///
    /// As [`read`](Self::read).
    fn write_paths(&self, address: usize, paths: &[PathRecord]) -> io::Result<()> {
        let records: Vec<_> = paths.iter().copied().map(UserPathRec::from).collect();
        self.write(address, records.as_bytes())
    }

    /// The address of its `struct ibv_device` with this name, for a route's `out_dev`. By default
    /// that is null.
    fn device(&self, name: &str) -> usize {
        let _ = name;
        0
    }
}

/// A [`Caller`] whose pointers are this process's own.
#[derive(Debug)]
pub struct ThisProcess(());

#[allow(unsafe_code)]
impl ThisProcess {
    /// # Safety
    ///
    /// Every address that it is given must be valid for that access. For a
    /// [`Service`](crate::Service), those are the pointers in each command, and a pending request's
    /// output until its event is taken or its status is seen to have ended.
    pub unsafe fn new() -> Self {
        Self(())
    }
}

#[allow(unsafe_code)]
impl Caller for ThisProcess {
    fn read(&self, address: usize, buffer: &mut [u8]) -> io::Result<()> {
        let from = ptr::with_exposed_provenance(address);
        // SAFETY: whoever made `self` vouched for the address, and `buffer` has this length.
        unsafe { ptr::copy(from, buffer.as_mut_ptr(), buffer.len()) };
        Ok(())
    }

    fn write(&self, address: usize, bytes: &[u8]) -> io::Result<()> {
        let to = ptr::with_exposed_provenance_mut(address);
        // SAFETY: whoever made `self` vouched for the address, and `bytes` has this length.
        unsafe { ptr::copy(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }
}
