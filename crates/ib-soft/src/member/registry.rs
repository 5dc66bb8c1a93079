//! The fabrics that this process belongs to, and what a fork does to them.

use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, Once, Weak};

use ib_sys::Process;
use ib_verbs::Result;

use super::{Member, Node, lock};

struct Entry {
    name: String,
    member: Weak<Member>,
    node: Weak<Node>,
    /// Lives until the node's file has been closed, which is after its count has reached 0.
    open: Weak<()>,
}

static REGISTRY: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
static UNINHERITED: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

type Guards = (MutexGuard<'static, Vec<Entry>>, MutexGuard<'static, Vec<RawFd>>);

thread_local! {
    static ACROSS_FORK: Cell<Option<Guards>> = const { Cell::new(None) };
}

/// A process joins a fabric once, because its record locks on the file may be the whole process's.
pub(super) fn find_or_join(
    name: &str,
    join: impl FnOnce() -> Result<Member>,
) -> Result<Arc<Member>> {
    // Its first call installs a fork handler, which must not wait for a fork that waits for our lock.
    Process::current();
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the child's handler makes only async-signal-safe calls, and frees nothing.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
    loop {
        let mut registry = lock(&REGISTRY);
        registry.retain(|entry| entry.open.strong_count() > 0);
        match registry.iter().find(|entry| entry.name == name).map(|entry| entry.member.upgrade()) {
            Some(Some(member)) => return Ok(member),
            // Another thread is leaving, and closing its file would release the new member's lock.
            Some(None) => {
                drop(registry);
                std::thread::yield_now();
            }
            None => {
                let member = join()?;
                let open = Arc::downgrade(&member.node.open);
                let (node, member) = (Arc::downgrade(&member.node), Arc::new(member));
                registry.push(Entry {
                    name: name.into(),
                    member: Arc::downgrade(&member),
                    node,
                    open,
                });
                return Ok(member);
            }
        }
    }
}

extern "C" fn before_fork() {
    let _ = ACROSS_FORK.try_with(|held| held.set(Some((lock(&REGISTRY), lock(&UNINHERITED)))));
}

extern "C" fn in_parent() {
    let _ = ACROSS_FORK.try_with(Cell::take);
}

/// The child has none of the members' threads, so it must not hold their sockets open either.
extern "C" fn in_child() {
    let Ok(Some((mut registry, mut fds))) = ACROSS_FORK.try_with(Cell::take) else { return };
    for fd in fds.drain(..) {
        // SAFETY: its owner belongs to a node, which a child neither uses nor drops.
        unsafe { libc::close(fd) };
    }
    let inherited = std::mem::take(&mut *registry);
    for node in inherited.iter().filter_map(|entry| entry.node.upgrade()) {
        // SAFETY: this count of the node is never given up, so it is never dropped; and nothing in
        // a child uses an inherited node, as every way in checks the process first.
        unsafe { node.abandon() };
        std::mem::forget(node);
    }
    std::mem::forget(inherited);
}

/// A descriptor that a forked child closes at once, so that its far end sees this process die.
/// It must belong to a node, which a child never drops.
pub(crate) struct Uninherited(Option<OwnedFd>);

impl Uninherited {
    /// No fork comes between `open` and the descriptor's being listed.
    pub(crate) fn new(open: impl FnOnce() -> nix::Result<OwnedFd>) -> nix::Result<Self> {
        let mut listed = lock(&UNINHERITED);
        let fd = open()?;
        listed.push(fd.as_raw_fd());
        Ok(Self(Some(fd)))
    }
}

impl AsFd for Uninherited {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("it is taken only by the drop").as_fd()
    }
}

impl Drop for Uninherited {
    fn drop(&mut self) {
        let mut listed = lock(&UNINHERITED);
        let fd = self.as_fd().as_raw_fd();
        listed.retain(|other| *other != fd);
        self.0 = None;
    }
}
