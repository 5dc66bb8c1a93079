//! Which of the program's descriptors stand for our files.
//!
//! Each is a real descriptor too, so the kernel keeps its number and its flags, and polls it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Once, PoisonError, RwLock, RwLockWriteGuard};

use nix::Result;
use nix::errno::Errno;

use crate::fd_set::FdSet;
use crate::files::opening::Opening;
use crate::own::{self, OWN};
use crate::signals::{Blocked, uninterrupted};

#[derive(Clone)]
struct Entry {
    opening: Arc<Opening>,
    /// Of the real file, to notice when a raw system call has closed it and the number is reused.
    inode: Option<(u64, u64)>,
}

type Entries = BTreeMap<RawFd, Entry>;

pub(crate) static OURS: FdSet = FdSet::new();
/// It is locked only while signals are blocked, and never across a call to the device.
static ENTRIES: RwLock<Entries> = RwLock::new(BTreeMap::new());
/// The process that the table describes. A child of `vfork` shares it, and must leave it be.
static OWNER: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static ACROSS_FORK: Cell<Option<(RwLockWriteGuard<'static, Entries>, Blocked)>> =
        const { Cell::new(None) };
}

fn entries() -> RwLockWriteGuard<'static, Entries> {
    ENTRIES.write().unwrap_or_else(PoisonError::into_inner)
}

fn entry(fd: RawFd) -> Option<Entry> {
    ENTRIES.read().unwrap_or_else(PoisonError::into_inner).get(&fd).cloned()
}

fn inode(fd: RawFd) -> Option<(u64, u64)> {
    let mut status = MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: on 64-bit targets the kernel's record is the C library's, and zeroes are a valid one.
    let (result, status) =
        unsafe { (libc::syscall(libc::SYS_fstat, fd, status.as_mut_ptr()), status.assume_init()) };
    (result == 0).then_some((status.st_dev, status.st_ino))
}

/// The device that `fd` stands for, to a caller that is [`uninterrupted`] and has just had `EINVAL`
/// from the real file.
pub(crate) fn device(fd: RawFd) -> Result<Arc<Opening>> {
    let opening = entry(fd).ok_or(Errno::EBADF)?.opening;
    if opening.is_device() { Ok(opening) } else { Err(Errno::EINVAL) }
}

/// Runs `work` on what `fd` stands for, if it is ours.
pub(crate) fn with<T>(fd: RawFd, work: impl FnOnce(&Opening) -> T) -> Option<T> {
    let current = || entry(fd).filter(|entry| entry.inode == inode(fd));
    OURS.contains(fd).then(|| uninterrupted(|| current().map(|it| work(&it.opening)))).flatten()
}

/// Makes the new descriptor `fd` stand for `opening`, or closes it.
pub(crate) fn install(fd: RawFd, opening: Opening) -> Result<RawFd> {
    static WATCH_FORKS: Once = Once::new();
    WATCH_FORKS.call_once(|| {
        OWNER.store(std::process::id(), Relaxed);
        // SAFETY: the child's handler only undoes what its thread has done, and stores atomics.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) };
    });
    if !OURS.insert(fd) {
        own::close(fd);
        return Err(Errno::EMFILE);
    }
    set(fd, Some(Entry { opening: Arc::new(opening), inode: inode(fd) }));
    Ok(fd)
}

/// Follows a duplication that the kernel has carried out.
pub(crate) fn duplicate(old: RawFd, new: RawFd) {
    if old != new && (OURS.contains(old) || OURS.contains(new)) {
        uninterrupted(|| set(new, entry(old)));
    }
}

/// Forgets a descriptor that is about to be closed. The last one of a file closes that file.
pub(crate) fn release(fd: RawFd) {
    if OURS.contains(fd) {
        uninterrupted(|| set(fd, None));
    }
}

fn set(fd: RawFd, entry: Option<Entry>) {
    if OWNER.load(Relaxed) != std::process::id() {
        return;
    }
    let mut entries = entries();
    let old = match entry.filter(|_| OURS.insert(fd)) {
        Some(entry) => entries.insert(fd, entry),
        None => {
            OURS.remove(fd);
            entries.remove(&fd)
        }
    };
    drop(entries);
    drop(old);
}

extern "C" fn before_fork() {
    let _ = ACROSS_FORK.try_with(|held| {
        let blocked = Blocked::new();
        held.set(Some((entries(), blocked)));
    });
}

extern "C" fn after_fork() {
    let _ = ACROSS_FORK.try_with(Cell::take);
}

extern "C" fn in_child() {
    after_fork();
    OWNER.store(std::process::id(), Relaxed);
    // The child never uses its parent's device, so it is free to close these.
    OWN.within(0..=u32::MAX).for_each(|fd| OWN.remove(fd));
}
