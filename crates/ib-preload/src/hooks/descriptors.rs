//! The calls that take a descriptor.

use std::ffi::{c_int, c_long, c_uint, c_ulong, c_void};
use std::mem::ManuallyDrop;
use std::ops::ControlFlow::{Break, Continue};
use std::os::fd::RawFd;
use std::sync::{Arc, Weak};

use ib_sys::valgrind;
use libc::{FILE, iovec, off_t};
use nix::Result;
use nix::errno::Errno;

use crate::files::opening::Opening;
use crate::interpose::{finish, hooks};
use crate::outcome::{Outcome, errno};
use crate::own::{self, OWN};
use crate::signals::{self, uninterrupted};
use crate::table::{self, OURS};
use crate::{dispatch, memory};

/// [`dispatch::read`] or [`dispatch::write`].
type Transfer = unsafe fn(&Opening, RawFd, usize, usize) -> Outcome;

hooks! {
    [read, __read](fd: RawFd, buffer: usize, len: usize) -> isize = |next| {
        or_ours(fd, || next(fd, buffer, len), || transfer(fd, dispatch::read, buffer, len))
    };
    [__read_chk](fd: RawFd, buffer: usize, len: usize, capacity: usize) -> isize = |next| {
        or_ours(fd, || next(fd, buffer, len, capacity), || transfer(fd, dispatch::read, buffer, len))
    };
    [readv](fd: RawFd, parts: usize, count: c_int) -> isize = |next| {
        or_ours(fd, || next(fd, parts, count), || transfer_each(fd, dispatch::read, parts, count))
    };
    [write, __write](fd: RawFd, buffer: usize, len: usize) -> isize = |next| {
        or_ours(fd, || next(fd, buffer, len), || transfer(fd, dispatch::write, buffer, len))
    };
    [writev](fd: RawFd, parts: usize, count: c_int) -> isize = |next| {
        or_ours(fd, || next(fd, parts, count), || transfer_each(fd, dispatch::write, parts, count))
    };

    [mmap, mmap64](at: usize, len: usize, rights: c_int, flags: c_int, fd: RawFd, offset: off_t)
        -> *mut c_void = |next| {
        let file = mapped(len, flags, fd, offset);
        finish(file.map(|(fd, offset)| next(at, len, rights, flags, fd, offset)))
    };
    // UCX and Open MPI patch `mmap` to watch it, and then make the system call themselves.
    [syscall](number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize)
        -> c_long = |next| {
        if number != libc::SYS_mmap {
            return next(number, a, b, c, d, e, f);
        }
        let file = mapped(b, d as c_int, e as RawFd, f as off_t);
        finish(file.map(|(fd, offset)| next(number, a, b, c, d, fd as usize, offset as usize)))
    };

    [ioctl](fd: RawFd, request: c_ulong, argument: usize) -> c_int = |next| {
        let for_any_file = [libc::FIONBIO, libc::FIOCLEX, libc::FIONCLEX, libc::FIOASYNC];
        match table::with(fd, |it| it.refusal_of_ioctl(request as u32, argument)).flatten() {
            Some(errno) if !for_any_file.contains(&request) => finish(Err(errno)),
            _ => next(fd, request, argument),
        }
    };
    // If the kernel listed its own devices, libibverbs would not look in sysfs.
    [socket](family: c_int, kind: c_int, protocol: c_int) -> c_int = |next| {
        match (family, protocol) {
            (libc::AF_NETLINK, libc::NETLINK_RDMA) => finish(Err(Errno::EPROTONOSUPPORT)),
            _ => next(family, kind, protocol),
        }
    };

    [dup](old: RawFd) -> RawFd = |next| duplicated(old, next(old));
    [dup2, __dup2](old: RawFd, new: RawFd) -> RawFd = |next| {
        if OWN.contains(new) { finish(Err(Errno::EBUSY)) } else { duplicated(old, next(old, new)) }
    };
    [dup3](old: RawFd, new: RawFd, flags: c_int) -> RawFd = |next| {
        match OWN.contains(new) {
            true => finish(Err(Errno::EBUSY)),
            false => duplicated(old, next(old, new, flags)),
        }
    };
    [fcntl, fcntl64, __fcntl](fd: RawFd, command: c_int, argument: usize) -> c_int = |next| {
        match (command, next(fd, command, argument)) {
            (libc::F_DUPFD | libc::F_DUPFD_CLOEXEC, new) => duplicated(fd, new),
            (_, result) => result,
        }
    };

    [close, __close](fd: RawFd) -> c_int = |next| {
        // GNU ld does not wrap a call that was compiled into the same unit as this hook.
        if OWN.contains(fd) {
            return if signals::is_inside() { own::release(fd) } else { finish(Err(Errno::EBADF)) };
        }
        table::release(fd);
        next(fd)
    };
    [fclose](stream: *mut FILE) -> c_int = |next| {
        // A stream without a descriptor sets errno.
        let errno = Errno::last_raw();
        table::release(libc::fileno(stream));
        Errno::set_raw(errno);
        next(stream)
    };
    [close_range](first: c_uint, last: c_uint, flags: c_int) -> c_int = |next| {
        if flags != 0 || first > last {
            return next(first, last, flags);
        }
        let mut result = 0;
        let rest = close_between(first, last, |first, last| result |= next(first, last, 0));
        result | if rest <= last { next(rest, last, 0) } else { 0 }
    };
    [closefrom](first: c_int) -> () = |next| {
        let each = |first, last| (first..=last).for_each(|fd| _ = own::close(fd as RawFd));
        next(close_between(first.max(0) as c_uint, c_uint::MAX, each) as c_int);
    };
}

/// Makes the real call, and `ours` if the real file behind one of ours has refused it.
fn or_ours(fd: RawFd, real: impl Fn() -> isize, ours: impl Fn() -> Result<usize>) -> isize {
    if !OURS.contains(fd) {
        return real();
    }
    // Memcheck would report each byte of a command that is not set, as most padding is not.
    let (errno, result) = (Errno::last_raw(), valgrind::quietly(real));
    if result != -1 || Errno::last() != Errno::EINVAL {
        return result;
    }
    finish(ours().map(|len| len as isize).inspect(|_| Errno::set_raw(errno)))
}

/// Reads or writes, and waits for an event if need be.
///
/// # Safety
///
/// That of `how`.
unsafe fn transfer(fd: RawFd, how: Transfer, address: usize, len: usize) -> Result<usize> {
    // A call that waits stays with its file, whatever another thread does to the descriptor. If the
    // thread is cancelled, only a weak count is lost.
    let mut awaited: ManuallyDrop<Option<Weak<Opening>>> = ManuallyDrop::new(None);
    let outcome = loop {
        let attempt = || {
            let opening = match &*awaited {
                None => table::device(fd)?,
                Some(opening) => match opening.upgrade() {
                    Some(opening) => opening,
                    None => return Ok(Continue(None)),
                },
            };
            // SAFETY: the contract is the same.
            match unsafe { how(&opening, fd, address, len) }.map_err(errno)? {
                Some(len) => return Ok(Break(len)),
                None if awaited.is_none() && !signals::is_blocking(fd) => {
                    return Err(Errno::EAGAIN);
                }
                None => *awaited = Some(Arc::downgrade(&opening)),
            }
            Ok(Continue(opening.readiness()))
        };
        let waited = match uninterrupted(attempt) {
            Ok(Break(len)) => break Ok(len),
            Ok(Continue(readiness)) => signals::wait_for(readiness),
            Err(errno) => Err(errno),
        };
        if let Err(errno) = waited {
            break Err(errno);
        }
    };
    drop(awaited.take());
    outcome
}

/// As the kernel does for such files, it takes each part as a call of its own.
///
/// # Safety
///
/// That of `how`, for each part.
unsafe fn transfer_each(fd: RawFd, how: Transfer, parts: usize, count: c_int) -> Result<usize> {
    if !(0..=libc::UIO_MAXIOV).contains(&count) {
        return Err(Errno::EINVAL);
    }
    let mut total = 0;
    // SAFETY: the program is not changing the list, whose entries are plain numbers.
    unsafe {
        let parts = memory::bytes(parts, count as usize * size_of::<iovec>())?;
        for part in parts.chunks_exact(size_of::<iovec>()) {
            let iovec { iov_base, iov_len } = part.as_ptr().cast::<iovec>().read_unaligned();
            let moved = match iov_len {
                0 => 0,
                _ => match transfer(fd, how, iov_base.expose_provenance(), iov_len) {
                    Err(errno) if total == 0 => return Err(errno),
                    moved => moved.unwrap_or(0),
                },
            };
            total += moved;
            if moved != iov_len {
                break;
            }
        }
    }
    Ok(total)
}

/// The real file and offset for a mapping.
fn mapped(len: usize, flags: c_int, fd: RawFd, offset: off_t) -> Result<(RawFd, off_t)> {
    let ring = |opening: &Opening| {
        opening.is_device().then(|| opening.ring(offset as u64, len).map_err(errno))
    };
    let has_file = flags & libc::MAP_ANONYMOUS == 0;
    has_file.then(|| table::with(fd, ring)?).flatten().unwrap_or(Ok((fd, offset)))
}

fn duplicated(old: RawFd, new: RawFd) -> RawFd {
    if new >= 0 {
        table::duplicate(old, new);
    }
    new
}

/// Releases our files in the range, and has `close` close each stretch of it that ends at one of
/// the device's own descriptors. Returns where the rest starts.
fn close_between(first: c_uint, last: c_uint, mut close: impl FnMut(c_uint, c_uint)) -> c_uint {
    OURS.within(first..=last).for_each(table::release);
    OWN.within(first..=last).map(|own| own as c_uint).fold(first, |start, own| {
        if start < own {
            close(start, own - 1);
        }
        own + 1
    })
}
