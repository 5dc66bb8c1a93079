//! A ring's memory as loom sees it.
//!
//! The ring writes slots through raw pointers, which loom cannot watch. But loom changes threads
//! only at its own operations. So before each of those the slots are compared with a copy, and one
//! that differs has been written by this thread since its last. That write is then made to a loom
//! cell that stands for the slot, and loom checks that it is ordered with every read.

use std::cell::{Cell, UnsafeCell};
use std::mem::offset_of;
use std::ptr::NonNull;
use std::rc::{Rc, Weak};
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::sync::atomic::AtomicU32;

use crate::ring::{Geometry, Ring};

/// A receive with one scatter entry.
type Slot = [u64; 4];
const MOST_SLOTS: usize = 4;

/// The accesses to one index that are made relaxed, whatever the ring asks for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Weakened {
    HeadLoad,
    HeadStore,
    TailLoad,
    TailStore,
}

/// Stands in for the library's `AtomicU32`.
pub(crate) struct SharedIndex {
    word: AtomicU32,
    weak_load: bool,
    weak_store: bool,
    memory: Weak<Memory>,
}

impl SharedIndex {
    pub(crate) fn load(&self, order: Ordering) -> u32 {
        self.memory.upgrade().unwrap().note_writes();
        self.word.load(if self.weak_load { Relaxed } else { order })
    }

    pub(crate) fn store(&self, index: u32, order: Ordering) {
        self.memory.upgrade().unwrap().note_writes();
        self.word.store(index, if self.weak_store { Relaxed } else { order });
    }
}

#[repr(C, align(8))]
pub(crate) struct Memory {
    head: SharedIndex,
    tail: SharedIndex,
    slots: UnsafeCell<[Slot; MOST_SLOTS]>,
    noted: Cell<[Slot; MOST_SLOTS]>,
    shadows: [loom::cell::UnsafeCell<()>; MOST_SLOTS],
    count: u32,
}

impl Memory {
    /// An empty ring of `count` slots, with both indices at `start`.
    pub(crate) fn new(count: u32, start: u32, weakened: Option<Weakened>) -> Rc<Self> {
        assert!(count as usize <= MOST_SLOTS);
        Rc::new_cyclic(|memory| {
            let index = |load, store| SharedIndex {
                word: AtomicU32::new(start),
                weak_load: weakened == Some(load),
                weak_store: weakened == Some(store),
                memory: memory.clone(),
            };
            Self {
                head: index(Weakened::HeadLoad, Weakened::HeadStore),
                tail: index(Weakened::TailLoad, Weakened::TailStore),
                slots: UnsafeCell::default(),
                noted: Cell::default(),
                shadows: Default::default(),
                count,
            }
        })
    }

    /// # Safety
    ///
    /// The memory must outlive every use of the ring.
    pub(crate) unsafe fn ring(&self) -> Ring {
        let geometry = Geometry {
            head: offset_of!(Self, head),
            tail: offset_of!(Self, tail),
            first_slot: offset_of!(Self, slots),
            stride: size_of::<Slot>(),
            slots: self.count,
        };
        // SAFETY: the offsets are those of the fields, and the slots may be written through a cell.
        unsafe { Ring::at(NonNull::from(self).cast(), geometry) }
    }

    /// Tells loom of the slots that this thread has written. It must precede any change of thread.
    pub(crate) fn note_writes(&self) {
        // SAFETY: loom's threads take turns on one real thread, and no reference to a slot exists.
        let now = unsafe { *self.slots.get() };
        for ((new, old), shadow) in now.iter().zip(self.noted.replace(now)).zip(&self.shadows) {
            if *new != old {
                shadow.with_mut(|_| ());
            }
        }
    }

    /// The id in a slot.
    pub(crate) fn read(&self, slot: NonNull<u8>) -> u64 {
        let offset = slot.addr().get() - self.slots.get().addr();
        let index = offset / size_of::<Slot>();
        assert!(offset.is_multiple_of(size_of::<Slot>()) && index < self.count as usize);
        self.shadows[index].with(|_| self.noted.get()[index][0])
    }
}
