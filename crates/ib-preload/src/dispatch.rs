//! Opening our files, and passing reads and writes to them.
//!
//! The real descriptor of a device or an event file is an epoll instance that watches the device's
//! own. So it polls as the kernel's file would, has an `O_NONBLOCK` that is the program's to set,
//! and refuses reads and writes, which is the hooks' cue.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use ib_sys::{Process, valgrind};
use ib_verbs::Result;
use nix::errno::Errno;

use crate::checkers::order;
use crate::files::directory::Directory;
use crate::files::events::Events;
use crate::files::opening::{File, Opening};
use crate::files::{at, cm, directory, verbs};
use crate::outcome::{Outcome, errno, error};
use crate::sysfs::{Device, Kind};
use crate::tree::Node;
use crate::{fabric, memory, own, table, trace};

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
        Kind::Attribute(it) => match it.text().map_err(errno)? {
            Some(text) => (sealed(&text, flags)?, File::Plain),
            // Reading this gives `EINVAL`, as sysfs does for an empty entry of a GID table.
            None => (watcher(None, flags)?, File::Plain),
        },
        Kind::Device(device) => {
            let file = open_device(*device).map_err(errno)?;
            (watcher(file.readiness(), flags)?, file)
        }
    };
    install(fd, Some(node), flags, file)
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

fn open_device(device: Device) -> Result<File> {
    Ok(match device {
        Device::Verbs(index) => File::Verbs(verbs::Verbs::open(index)?),
        Device::Cm => File::Cm(fabric::adapter(0)?.cm_channel()?),
        Device::At => File::At(at::open(&fabric::adapter(0)?)?),
    })
}

fn install(fd: RawFd, node: Option<Node>, flags: c_int, file: File) -> nix::Result<RawFd> {
    let (process, file) = (Process::current(), ManuallyDrop::new(file));
    table::install(fd, Opening { node, flags, process, file })
}

/// Gives the program a descriptor for an event file.
fn install_events(events: Events) -> nix::Result<RawFd> {
    let (file, flags) = (File::Events(events), libc::O_RDONLY | libc::O_CLOEXEC);
    install(watcher(file.readiness(), flags)?, None, flags, file)
}

/// The device's descriptor for the file that the program knows as `fd`, if that is of this kind.
fn own_descriptor(fd: RawFd, is_of_kind: fn(&File) -> bool) -> Option<RawFd> {
    table::with(fd, |it| {
        it.readiness().filter(|_| it.process.is_current() && is_of_kind(&it.file))
    })?
}

/// Carries out the command at `address`.
///
/// # Safety
///
/// The program must have asked for this write on `fd`, and answers for what the command does to
/// its memory.
pub(crate) unsafe fn write(opening: &Opening, fd: RawFd, address: usize, len: usize) -> Outcome {
    /// More than any header can count, so a command that is cut to this is still refused.
    const LONGEST: usize = 2 << 20;
    if opening.flags & libc::O_ACCMODE == libc::O_RDONLY {
        return Err(error(Errno::EBADF));
    }
    opening.process.check()?;
    // As in the kernel, the command is copied, so its response may lie on top of it.
    // SAFETY: the program is not changing what it writes.
    let given = unsafe { memory::bytes(address, len.min(LONGEST)) }.map_err(error)?;
    let (mut small, mut large) = ([0; 320], Vec::new());
    let command = small.get_mut(..given.len()).unwrap_or_else(|| {
        large.resize(given.len(), 0);
        &mut large
    });
    command.copy_from_slice(given);
    // What is unset would reach the rings, and stay so to memcheck after a peer has overwritten it.
    valgrind::mark_defined(command.as_ptr(), command.len());
    let traced = trace::is_on().then(|| command.to_vec());
    let channel = |fd| own_descriptor(fd, |it| matches!(it, File::Events(it) if it.is_channel));
    let cm_channel = |fd| own_descriptor(fd, |it| matches!(it, File::Cm(_)));
    let index = if let File::Verbs(verbs) = &*opening.file { verbs.index } else { 0 };
    let show_verbs =
        |fd, bytes: &_, outcome: Result<_, &_>| trace::verbs(index, fd, bytes, outcome);
    // SAFETY: the contracts are the same.
    let (outcome, show): (_, trace::Show<'_>) = unsafe {
        match &*opening.file {
            File::Verbs(verbs) => {
                order::VERBS.release();
                let done = verbs.write(command, channel, install_events);
                (done.map(|()| Some(command.len())), &show_verbs)
            }
            File::Cm(cm) => (cm::write(&**cm, command, cm_channel), &trace::cm),
            File::At(service) => (at::write(service, command), &trace::at),
            _ => return Err(error(Errno::EINVAL)),
        }
    };
    traced.inspect(|command| trace::command(fd, command, &outcome, show));
    outcome
}

/// Takes an event.
///
/// # Safety
///
/// The program must have asked for this read on `fd`.
pub(crate) unsafe fn read(opening: &Opening, fd: RawFd, address: usize, len: usize) -> Outcome {
    let File::Events(events) = &*opening.file else { return Err(error(Errno::EINVAL)) };
    opening.process.check()?;
    // SAFETY: the contract is the same.
    let outcome = unsafe { events.read(fd, address, len) };
    if let Ok(Some(_)) = outcome {
        order::VERBS.acquire();
    }
    outcome
}
