//! What a descriptor of ours stands for.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use ib_sys::Process;
use ib_verbs::Result;
use ib_verbs::abi::ioctl::VERBS_IOCTL;
use nix::errno::Errno;

use super::directory::Directory;
use super::events::Events;
use super::verbs::{Verbs, refusal_of_method};
use crate::outcome::error;
use crate::tree::Node;

/// What the kernel calls an open file description. Duplicates of a descriptor share one.
pub(crate) struct Opening {
    /// An event file has no name.
    pub(crate) node: Option<Node>,
    pub(crate) flags: c_int,
    pub(crate) process: Process,
    pub(crate) file: ManuallyDrop<File>,
}

pub(crate) enum File {
    Verbs(Verbs),
    Events(Events),
    Cm(Box<dyn ib_cm::Channel>),
    At(ib_at::Service),
    Directory(Directory),
    /// The real file does all but describe itself.
    Plain,
}

impl File {
    pub(crate) fn readiness(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Events(events) => Some(events.queue.as_fd()),
            Self::Cm(cm) => Some(cm.as_fd()),
            Self::At(service) => Some(service.as_fd()),
            _ => None,
        }
    }
}

impl Opening {
    /// Whether its real file is an epoll instance.
    pub(crate) fn is_device(&self) -> bool {
        !matches!(*self.file, File::Directory(_) | File::Plain)
    }

    /// The device's own descriptor that is readable while it has an event.
    pub(crate) fn readiness(&self) -> Option<RawFd> {
        self.file.readiness().map(|fd| fd.as_raw_fd())
    }

    pub(crate) fn directory(&self) -> Option<&Directory> {
        if let File::Directory(directory) = &*self.file { Some(directory) } else { None }
    }

    /// How an ioctl fails, unless the real file is to answer.
    pub(crate) fn refusal_of_ioctl(&self, request: u32, argument: usize) -> Option<Errno> {
        match &*self.file {
            File::Verbs(_) if request == VERBS_IOCTL => Some(refusal_of_method(argument)),
            _ => self.is_device().then_some(Errno::ENOTTY),
        }
    }

    /// The real file and offset of the ring that `mmap` asks for at `offset`.
    pub(crate) fn ring(&self, offset: u64, len: usize) -> Result<(RawFd, libc::off_t)> {
        let File::Verbs(verbs) = &*self.file else { return Err(error(Errno::ENODEV)) };
        verbs.ring(offset, len)
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        // A forked child may have closed the device's descriptors, and reused their numbers.
        if self.process.is_current() || !self.is_device() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
