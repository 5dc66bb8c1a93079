//! The fabrics that this process belongs to, and what a fork or an exit does to them.

use std::any::Any;
use std::cell::Cell;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex, MutexGuard, Once, Weak};

use ib_provider::{Error, Result};
use ib_sys::{Process, lock};

use super::runtime::Runtime;
use crate::shared::UNINHERITED;

struct Entry {
    path: String,
    node: Weak<dyn Any + Send + Sync>,
    /// Carries out the node's posted work.
    settle: Arc<dyn Fn() + Send + Sync>,
    runtime: Weak<Runtime>,
    /// Lives until the runtime's file has been closed, which is after its count has reached 0.
    open: Weak<()>,
}

static REGISTRY: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

type Guards = (MutexGuard<'static, Vec<Entry>>, MutexGuard<'static, Vec<RawFd>>);

thread_local! {
    static ACROSS_FORK: Cell<Option<Guards>> = const { Cell::new(None) };
}

/// A process joins a fabric once, because its record locks on the file may be the whole process's.
/// No fork interrupts `join`.
pub(super) fn find_or_join<N: Any + Send + Sync>(
    path: &str,
    settle: fn(&N),
    join: impl FnOnce() -> Result<(Arc<N>, Arc<Runtime>)>,
) -> Result<Arc<N>> {
    // Its first call installs a fork handler, which must not wait for a fork that waits for our lock.
    Process::current();
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the child's handler makes only async-signal-safe calls, and frees nothing.
        unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
            libc::atexit(at_exit);
        }
    });
    loop {
        let mut registry = lock(&REGISTRY);
        registry.retain(|entry| entry.open.strong_count() > 0);
        let Some(entry) = registry.iter().find(|entry| entry.path == path) else {
            let (joined, runtime) = join()?;
            let (node, open) = (Arc::downgrade(&joined), Arc::downgrade(&runtime.open));
            let (path, runtime) = (path.into(), Arc::downgrade(&runtime));
            let settled = node.clone();
            let settle = Arc::new(move || settled.upgrade().iter().for_each(|node| settle(node)));
            registry.push(Entry { path, node, settle, runtime, open });
            return Ok(joined);
        };
        if let Some(node) = entry.node.upgrade() {
            return node.downcast().map_err(|_| Error::invalid("two ring formats share a name"));
        }
        // Another thread is leaving, and closing its file would release the new member's lock.
        drop(registry);
        std::thread::yield_now();
    }
}

/// Programs post their last requests and leave, without looking for the completions.
extern "C" fn at_exit() {
    // The child of a raw `clone` may have inherited the lock from a thread that it does not have.
    let entries =
        REGISTRY.try_lock().map(|all| Vec::from_iter(all.iter().map(|it| it.settle.clone())));
    entries.into_iter().flatten().for_each(|settle| settle());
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
    let inherited = std::mem::take(&mut *registry);
    for runtime in inherited.iter().filter_map(|entry| entry.runtime.upgrade()) {
        runtime.member.space.unshare(runtime.member.slot());
        std::mem::forget(runtime);
    }
    std::mem::forget(inherited);
    for fd in fds.drain(..) {
        // SAFETY: in a child, the `Uninherited` that owns it neither lends it nor closes it.
        unsafe { libc::close(fd) };
    }
}
