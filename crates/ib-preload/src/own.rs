//! The descriptors that the device keeps for itself, which a kernel would not need.
//!
//! The linker sends this object's own calls to the `__wrap_` functions here, and the hook on `open`
//! passes on what the object opens. Each new descriptor is moved out of the range that programs
//! use, and listed, so that a program which closes every descriptor leaves these alone.

use std::ffi::{c_char, c_int, c_long, c_uint};
use std::os::fd::RawFd;

use libc::{SYS_accept4, SYS_epoll_create1, SYS_eventfd2, SYS_memfd_create, SYS_socket, syscall};
use nix::sys::resource::{Resource, getrlimit};

use crate::fd_set::FdSet;

pub(crate) static OWN: FdSet = FdSet::new();

/// Past those that a shell script can name, and that bash takes for itself.
const FLOOR: u64 = 256;

/// Closes a descriptor, whoever's it is, and is no cancellation point.
pub(crate) fn close(fd: RawFd) -> c_int {
    // SAFETY: the call takes no address.
    unsafe { syscall(libc::SYS_close, fd) as c_int }
}

/// Takes the result of a system call that makes a descriptor.
pub(crate) fn keep(made: c_long) -> RawFd {
    let mut fd = made as RawFd;
    if fd < 0 {
        return fd;
    }
    let floor = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(limit, _)| FLOOR.min(limit / 2));
    if (fd as u64) < floor {
        // SAFETY: this command takes no address.
        let moved = unsafe { syscall(libc::SYS_fcntl, fd, libc::F_DUPFD_CLOEXEC, floor) } as RawFd;
        if moved >= 0 {
            close(std::mem::replace(&mut fd, moved));
        }
    }
    OWN.insert(fd);
    fd
}

macro_rules! makers {
    ($($name:ident($($argument:ident: $type:ty),*) = $number:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> RawFd {
            // SAFETY: the system call has the contract of the function that it stands in for.
            keep(unsafe { syscall($number, $($argument),*) })
        }
    )*};
}

makers! {
    __wrap_accept4(fd: RawFd, address: usize, len: usize, flags: c_int) = SYS_accept4;
    __wrap_epoll_create1(flags: c_int) = SYS_epoll_create1;
    __wrap_eventfd(count: c_uint, flags: c_int) = SYS_eventfd2;
    __wrap_memfd_create(name: *const c_char, flags: c_uint) = SYS_memfd_create;
    __wrap_socket(family: c_int, kind: c_int, protocol: c_int) = SYS_socket;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_recvmsg(fd: RawFd, message: *mut libc::msghdr, flags: c_int) -> isize {
    // SAFETY: the caller gives a valid message, in which the kernel leaves well-formed controls.
    unsafe {
        let len = syscall(libc::SYS_recvmsg, fd, message, flags);
        let mut control = libc::CMSG_FIRSTHDR(message);
        while let Some(header) = control.as_ref().filter(|_| len >= 0) {
            if (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
                let count = (header.cmsg_len - libc::CMSG_LEN(0) as usize) / size_of::<RawFd>();
                let fds = std::slice::from_raw_parts_mut(libc::CMSG_DATA(control).cast(), count);
                fds.iter_mut().for_each(|fd: &mut RawFd| *fd = keep((*fd).into()));
            }
            control = libc::CMSG_NXTHDR(message, control);
        }
        len as isize
    }
}

#[unsafe(export_name = "__wrap_close")]
pub(crate) extern "C" fn release(fd: RawFd) -> c_int {
    OWN.remove(fd);
    close(fd)
}
