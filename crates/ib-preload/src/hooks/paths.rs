//! The calls that take a path.

use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;

use libc::{AT_EMPTY_PATH, AT_FDCWD as HERE, AT_SYMLINK_NOFOLLOW as NOFOLLOW, FILE};
use nix::Result;
use nix::errno::Errno;

use crate::interpose::{Returned, finish, hooks};
use crate::signals::{self, uninterrupted};
use crate::sysfs::Kind;
use crate::tree::{Node, Place, names_a_root, walk};
use crate::{cwd, dispatch, memory, own, table};

pub(super) type Path = *const c_char;

const EMPTY: Path = c"".as_ptr();
/// Where the device opens its fabric's file a second time.
const OWN_FILES: &[u8] = b"/proc/thread-self/fd/";

hooks! {
    [open, open64, __open, __open64](path: Path, flags: c_int, mode: c_uint) -> RawFd = |next| {
        open_at(HERE, path, flags, |path| next(path, flags, mode))
    };
    [__open_2, __open64_2](path: Path, flags: c_int) -> RawFd = |next| {
        open_at(HERE, path, flags, |path| next(path, flags))
    };
    [openat, openat64](from: RawFd, path: Path, flags: c_int, mode: c_uint) -> RawFd = |next| {
        open_at(from, path, flags, |path| next(from, path, flags, mode))
    };
    [__openat_2, __openat64_2](from: RawFd, path: Path, flags: c_int) -> RawFd = |next| {
        open_at(from, path, flags, |path| next(from, path, flags))
    };
    [creat, creat64](path: Path, mode: c_uint) -> RawFd = |next| {
        open_at(HERE, path, libc::O_WRONLY | libc::O_CREAT, |path| next(path, mode))
    };
    [fopen, fopen64](path: Path, mode: Path) -> *mut FILE = |next| {
        route(HERE, path, 0, |path| next(path, mode), |node| stream(node, CStr::from_ptr(mode)))
    };

    [stat, stat64](path: Path, to: usize) -> c_int = |next| {
        stat_at(HERE, path, 0, to, |path| next(path, to))
    };
    [lstat, lstat64](path: Path, to: usize) -> c_int = |next| {
        stat_at(HERE, path, NOFOLLOW, to, |path| next(path, to))
    };
    [fstat, fstat64](fd: RawFd, to: usize) -> c_int = |next| stat_of(fd, to, || next(fd, to));
    [fstatat, fstatat64](from: RawFd, path: Path, to: usize, flags: c_int) -> c_int = |next| {
        stat_at(from, path, flags, to, |path| next(from, path, to, flags))
    };
    // What those were before glibc 2.33.
    [__xstat, __xstat64](version: c_int, path: Path, to: usize) -> c_int = |next| {
        stat_at(HERE, path, 0, to, |path| next(version, path, to))
    };
    [__lxstat, __lxstat64](version: c_int, path: Path, to: usize) -> c_int = |next| {
        stat_at(HERE, path, NOFOLLOW, to, |path| next(version, path, to))
    };
    [__fxstat, __fxstat64](version: c_int, fd: RawFd, to: usize) -> c_int = |next| {
        stat_of(fd, to, || next(version, fd, to))
    };
    [__fxstatat, __fxstatat64](version: c_int, from: RawFd, path: Path, to: usize, flags: c_int)
        -> c_int = |next| {
        stat_at(from, path, flags, to, |path| next(version, from, path, to, flags))
    };
    [statx](from: RawFd, path: Path, flags: c_int, mask: c_uint, to: usize) -> c_int = |next| {
        let ours = |node| memory::store(to, &extended_status(node)).map(|()| 0);
        route(from, path, flags, |path| next(from, path, flags, mask, to), ours)
    };

    [access, eaccess, euidaccess](path: Path, mode: c_int) -> c_int = |next| {
        route(HERE, path, 0, |path| next(path, mode), |node| permit(node, mode))
    };
    [faccessat](from: RawFd, path: Path, mode: c_int, flags: c_int) -> c_int = |next| {
        route(from, path, flags, |path| next(from, path, mode, flags), |node| permit(node, mode))
    };

    [readlink](path: Path, to: usize, len: usize) -> isize = |next| {
        route(HERE, path, NOFOLLOW, |path| next(path, to, len), |node| target(node, to, len))
    };
    [__readlink_chk](path: Path, to: usize, len: usize, capacity: usize) -> isize = |next| {
        let ours = |node| target(node, to, len.min(capacity));
        route(HERE, path, NOFOLLOW, |path| next(path, to, len, capacity), ours)
    };
    [readlinkat](from: RawFd, path: Path, to: usize, len: usize) -> isize = |next| {
        route(from, path, NOFOLLOW, |path| next(from, path, to, len), |node| target(node, to, len))
    };
    [__readlinkat_chk](from: RawFd, path: Path, to: usize, len: usize, capacity: usize)
        -> isize = |next| {
        let ours = |node| target(node, to, len.min(capacity));
        route(from, path, NOFOLLOW, |path| next(from, path, to, len, capacity), ours)
    };
    [realpath](path: Path, to: *mut c_char) -> *mut c_char = |next| {
        route(HERE, path, 0, |path| next(path, to), |node| canonical(node, to))
    };
    [__realpath_chk](path: Path, to: *mut c_char, capacity: usize) -> *mut c_char = |next| {
        if capacity < libc::PATH_MAX as usize {
            return next(path, to, capacity);
        }
        route(HERE, path, 0, |path| next(path, to, capacity), |node| canonical(node, to))
    };
    [canonicalize_file_name](path: Path) -> *mut c_char = |next| {
        route(HERE, path, 0, |path| next(path), |node| canonical(node, std::ptr::null_mut()))
    };

    [chdir](path: Path) -> c_int = |next| {
        route(HERE, path, 0, |path| cwd::changed(next(path), None), |node| {
            let fd = open_node(node, libc::O_DIRECTORY | libc::O_CLOEXEC)?;
            let result = Errno::result(libc::fchdir(fd));
            discard(fd);
            result
        })
    };
    [fchdir](fd: RawFd) -> c_int = |next| {
        cwd::changed(next(fd), table::with(fd, |opening| opening.node).flatten())
    };
    [getcwd](to: *mut c_char, len: usize) -> *mut c_char = |next| match cwd::get() {
        None => next(to, len),
        Some(node) if to.is_null() && len == 0 => finish(canonical(node, to)),
        Some(node) if len <= node.path.len() => finish(Err(Errno::ERANGE)),
        // The program may go on to use all the bytes that it has asked for.
        Some(node) if to.is_null() => match memory::allocate(len) {
            block if block.is_null() => finish(Err(Errno::ENOMEM)),
            block => finish(canonical(node, block.cast())),
        },
        Some(node) => finish(canonical(node, to)),
    };

    // `ls -l` asks for these.
    [getxattr, lgetxattr](path: Path, name: Path, to: usize, len: usize) -> isize = |next| {
        route(HERE, path, NOFOLLOW, |path| next(path, name, to, len), |_| Err(Errno::ENODATA))
    };
    [listxattr, llistxattr](path: Path, to: usize, len: usize) -> isize = |next| {
        route(HERE, path, NOFOLLOW, |path| next(path, to, len), |_| Ok(0))
    };
}

/// Calls `ours` if the path leads to one of our files, and `real` if it leads to another place.
///
/// # Safety
///
/// As for [`locate`].
pub(super) unsafe fn route<T: Returned>(
    from: RawFd,
    path: Path,
    flags: c_int,
    real: impl FnOnce(Path) -> T,
    ours: impl FnOnce(Node) -> Result<T>,
) -> T {
    // SAFETY: the contract is the same.
    match unsafe { locate(from, path, flags) } {
        Place::Elsewhere => real(path),
        Place::Beyond(path) => real(path.as_ptr()),
        Place::Ours(node) => finish(node.and_then(ours)),
    }
}

/// Where `path` leads from the directory `from`. `flags` are those of `fstatat`.
///
/// # Safety
///
/// The path must not change meanwhile. It may be wild, and is then for the kernel to refuse.
unsafe fn locate(from: RawFd, path: Path, flags: c_int) -> Place {
    // SAFETY: the caller says so.
    let text = unsafe { memory::string(path) }.map(CStr::to_bytes);
    let Some(path) = text.or(path.is_null().then_some(&[])) else { return Place::Elsewhere };
    let absolute = path.starts_with(b"/");
    let origin = || match from {
        HERE => cwd::get().map(Some),
        _ => table::with(from, |opening| opening.node),
    };
    let start = match (!absolute).then(origin).flatten() {
        Some(node) if path.is_empty() => {
            let node = node.filter(|_| flags & AT_EMPTY_PATH != 0);
            return node.map_or(Place::Elsewhere, |node| Place::Ours(Ok(node)));
        }
        Some(node) => node.map(|node| node.path.into()),
        None if !names_a_root(path) => None,
        None if absolute => Some(Vec::new()),
        None if from == HERE => std::env::current_dir().ok().map(bytes),
        None => std::fs::read_link(format!("/proc/self/fd/{from}")).ok().map(bytes),
    };
    let Some(start) = start else { return Place::Elsewhere };
    walk(start, path, flags & NOFOLLOW == 0).unwrap_or_else(|errno| Place::Ours(Err(errno)))
}

fn bytes(path: std::path::PathBuf) -> Vec<u8> {
    let path = path.into_os_string().into_vec();
    if path == b"/" { Vec::new() } else { path }
}

pub(super) fn open_node(node: Node, flags: c_int) -> Result<RawFd> {
    uninterrupted(|| dispatch::open(node, flags))
}

/// # Safety
///
/// As for [`route`].
unsafe fn open_at(from: RawFd, path: Path, flags: c_int, real: impl Fn(Path) -> RawFd) -> RawFd {
    let lookup = if flags & libc::O_NOFOLLOW == 0 { 0 } else { NOFOLLOW };
    // SAFETY: the kernel has just opened this path, so it is a C string.
    let is_reopening = |path| unsafe { CStr::from_ptr(path) }.to_bytes().starts_with(OWN_FILES);
    let real = |path| match real(path) {
        fd @ 0.. if is_reopening(path) && signals::is_inside() => own::keep(fd.into()),
        fd => fd,
    };
    // SAFETY: the contract is the same.
    unsafe { route(from, path, lookup, real, |node| open_node(node, flags)) }
}

fn stream(node: Node, mode: &CStr) -> Result<*mut FILE> {
    let has = |letter| mode.to_bytes().contains(&letter);
    let access = if has(b'r') && !has(b'+') { libc::O_RDONLY } else { libc::O_RDWR };
    let fd = open_node(node, access | if has(b'e') { libc::O_CLOEXEC } else { 0 })?;
    // SAFETY: the descriptor is new, and the mode is a C string.
    wrap(fd, unsafe { libc::fdopen(fd, mode.as_ptr()) })
}

/// Takes what `fdopen` or `fdopendir` has made of `fd`, and closes that if it has made nothing.
pub(super) fn wrap<T>(fd: RawFd, made: *mut T) -> Result<*mut T> {
    if !made.is_null() {
        return Ok(made);
    }
    let errno = Errno::last();
    discard(fd);
    Err(errno)
}

fn discard(fd: RawFd) {
    table::release(fd);
    own::close(fd);
}

/// # Safety
///
/// As for [`route`], and the program must want a `stat` at `to`.
unsafe fn stat_at(
    from: RawFd,
    path: Path,
    flags: c_int,
    to: usize,
    real: impl Fn(Path) -> c_int,
) -> c_int {
    // SAFETY: the caller says so.
    unsafe { route(from, path, flags, real, |node| memory::store(to, &node.status()).map(|()| 0)) }
}

/// # Safety
///
/// The program must want a `stat` at `to`.
unsafe fn stat_of(fd: RawFd, to: usize, real: impl Fn() -> c_int) -> c_int {
    if !table::OURS.contains(fd) {
        return real();
    }
    // SAFETY: the path is a constant, and the caller answers for the rest.
    unsafe { stat_at(fd, EMPTY, AT_EMPTY_PATH, to, |_| real()) }
}

fn extended_status(node: Node) -> libc::statx {
    // SAFETY: it is a C struct of integers.
    let (mut it, plain): (libc::statx, _) = (unsafe { std::mem::zeroed() }, node.status());
    it.stx_mask = libc::STATX_BASIC_STATS;
    (it.stx_ino, it.stx_mode, it.stx_nlink) =
        (plain.st_ino, plain.st_mode as _, plain.st_nlink as _);
    (it.stx_size, it.stx_blksize) = (plain.st_size as _, plain.st_blksize as _);
    [(it.stx_dev_major, it.stx_dev_minor), (it.stx_rdev_major, it.stx_rdev_minor)] =
        [plain.st_dev, plain.st_rdev].map(|number| (libc::major(number), libc::minor(number)));
    it
}

fn permit(node: Node, wanted: c_int) -> Result<c_int> {
    if wanted as libc::mode_t & !node.mode() & 0o7 == 0 { Ok(0) } else { Err(Errno::EACCES) }
}

/// # Safety
///
/// The program must want up to `len` bytes at `to`.
unsafe fn target(node: Node, to: usize, len: usize) -> Result<isize> {
    let Kind::Link(target) = node.kind else { return Err(Errno::EINVAL) };
    let target = &target.as_bytes()[..len.min(target.len())];
    // SAFETY: the caller says so.
    unsafe { memory::store(to, target) }.map(|()| target.len() as isize)
}

/// # Safety
///
/// `to` must be null, or be large enough for the path.
unsafe fn canonical(node: Node, to: *mut c_char) -> Result<*mut c_char> {
    let path = CString::new(node.path).map_err(|_| Errno::EINVAL)?;
    // SAFETY: the caller says so.
    let copy = unsafe {
        if to.is_null() { libc::strdup(path.as_ptr()) } else { libc::strcpy(to, path.as_ptr()) }
    };
    if copy.is_null() { Err(Errno::ENOMEM) } else { Ok(copy) }
}
