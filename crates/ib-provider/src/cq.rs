//! The polling end of a CQ, which shows CQEs where they lie.

use std::fmt;

use crate::ring::{Consumer, Slots};
use crate::{Error, Result, rarely};
use ib_uverbs::abi::Wc;

/// The most CQEs that one call fetches.
const BATCH: usize = 64;

/// The polling end of a CQ whose CQEs must be translated, or fetched by a command.
///
/// # Safety
///
/// See [`Provider`](crate::Provider).
pub unsafe trait PollCq: Send + Sync {
    /// Moves completions to the front of `out`, until that is full or none is left, and counts them.
    fn poll(&mut self, out: &mut [Wc]) -> Result<usize>;
}

/// The polling end of a CQ.
///
/// Every provider's CQEs are read in the same way: in place, through [`Cqes`]. They lie in the
/// adapter's own ring if they have the kernel's format, and otherwise in a buffer that a
/// [`PollCq`] fills.
pub struct Completions(Source);

enum Source {
    Ring(Consumer),
    Calls(Box<dyn PollCq>, CqeBuffer),
}

impl Completions {
    /// The end of a ring whose slots each begin with a [`Wc`].
    ///
    /// # Panics
    ///
    /// If the slots are smaller than that.
    pub fn ring(ring: Consumer) -> Self {
        assert!(ring.ring().stride() >= size_of::<Wc>(), "a slot must hold a completion");
        Self(Source::Ring(ring))
    }

    /// An end that calls the provider.
    pub fn calls(calls: impl PollCq + 'static) -> Self {
        let wcs = vec![Wc::default(); BATCH];
        Self(Source::Calls(Box::new(calls), CqeBuffer { wcs, ..CqeBuffer::default() }))
    }

    /// Up to `max` of the oldest CQEs, unless it takes a [`fetch`](Self::fetch) to find out.
    #[inline(always)]
    pub fn peek(&mut self, max: usize) -> Option<Cqes<'_>> {
        match &mut self.0 {
            Source::Ring(ring) => Some(Cqes::new(ring.peek(max).ok()?, Owner::Ring(ring))),
            Source::Calls(_, buffer) => buffer.peek(max),
        }
    }

    /// Asks the device for up to `max` CQEs if none are at hand, and says whether there are any.
    pub fn fetch(&mut self, max: usize) -> Result<bool> {
        match &mut self.0 {
            Source::Ring(ring) => Ok(ring.peek(1)?.len() > 0),
            Source::Calls(calls, buffer) => {
                if buffer.is_empty() {
                    let asked = max.min(BATCH);
                    let count = calls.poll(&mut buffer.wcs[..asked])?.min(asked);
                    (buffer.start, buffer.end, buffer.is_last) = (0, count, count < asked);
                }
                Ok(!buffer.is_empty())
            }
        }
    }

    /// Moves completions to the front of `out`, and counts them. It fails only if it has none.
    #[inline]
    pub fn poll(&mut self, out: &mut [Wc]) -> Result<usize> {
        let mut count = 0;
        while count < out.len() {
            if let Source::Calls(calls, buffer) = &mut self.0
                && buffer.is_empty()
                && count == 0
            {
                return calls.poll(out);
            }
            let Some(mut cqes) = self.peek(out.len() - count) else {
                return if count > 0 { Ok(count) } else { self.fetch(1).map(|_| 0) };
            };
            while let Some(wc) = cqes.front() {
                out[count] = wc;
                count += 1;
                cqes.advance();
            }
            if cqes.finish() {
                break;
            }
        }
        Ok(count)
    }
}

/// An end whose every poll fails with the error.
impl From<Error> for Completions {
    fn from(error: Error) -> Self {
        Self::calls(Broken(error))
    }
}

struct Broken(Error);

// SAFETY: it reports no completion.
unsafe impl PollCq for Broken {
    fn poll(&mut self, _: &mut [Wc]) -> Result<usize> {
        Err(self.0.clone())
    }
}

impl fmt::Debug for Completions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Completions")
    }
}

/// A queue of CQEs in the process's own memory.
#[derive(Debug, Default)]
pub struct CqeBuffer {
    wcs: Vec<Wc>,
    /// The range of `wcs` that has not been read.
    start: usize,
    end: usize,
    /// Whether the CQ had no more than these.
    is_last: bool,
}

impl CqeBuffer {
    /// Lets it hold `count` CQEs without allocating.
    pub fn reserve(&mut self, count: usize) {
        self.wcs.reserve(count.saturating_sub(self.wcs.len()));
    }

    /// Whether every CQE has been read.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Adds a CQE behind the others.
    #[inline]
    pub fn push(&mut self, wc: Wc) {
        if self.start > 0 {
            self.wcs.drain(..std::mem::take(&mut self.start));
        }
        self.wcs.push(wc);
        self.end = self.wcs.len();
    }

    /// Up to `max` of the oldest CQEs, unless it is empty.
    #[inline(always)]
    pub fn peek(&mut self, max: usize) -> Option<Cqes<'_>> {
        let wcs = self.wcs.get(self.start..self.end).filter(|wcs| !wcs.is_empty())?;
        Some(Cqes::new(Slots::of(&wcs[..max.min(wcs.len())]), Owner::Buffer(self)))
    }
}

/// Some CQEs that lie one after another. Those that have been passed are consumed at the drop.
#[derive(Debug)]
pub struct Cqes<'a> {
    /// Each begins with a `Wc`, and the owner keeps them until they are consumed.
    slots: Slots,
    len: usize,
    owner: Owner<'a>,
}

#[derive(Debug)]
enum Owner<'a> {
    Ring(&'a mut Consumer),
    Buffer(&'a mut CqeBuffer),
}

impl<'a> Cqes<'a> {
    #[inline(always)]
    fn new(slots: Slots, owner: Owner<'a>) -> Self {
        Self { len: slots.len(), slots, owner }
    }

    /// The oldest that has not been passed. It is a copy, so what is checked is what is used.
    #[inline(always)]
    pub fn front(&self) -> Option<Wc> {
        // SAFETY: see the field. A slot is aligned to 8, and any bytes make a `Wc`.
        self.slots.peek().map(|slot| unsafe { slot.cast().read() })
    }

    /// Passes the [`front`](Self::front) one.
    #[inline(always)]
    pub fn advance(&mut self) {
        self.slots.next();
    }

    /// How many have been passed.
    #[inline(always)]
    pub fn passed(&self) -> usize {
        self.len - self.slots.len()
    }

    /// Consumes those passed, and says whether they were all that the CQ was seen to hold.
    #[inline(always)]
    pub fn finish(self) -> bool {
        let mut this = std::mem::ManuallyDrop::new(self);
        this.consume()
    }

    #[inline(always)]
    fn consume(&mut self) -> bool {
        let count = self.passed();
        match &mut self.owner {
            Owner::Ring(ring) => {
                // SAFETY: the slots are those of the ring's last `peek`, and this runs once.
                unsafe { ring.consume(count) };
                ring.is_drained()
            }
            Owner::Buffer(buffer) => {
                rarely();
                buffer.start += count;
                buffer.is_last && buffer.is_empty()
            }
        }
    }
}

impl Drop for Cqes<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.consume();
    }
}
