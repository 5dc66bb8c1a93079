//! The calls that list directories. A `DIR` of ours is a real one, known by its descriptor.

use std::ffi::{c_int, c_long, c_void};
use std::os::fd::RawFd;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use ib_sys::abi::Glob;
use libc::{AT_FDCWD as HERE, DIR, dirent};
use nix::Result;
use nix::errno::Errno;

use super::paths::{Path, open_node, route, wrap};
use crate::files::directory::Directory;
use crate::interpose::hooks;
use crate::tree::{self, Node};
use crate::{memory, table};

type Filter = Option<unsafe extern "C" fn(*const dirent) -> c_int>;
type Order = Option<unsafe extern "C" fn(*const c_void, *const c_void) -> c_int>;
type List = *mut *mut *mut dirent;

hooks! {
    [opendir](path: Path) -> *mut DIR = |next| route(HERE, path, 0, |path| next(path), open_stream);
    [closedir](stream: *mut DIR) -> c_int = |next| {
        if !stream.is_null() {
            table::release(libc::dirfd(stream));
        }
        next(stream)
    };
    [readdir, readdir64](stream: *mut DIR) -> *mut dirent = |next| {
        let entry = |it: &Directory| it.next().map_or(ptr::null(), ptr::from_ref).cast_mut();
        listing(stream, entry).unwrap_or_else(|| next(stream))
    };
    [readdir_r, readdir64_r](stream: *mut DIR, to: *mut dirent, found: *mut *mut dirent)
        -> c_int = |next| {
        let copy = |it: &Directory| {
            // The buffer may end with the longest name, before the struct's padding.
            let len = std::mem::offset_of!(dirent, d_name) + 256;
            found.write(it.next().map_or(ptr::null_mut(), |entry| {
                libc::memcpy(to.cast(), ptr::from_ref(entry).cast(), len).cast()
            }));
            0
        };
        listing(stream, copy).unwrap_or_else(|| next(stream, to, found))
    };
    [rewinddir](stream: *mut DIR) -> () = |next| {
        listing(stream, |it| it.position.store(0, Relaxed)).unwrap_or_else(|| next(stream));
    };
    [seekdir](stream: *mut DIR, to: c_long) -> () = |next| {
        let seek = |it: &Directory| it.position.store(to as usize, Relaxed);
        listing(stream, seek).unwrap_or_else(|| next(stream, to));
    };
    [telldir](stream: *mut DIR) -> c_long = |next| {
        listing(stream, |it| it.position.load(Relaxed) as c_long).unwrap_or_else(|| next(stream))
    };

    // The C library's own calls pass by the hooks, so what it builds on them needs hooks too.
    [scandir, scandir64](path: Path, list: List, filter: Filter, order: Order) -> c_int = |next| {
        let ours = |node| scan(node, list, filter, order);
        route(HERE, path, 0, |path| next(path, list, filter, order), ours)
    };
    [scandirat, scandirat64](from: RawFd, path: Path, list: List, filter: Filter, order: Order)
        -> c_int = |next| {
        let ours = |node| scan(node, list, filter, order);
        route(from, path, 0, |path| next(from, path, list, filter, order), ours)
    };
    [glob, glob64](pattern: Path, flags: c_int, on_error: usize, glob: *mut Glob)
        -> c_int = |next| {
        let is_ours = memory::string(pattern).is_some_and(|it| tree::names_a_root(it.to_bytes()));
        if !is_ours || glob.is_null() || flags & libc::GLOB_ALTDIRFUNC != 0 {
            return next(pattern, flags, on_error, glob);
        }
        (*glob).gl_closedir = libc::closedir as _;
        (*glob).gl_readdir = libc::readdir as _;
        (*glob).gl_opendir = libc::opendir as _;
        (*glob).gl_lstat = libc::lstat as _;
        (*glob).gl_stat = libc::stat as _;
        next(pattern, flags | libc::GLOB_ALTDIRFUNC, on_error, glob)
    };
}

fn open_stream(node: Node) -> Result<*mut DIR> {
    let fd = open_node(node, libc::O_DIRECTORY | libc::O_CLOEXEC)?;
    // SAFETY: the descriptor is new.
    wrap(fd, unsafe { libc::fdopendir(fd) })
}

/// Runs `work` on the directory that `stream` lists, if that is one of ours.
///
/// # Safety
///
/// The stream must be open.
unsafe fn listing<T>(stream: *mut DIR, work: impl FnOnce(&Directory) -> T) -> Option<T> {
    // SAFETY: the caller says so.
    table::with(unsafe { libc::dirfd(stream) }, |opening| opening.directory().map(work)).flatten()
}

/// # Safety
///
/// As for `scandir`.
unsafe fn scan(node: Node, list: List, filter: Filter, order: Order) -> Result<c_int> {
    let stream = open_stream(node)?;
    // SAFETY: the stream is open until its last use, each copy is made in a block of its own size,
    // and the caller answers for its functions and for `list`.
    unsafe {
        let all = std::iter::from_fn(|| libc::readdir(stream).as_ref());
        let wanted = all.filter(|entry| filter.is_none_or(|filter| filter(*entry) != 0));
        let copies: Result<Vec<_>> = wanted.map(|entry| allocated(&[*entry])).collect();
        libc::closedir(stream);
        let mut copies = copies?;
        if order.is_some() {
            libc::qsort(copies.as_mut_ptr().cast(), copies.len(), size_of::<*mut dirent>(), order);
        }
        list.write(allocated(&copies)?);
        Ok(copies.len() as c_int)
    }
}

/// A copy that the program will `free`.
fn allocated<T: Copy>(items: &[T]) -> Result<*mut T> {
    // SAFETY: `malloc` aligns for any C type, and the block has the size of the items.
    unsafe {
        let copy = memory::allocate(size_of_val(items).max(1)).cast::<T>();
        if copy.is_null() {
            return Err(Errno::ENOMEM);
        }
        copy.copy_from_nonoverlapping(items.as_ptr(), items.len());
        Ok(copy)
    }
}
