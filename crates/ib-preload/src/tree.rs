//! Finding our files by their paths.

use std::ffi::CString;

use nix::Result;
use nix::errno::Errno;

use crate::sysfs::{FILES, Kind, ROOTS};

/// One of our files or directories.
#[derive(Clone, Copy)]
pub(crate) struct Node {
    pub(crate) path: &'static str,
    pub(crate) kind: Kind,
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

/// What is left of `path` inside `directory`, with its leading slash, if it is or lies there.
fn below<'a>(path: &'a [u8], directory: &[u8]) -> Option<&'a [u8]> {
    path.strip_prefix(directory).filter(|rest| matches!(rest, [] | [b'/', ..]))
}

fn is_ours(path: &[u8]) -> bool {
    ROOTS.iter().any(|root| below(path, root.as_bytes()).is_some())
}

/// Whether it could pass through one of the roots. It does not allocate.
pub(crate) fn names_a_root(path: &[u8]) -> bool {
    let is_root = |name| ROOTS.iter().any(|it| it.rsplit('/').next().map(str::as_bytes) == name);
    path.split(|byte| *byte == b'/').map(Some).any(is_root)
}

/// Follows `path` from `here`, which has no slash at its end: the root directory is empty.
pub(crate) fn walk(mut here: Vec<u8>, path: &[u8]) -> Result<Place> {
    let mut entered = false;
    for name in path.split(|byte| *byte == b'/') {
        if is_ours(&here) {
            entered = true;
            match Node::at(&here)?.kind {
                Kind::Directory => {}
                Kind::Link(_) => return Err(Errno::ENOENT),
                _ => return Err(Errno::ENOTDIR),
            }
        }
        match name {
            b"" | b"." => {}
            b".." => here.truncate(here.iter().rposition(|byte| *byte == b'/').unwrap_or(0)),
            _ => here.extend([b"/", name].concat()),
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
        let node = |(index, &(path, kind)): (usize, &(&'static str, Kind))| {
            let is_file = below(path.as_bytes(), wanted)?.is_empty();
            Some(Self {
                path: &path[..wanted.len()],
                kind: if is_file { kind } else { Kind::Directory },
                inode: (index << 8 | wanted.len()) as u64,
            })
        };
        FILES.iter().enumerate().find_map(node).ok_or(Errno::ENOENT)
    }

    pub(crate) fn by_path(path: &[u8]) -> Option<Self> {
        is_ours(path).then(|| Self::at(path).ok()).flatten()
    }

    /// An inode number is an index into the files, above the length of a start of that one's path.
    pub(crate) fn by_inode(inode: u64) -> Option<Self> {
        let (path, _) = FILES.get(inode as usize >> 8)?;
        Self::by_path(path.as_bytes().get(..inode as usize & 0xff)?)
    }

    pub(crate) fn name(&self) -> &'static str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The entries of a directory, without `.` and `..`.
    pub(crate) fn children(&self) -> Vec<Self> {
        let child = |&(path, _): &(&str, Kind)| {
            let rest = below(path.as_bytes(), self.path.as_bytes())?.get(1..)?;
            let name = rest.split(|byte| *byte == b'/').next()?;
            Self::at(&path.as_bytes()[..self.path.len() + 1 + name.len()]).ok()
        };
        let mut children: Vec<_> = FILES.iter().filter_map(child).collect();
        children.dedup_by_key(|child| child.inode);
        children
    }

    pub(crate) fn mode(&self) -> libc::mode_t {
        match self.kind {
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
        match self.kind {
            Kind::Device(device) => status.st_rdev = device.number(),
            Kind::Attribute(_) => status.st_size = 4096,
            Kind::Directory | Kind::Link(_) => {}
        }
        status
    }
}
