//! The table that leads from the `uidx` in a CQE to its work queue.

use std::ptr::NonNull;
use std::sync::atomic::AtomicPtr;
use std::sync::{Arc, Mutex};

use ib_provider::{Error, ErrorKind, Mapping, Result};
use ib_sys::lock;

use super::tags::Tags;

/// The most queue pairs in a context. The table never moves, so a poll needs no lock for it. Only
/// the pages that are used take memory.
const UIDXS: u32 = 1 << 18;

/// Names one work queue of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key(u32);

impl Key {
    /// Any number makes one.
    #[inline(always)]
    pub(super) fn new(uidx: u32, receives: bool) -> Self {
        Self(uidx % UIDXS * 2 + u32::from(receives))
    }
}

/// A context's table, with an entry for each [`Key`]. The CQ of a work queue keeps its entry.
#[derive(Clone, Debug)]
pub(super) struct Directory {
    table: Mapping,
    /// How many numbers have been used, and those of them that are free.
    numbers: Arc<Mutex<(u32, Vec<u32>)>>,
}

/// A queue pair's `uidx`, which is free again once no CQE can hold it.
#[derive(Debug)]
pub(super) struct Uidx(pub(super) u32, Directory);

impl Directory {
    pub(super) fn new() -> Result<Self> {
        let table = Mapping::anonymous(2 * UIDXS as usize * size_of::<AtomicPtr<Tags>>())?;
        Ok(Self { table, numbers: Arc::default() })
    }

    pub(super) fn take(&self) -> Result<Arc<Uidx>> {
        let (used, free) = &mut *lock(&self.numbers);
        let number = free.pop().unwrap_or(*used);
        if number == UIDXS {
            let text = "a context has at most {} queue pairs";
            return Err(Error::with_numbers(ErrorKind::Exhausted, text, [UIDXS.into(), 0]));
        }
        *used = (*used).max(number + 1);
        Ok(Arc::new(Uidx(number, self.clone())))
    }

    #[inline(always)]
    pub(super) fn table(&self) -> Table {
        Table(self.table.start().cast())
    }

    pub(super) fn entry(&self, key: Key) -> &AtomicPtr<Tags> {
        // SAFETY: the result borrows the directory.
        unsafe { self.table().entry(key) }
    }
}

/// The address of a [`Directory`]'s table, which a loop can keep in a register.
#[derive(Clone, Copy, Debug)]
pub(super) struct Table(NonNull<AtomicPtr<Tags>>);

impl Table {
    /// # Safety
    ///
    /// The directory must outlive the result.
    #[inline(always)]
    pub(super) unsafe fn entry<'a>(self, key: Key) -> &'a AtomicPtr<Tags> {
        // SAFETY: the table has an entry for every key, and zeroes make a null pointer.
        unsafe { self.0.add(key.0 as usize).as_ref() }
    }
}

impl Drop for Uidx {
    fn drop(&mut self) {
        lock(&self.1.numbers).1.push(self.0);
    }
}
