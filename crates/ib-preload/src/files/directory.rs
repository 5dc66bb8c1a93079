//! Our directories, as `readdir` lists them.

use std::ffi::c_int;
use std::os::fd::{IntoRawFd, RawFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nix::Result;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use crate::tree::Node;

pub(crate) struct Directory {
    entries: Vec<libc::dirent>,
    pub(crate) position: AtomicUsize,
}

/// The real directories that stand in for ours, the second if the first is missing. Nothing can be
/// made or removed in them, should a call that has no hook reach one.
pub(crate) const STAND_INS: [&str; 2] = ["/sys", "/proc"];

pub(crate) fn stand_in(flags: c_int) -> Result<RawFd> {
    let flags = flags & (libc::O_CLOEXEC | libc::O_PATH) | libc::O_DIRECTORY;
    let open = |path| open(path, OFlag::from_bits_retain(flags), Mode::empty());
    open(STAND_INS[0]).or_else(|_| open(STAND_INS[1])).map(IntoRawFd::into_raw_fd)
}

impl Directory {
    pub(crate) fn new(node: Node) -> Self {
        let children = node.children().into_iter().map(|child| (child.name(), child));
        let named = [(".", node), ("..", node)].into_iter().chain(children);
        let entry = |((name, node), d_off): ((&str, Node), _)| {
            let mut d_name = [0; 256];
            d_name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as _);
            let (d_reclen, d_type) = (size_of::<libc::dirent>() as u16, (node.mode() >> 12) as u8);
            libc::dirent { d_ino: node.inode, d_off, d_reclen, d_type, d_name }
        };
        Self { entries: named.zip(1..).map(entry).collect(), position: AtomicUsize::new(0) }
    }

    pub(crate) fn next(&self) -> Option<&libc::dirent> {
        let step = |at: usize| (at < self.entries.len()).then(|| at + 1);
        self.entries.get(self.position.fetch_update(Relaxed, Relaxed, step).ok()?)
    }
}
