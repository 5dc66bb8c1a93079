//! Finding our files by their paths.

use std::ffi::CString;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use nix::Result;
use nix::errno::Errno;

use crate::fabric;
use crate::signals::uninterrupted;
use crate::sysfs::{self, Kind, ROOTS};

/// One of our files or directories.
#[derive(Clone, Copy)]
pub(crate) struct Node {
    /// It has no link in it.
    pub(crate) path: &'static str,
    pub(crate) kind: &'static Kind,
    /// Its place among the files, from 1.
    pub(crate) inode: u64,
}

/// Where a path leads.
pub(crate) enum Place {
    /// Through none of our directories.
    Elsewhere,
    /// Through one of ours, and out again to this path.
    Beyond(CString),
    Ours(Result<Node>),
}

/// Every file, in the order of the paths. The list is made when it is first needed, and without a
/// lock, which a fork could leave held.
fn files() -> &'static [(String, Kind)] {
    static FILES: AtomicPtr<Vec<(String, Kind)>> = AtomicPtr::new(ptr::null_mut());
    if FILES.load(Acquire).is_null() {
        let made = uninterrupted(|| Box::new(sysfs::layout(&fabric::models()).into_files()));
        // A thread that comes second leaks its list.
        let _ = FILES.compare_exchange(ptr::null_mut(), Box::into_raw(made), AcqRel, Acquire);
    }
    // SAFETY: it holds a box by now, which is never changed or freed. The load pairs with the
    // exchange above.
    unsafe { &*FILES.load(Acquire) }
}

/// Whether `path` is or lies in what `root` stands for.
fn is_within(path: &[u8], root: &str) -> bool {
    let rest = path.strip_prefix(root.as_bytes());
    rest.is_some_and(|rest| root.ends_with(':') || matches!(rest, [] | [b'/', ..]))
}

fn is_ours(path: &[u8]) -> bool {
    ROOTS.iter().any(|root| is_within(path, root))
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/')
}

/// Whether it could pass through one of the roots. It does not allocate.
pub(crate) fn names_a_root(path: &[u8]) -> bool {
    let roots = ROOTS.map(|root| root.rsplit_once('/').map_or(root, |(_, name)| name));
    names(path).any(|name| roots.iter().any(|root| is_within(name, root)))
}

/// Follows `path` from `here`, which has no slash at its end: the root directory is empty. A link
/// at the end of the path is followed only if `follows`.
pub(crate) fn walk(mut here: Vec<u8>, path: &[u8], follows: bool) -> Result<Place> {
    let (mut ahead, mut entered) = (Vec::from_iter(names(path).rev()), is_ours(&here));
    let leave = |here: &mut Vec<u8>| {
        here.truncate(here.iter().rposition(|byte| *byte == b'/').unwrap_or(0));
    };
    while let Some(name) = ahead.pop() {
        if is_ours(&here) && !matches!(Node::at(&here)?.kind, Kind::Directory) {
            return Err(Errno::ENOTDIR);
        }
        match name {
            b"" | b"." => {}
            b".." => leave(&mut here),
            _ => here.extend([b"/", name].concat()),
        }
        if is_ours(&here) {
            entered = true;
            // No link's target passes through another link, so the walk ends.
            if let Kind::Link(target) = Node::at(&here)?.kind
                && (follows || !ahead.is_empty())
            {
                leave(&mut here);
                ahead.extend(names(target.as_bytes()).rev());
            }
        }
    }
    Ok(if is_ours(&here) {
        Place::Ours(Node::at(&here))
    } else if entered {
        here.extend(here.is_empty().then_some(b'/'));
        Place::Beyond(CString::new(here).map_err(|_| Errno::ENOENT)?)
    } else {
        Place::Elsewhere
    })
}

impl Node {
    /// `wanted` must be canonical, and lie within one of the roots.
    fn at(wanted: &[u8]) -> Result<Self> {
        let index = files().binary_search_by(|(path, _)| path.as_bytes().cmp(wanted));
        index.ok().and_then(|index| Self::by_inode(index as u64 + 1)).ok_or(Errno::ENOENT)
    }

    /// The one that an absolute path leads to.
    pub(crate) fn by_path(path: &[u8]) -> Option<Self> {
        match names_a_root(path).then(|| walk(Vec::new(), path, true))? {
            Ok(Place::Ours(node)) => node.ok(),
            _ => None,
        }
    }

    pub(crate) fn by_inode(inode: u64) -> Option<Self> {
        let index = inode.checked_sub(1)?;
        files().get(index as usize).map(|(path, kind)| Self { path, kind, inode })
    }

    pub(crate) fn name(&self) -> &'static str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The entries of a directory, without `.` and `..`.
    pub(crate) fn children(&self) -> Vec<Self> {
        let later = (self.inode + 1..).map_while(Self::by_inode);
        let near = later.take_while(|node| node.path.starts_with(self.path));
        near.filter(|node| node.path.rsplit_once('/').is_some_and(|it| it.0 == self.path)).collect()
    }

    pub(crate) fn mode(&self) -> libc::mode_t {
        match *self.kind {
            Kind::Directory => libc::S_IFDIR | 0o555,
            Kind::Device(_) => libc::S_IFCHR | 0o666,
            Kind::Link(_) => libc::S_IFLNK | 0o777,
            Kind::Attribute(_) => libc::S_IFREG | 0o444,
        }
    }

    pub(crate) fn status(&self) -> libc::stat {
        // SAFETY: it is a C struct of integers.
        let mut status: libc::stat = unsafe { std::mem::zeroed() };
        // The last of the numbers for file systems that have no device.
        status.st_dev = libc::makedev(0, 0xf_ffff);
        (status.st_ino, status.st_mode) = (self.inode, self.mode());
        (status.st_nlink, status.st_blksize) = (1, 4096);
        match *self.kind {
            Kind::Device(device) => status.st_rdev = device.number(),
            Kind::Attribute(_) => status.st_size = 4096,
            Kind::Link(ref target) => status.st_size = target.len() as _,
            Kind::Directory => {}
        }
        status
    }
}
