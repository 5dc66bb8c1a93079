//! The working directory, while it is one of ours. The real one is then a stand-in.

use std::env;
use std::ffi::c_int;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::files::directory::STAND_INS;
use crate::interpose::at_load;
use crate::tree::Node;

/// Its inode number, or 0.
static CURRENT: AtomicU64 = AtomicU64::new(0);

at_load!(inherit());

/// Only a shell's `PWD` carries it across `exec`.
fn inherit() {
    let named = env::var_os("PWD").and_then(|path| Node::by_path(path.as_bytes()));
    let is_in_stand_in = |_: &Node| {
        let real = env::current_dir().unwrap_or_default();
        STAND_INS.iter().any(|it| real.as_os_str() == *it)
    };
    changed(0, named.filter(is_in_stand_in));
}

pub(crate) fn get() -> Option<Node> {
    Node::by_inode(CURRENT.load(Relaxed))
}

/// Follows a change of directory, if its `result` is success, and passes that on.
pub(crate) fn changed(result: c_int, to: Option<Node>) -> c_int {
    if result == 0 {
        CURRENT.store(to.map_or(0, |node| node.inode), Relaxed);
    }
    result
}
