//! A ring format unlike rdmavt's: its indices run freely, and it can kill its process on cue.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU32};

use ib_fabric::{CqWriter, Cqe, DeviceEnd, RingFormat, RqReader, Shape};
use ib_provider::ring::Cursor;
use ib_provider::{Mapping, RecvRequest};
use ib_uverbs::abi::{Sge, Wc};

pub(crate) const SHAPE: Shape = Shape { entries: 4, max_sge: 1, format: 7 };

/// How far a writer gets with completing a receive.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Staged = 1,
    Journalled,
    TailMoved,
    HeadMoved,
}

/// The step after which this process dies, or 0.
pub(crate) static LAST_STEP: AtomicU8 = AtomicU8::new(0);

fn reach(step: Step) {
    if LAST_STEP.load(SeqCst) == step as u8 {
        // SAFETY: the call takes no address.
        unsafe { libc::_exit(step as i32) };
    }
}

#[repr(C)]
struct Ring<T> {
    produced: AtomicU32,
    consumed: AtomicU32,
    entries: [T; SHAPE.entries as usize],
}

type Wqe = (u64, [Sge; 1]);

/// Either end of a ring.
pub(crate) struct End<T> {
    ring: *mut Ring<T>,
    own: u32,
}

impl<T> End<T> {
    fn indices(&self) -> [&AtomicU32; 2] {
        // SAFETY: the ring is mapped while an end is in use.
        unsafe { [&(*self.ring).produced, &(*self.ring).consumed] }
    }

    fn next(&self) -> *mut T {
        // SAFETY: likewise.
        unsafe { &raw mut (*self.ring).entries[(self.own % SHAPE.entries) as usize] }
    }

    /// The program's end, which owns index 0 or 1.
    fn of_program(ring: &Mapping, index: usize) -> Self {
        let end = Self { ring: ring.start().cast().as_ptr(), own: 0 };
        Self { own: end.indices()[index].load(SeqCst), ..end }
    }
}

impl<T> DeviceEnd for End<T> {
    fn size(shape: Shape) -> Option<usize> {
        (shape == SHAPE).then_some(size_of::<Ring<T>>())
    }

    unsafe fn resume(start: NonNull<u8>, _: Shape, cursor: Cursor) -> Self {
        Self { ring: start.cast().as_ptr(), own: cursor.own }
    }

    fn cursor(&self) -> Cursor {
        Cursor { own: self.own, seen: 0 }
    }

    fn publish(&self) {
        if size_of::<T>() == size_of::<Wqe>() {
            reach(Step::Journalled);
            self.indices()[1].store(self.own, SeqCst);
            reach(Step::TailMoved);
        } else {
            self.indices()[0].store(self.own, SeqCst);
            reach(Step::HeadMoved);
        }
    }

    fn address_ahead(&self, _: usize) -> usize {
        0
    }
}

impl CqWriter for End<Wc> {
    fn stage(&mut self, Cqe { wc, .. }: Cqe<'_>) -> Option<()> {
        (self.own - self.indices()[1].load(SeqCst) < SHAPE.entries).then_some(())?;
        // SAFETY: the program has finished with this entry.
        unsafe { self.next().write(*wc) };
        self.own += 1;
        reach(Step::Staged);
        Some(())
    }
}

impl RqReader for End<Wqe> {
    fn front(&mut self) -> Option<RecvRequest<'_>> {
        // SAFETY: the program leaves a posted entry alone.
        let (id, sges) = (self.waiting() > 0).then(|| unsafe { &*self.next() })?;
        Some(RecvRequest { id: *id, sges })
    }

    fn advance(&mut self) {
        self.own += 1;
    }

    fn waiting(&mut self) -> u32 {
        self.indices()[0].load(SeqCst) - self.own
    }
}

#[derive(Debug)]
pub(crate) enum Counting {}

impl RingFormat for Counting {
    const NAME: &str = "counting";
    type Cq = End<Wc>;
    type Rq = End<Wqe>;
}

/// The ring must not be full.
pub(crate) fn post_receive(ring: &Mapping, id: u64, sge: Sge) {
    let end = End::<Wqe>::of_program(ring, 0);
    // SAFETY: the device has finished with this entry.
    unsafe { end.next().write((id, [sge])) };
    end.indices()[0].fetch_add(1, SeqCst);
}

pub(crate) fn poll(ring: &Mapping) -> Option<Wc> {
    let end = End::<Wc>::of_program(ring, 1);
    // SAFETY: the device leaves a published entry alone.
    let wc = (end.indices()[0].load(SeqCst) != end.own).then(|| unsafe { end.next().read() })?;
    end.indices()[1].fetch_add(1, SeqCst);
    Some(wc)
}
