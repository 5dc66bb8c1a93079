//! The fabrics that this process belongs to, and what a fork does to them.

use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, Once, Weak};

use ib_verbs::Result;

use super::{Member, Node, lock};

struct Entry {
    name: String,
    member: Weak<Member>,
    node: Weak<Node>,
}

static REGISTRY: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

thread_local! {
    static ACROSS_FORK: Cell<Option<MutexGuard<'static, Vec<Entry>>>> = const { Cell::new(None) };
}

/// A process joins a fabric once, because its record locks on the file are the whole process's.
pub(super) fn find_or_join(
    name: &str,
    join: impl FnOnce() -> Result<Member>,
) -> Result<Arc<Member>> {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the child's handler makes only async-signal-safe calls, and frees nothing.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
    loop {
        let mut registry = lock(&REGISTRY);
        registry.retain(|entry| entry.node.strong_count() > 0);
        match registry.iter().find(|entry| entry.name == name).map(|entry| entry.member.upgrade()) {
            Some(Some(member)) => return Ok(member),
            // Another thread is leaving, and closing its file would release the new member's lock.
            Some(None) => {
                drop(registry);
                std::thread::yield_now();
            }
            None => {
                let member = join()?;
                let (node, member) = (Arc::downgrade(&member.node), Arc::new(member));
                registry.push(Entry { name: name.into(), member: Arc::downgrade(&member), node });
                return Ok(member);
            }
        }
    }
}

extern "C" fn before_fork() {
    let _ = ACROSS_FORK.try_with(|held| held.set(Some(lock(&REGISTRY))));
}

extern "C" fn in_parent() {
    let _ = ACROSS_FORK.try_with(Cell::take);
}

/// The child has none of the members' threads, so it must not hold their sockets open either.
extern "C" fn in_child() {
    let Ok(Some(mut registry)) = ACROSS_FORK.try_with(Cell::take) else {
        return;
    };
    let inherited = std::mem::take(&mut *registry);
    for node in inherited.iter().filter_map(|entry| entry.node.upgrade()) {
        // SAFETY: this count of the node is never given up, so it is never dropped; and nothing in
        // a child uses an inherited node, as every way in checks the process first.
        unsafe { node.abandon() };
        std::mem::forget(node);
    }
    std::mem::forget(inherited);
}
