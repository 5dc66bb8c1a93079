//! Our files once they are open.
//!
//! The real descriptor of a device or an event file is an epoll instance that watches the device's
//! own. So it polls as the kernel's file would, has an `O_NONBLOCK` that is the program's to set,
//! and refuses reads and writes, which is the hooks' cue.

mod at;
mod cm;
mod directory;
mod events;
mod verbs;

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

pub(crate) use directory::{Directory, STAND_INS};
use ib_sys::Process;
use ib_verbs::{Error, Result};
use nix::errno::Errno;

use crate::sysfs::{Device, Kind};
use crate::tree::Node;
use crate::{fabric, memory, own, table};

/// What a read or a write returns, or `None` while there is no event for it.
pub(crate) type Outcome = Result<Option<usize>>;

/// What the kernel calls an open file description. Duplicates of a descriptor share one.
pub(crate) struct Opening {
    /// An event file has no name.
    pub(crate) node: Option<Node>,
    flags: c_int,
    process: Process,
    file: ManuallyDrop<File>,
}

enum File {
    Verbs(verbs::Verbs),
    Events(events::Events),
    Cm(cm::Cm),
    At(ib_at::Service),
    Directory(Directory),
    /// The real file does all but describe itself.
    Plain,
}

pub(crate) fn errno(error: Error) -> Errno {
    error.errno().map_or(Errno::EIO, Errno::from_raw)
}

fn error(errno: Errno) -> Error {
    Error::from_errno(errno as i32)
}

/// Opens `node`, as `open` would with these flags.
pub(crate) fn open(node: Node, flags: c_int) -> nix::Result<RawFd> {
    let has = |flag| flags & flag == flag;
    let writes = flags & libc::O_ACCMODE != libc::O_RDONLY;
    let (fd, file) = match node.kind {
        _ if has(libc::O_CREAT | libc::O_EXCL) => return Err(Errno::EEXIST),
        Kind::Directory if writes => return Err(Errno::EISDIR),
        Kind::Directory => (directory::stand_in(flags)?, File::Directory(Directory::new(node))),
        _ if has(libc::O_DIRECTORY) => return Err(Errno::ENOTDIR),
        _ if has(libc::O_PATH) => (directory::stand_in(flags)?, File::Plain),
        Kind::Link(_) => return Err(Errno::ELOOP),
        Kind::Attribute(_) if writes => return Err(Errno::EACCES),
        Kind::Attribute(it) => (sealed(&it.text().map_err(errno)?, flags)?, File::Plain),
        Kind::Device(device) => {
            let file = File::device(device).map_err(errno)?;
            (watcher(file.readiness(), flags)?, file)
        }
    };
    Opening::install(fd, Some(node), flags, file)
}

/// A real file that holds `text` and cannot be changed.
fn sealed(text: &str, flags: c_int) -> nix::Result<RawFd> {
    let on_exec = if flags & libc::O_CLOEXEC == 0 { 0 } else { libc::MFD_CLOEXEC };
    let flags = on_exec | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string, and the text has the length given.
    unsafe {
        let fd = Errno::result(libc::syscall(libc::SYS_memfd_create, c"sysfs".as_ptr(), flags))?;
        let fd = fd as RawFd;
        Errno::result(libc::pwrite(fd, text.as_ptr().cast(), text.len(), 0))
            .inspect_err(|_| _ = own::close(fd))?;
        let seals = libc::F_SEAL_WRITE | libc::F_SEAL_GROW | libc::F_SEAL_SHRINK;
        libc::fcntl(fd, libc::F_ADD_SEALS, seals);
        Ok(fd)
    }
}

/// A real file that is readable while `watched` is.
fn watcher(watched: Option<BorrowedFd<'_>>, flags: c_int) -> nix::Result<RawFd> {
    let mut readable = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
    // SAFETY: the only address is that of the event.
    unsafe {
        let fd = Errno::result(libc::syscall(libc::SYS_epoll_create1, flags & libc::O_CLOEXEC))?;
        let fd = fd as RawFd;
        libc::fcntl(fd, libc::F_SETFL, flags & libc::O_NONBLOCK);
        let add = |it: BorrowedFd<'_>| {
            libc::epoll_ctl(fd, libc::EPOLL_CTL_ADD, it.as_raw_fd(), &mut readable)
        };
        Errno::result(watched.map_or(0, add)).inspect_err(|_| _ = own::close(fd))?;
        Ok(fd)
    }
}

impl File {
    fn device(device: Device) -> Result<Self> {
        let fabric = fabric::join()?;
        Ok(match device {
            Device::Verbs => Self::Verbs(verbs::Verbs::open(fabric)?),
            Device::Cm => Self::Cm(cm::Cm::open(&fabric)?),
            Device::At => Self::At(at::open(&fabric)?),
        })
    }

    fn readiness(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Events(events) => Some(events.as_fd()),
            Self::Cm(cm) => Some(cm.as_fd()),
            Self::At(service) => Some(service.as_fd()),
            _ => None,
        }
    }
}

impl Opening {
    fn install(fd: RawFd, node: Option<Node>, flags: c_int, file: File) -> nix::Result<RawFd> {
        let (process, file) = (Process::current(), ManuallyDrop::new(file));
        table::install(fd, Self { node, flags, process, file })
    }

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

    /// Carries out the command at `address`.
    ///
    /// # Safety
    ///
    /// The program must have asked for this write on `fd`, and answers for what the command does
    /// to its memory.
    pub(crate) unsafe fn write(&self, fd: RawFd, address: usize, len: usize) -> Outcome {
        /// More than any header can count, so a command that is cut to this is still refused.
        const LONGEST: usize = 2 << 20;
        if self.flags & libc::O_ACCMODE == libc::O_RDONLY {
            return Err(error(Errno::EBADF));
        }
        self.process.check()?;
        // As in the kernel, the command is copied, so its response may lie on top of it.
        // SAFETY: the program is not changing what it writes.
        let given = unsafe { memory::bytes(address, len.min(LONGEST)) }.map_err(error)?;
        let (mut small, mut large) = ([0; 320], Vec::new());
        let command = small.get_mut(..given.len()).unwrap_or_else(|| {
            large.resize(given.len(), 0);
            &mut large
        });
        command.copy_from_slice(given);
        // SAFETY: the contracts are the same.
        unsafe {
            match &*self.file {
                File::Verbs(verbs) => verbs.write(fd, command),
                File::Cm(cm) => cm.write(fd, command).map(|done| done.map(|()| len)),
                File::At(service) => at::write(service, fd, command),
                _ => Err(error(Errno::EINVAL)),
            }
        }
    }

    /// Takes an event.
    ///
    /// # Safety
    ///
    /// The program must have asked for this read on `fd`.
    pub(crate) unsafe fn read(&self, fd: RawFd, address: usize, len: usize) -> Outcome {
        let File::Events(events) = &*self.file else { return Err(error(Errno::EINVAL)) };
        self.process.check()?;
        // SAFETY: the contract is the same.
        unsafe { events.read(fd, address, len) }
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
