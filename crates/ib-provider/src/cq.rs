//! The polling end of a CQ, which shows CQEs where they lie.

use std::any::Any;
use std::ptr::NonNull;
use std::time::Duration;
use std::{fmt, mem};

use crate::ring::Consumer;
use crate::{Error, Result, rarely};
use ib_uverbs::abi::Wc;

/// The most CQEs that one call fetches.
const BATCH: usize = 64;

/// The polling end of a CQ whose CQEs must be translated, or fetched by a command.
///
/// # Safety
///
/// See [`Provider`](crate::Provider).
pub unsafe trait PollCq: Any + Send + Sync {
    /// Moves completions to the front of `out`, until that is full or none is left, and counts them.
    ///
    /// # Errors
    ///
    /// [`Protocol`](crate::ErrorKind::Protocol) for a ring or a CQE that makes no sense, or the
    /// error of the provider's command. It must fail only if it has moved none, or those would be
    /// lost.
    #[doc(alias = "ibv_poll_cq")]
    fn poll(&mut self, out: &mut [Wc]) -> Result<usize>;

    /// The adapter's clock when it wrote the CQE that was polled last, if that has it.
    fn timestamp(&self) -> Option<Duration> {
        None
    }

    /// How many CQEs wait to be polled, if that can be seen without taking them.
    fn unread(&self) -> Option<usize> {
        None
    }
}

/// The polling end of a CQ.
///
/// Every provider's CQEs are read in the same way: in place, through [`Cqes`]. They lie in the
/// adapter's own ring if each slot of that is exactly the kernel's record, and otherwise in a buffer
/// that a [`PollCq`] fills. Take those that it has fetched before the CQ is resized.
///
/// The [crate's example](crate) makes one of a [`PollCq`], and this one of a ring.
///
/// ```
/// use ib_provider::ring::{Consumer, Geometry, Producer, Ring};
/// use ib_provider::{Completions, Mapping, abi::Wc};
///
/// let geometry = Geometry { head: 0, tail: 4, first_slot: 8, stride: size_of::<Wc>(), slots: 16 };
/// let ring = Ring::new(Mapping::anonymous(4096)?, geometry)?;
/// // SAFETY: these are the ring's only ends, and the slot that is claimed holds a CQE.
/// let mut cq = unsafe {
///     let mut kernel = Producer::new(ring.clone())?;
///     kernel.claim()?.cast().write(Wc { wr_id: 7, ..Wc::default() });
///     kernel.publish();
///     Completions::ring(Consumer::new(ring)?)
/// };
///
/// let mut cqes = cq.peek(16);
/// assert_eq!(cqes.front().map(|wc| wc.wr_id), Some(7));
/// cqes.advance();
/// assert_eq!(cqes.consume(), (1, true));
/// # Ok::<(), ib_provider::Error>(())
/// ```
pub struct Completions(Source);

enum Source {
    Ring(Consumer),
    Calls(Box<dyn PollCq>, CqeBuffer),
}

impl Completions {
    /// The end of a ring whose slots each begin with a [`Wc`]. If they hold more than that, the
    /// CQEs are copied out.
    ///
    /// # Panics
    ///
    /// If the slots are smaller.
    pub fn ring(ring: Consumer) -> Self {
        let stride = ring.ring().stride();
        assert!(stride >= size_of::<Wc>(), "a slot must hold a completion");
        if stride == size_of::<Wc>() { Self(Source::Ring(ring)) } else { Self::calls(Padded(ring)) }
    }

    /// An end that calls the provider.
    pub fn calls(calls: impl PollCq + 'static) -> Self {
        let wcs = vec![Wc::default(); BATCH];
        Self(Source::Calls(Box::new(calls), CqeBuffer { wcs, ..CqeBuffer::default() }))
    }

    /// The provider's own end, if it is a `T`.
    pub fn downcast_mut<T: PollCq>(&mut self) -> Option<&mut T> {
        let Source::Calls(calls, _) = &mut self.0 else { return None };
        (&mut **calls as &mut dyn Any).downcast_mut()
    }

    /// Likewise, to be called directly from now on. The CQEs that it has fetched must have been taken.
    ///
    /// # Errors
    ///
    /// The end itself, if it is not a `T`.
    #[allow(clippy::missing_panics_doc, reason = "the type is checked first")]
    pub fn downcast<T: PollCq>(self) -> Result<T, Self> {
        match self.0 {
            Source::Calls(calls, _) if (&*calls as &dyn Any).is::<T>() => {
                Ok(*(calls as Box<dyn Any>).downcast().expect("the type has just been checked"))
            }
            source => Err(Self(source)),
        }
    }

    /// As [`PollCq::timestamp`], for the CQE that was consumed last.
    pub fn timestamp(&self) -> Option<Duration> {
        match &self.0 {
            Source::Calls(calls, buffer) if buffer.is_empty() => calls.timestamp(),
            _ => None,
        }
    }

    /// As [`PollCq::unread`], with those that it has fetched.
    pub fn unread(&self) -> Option<usize> {
        match &self.0 {
            Source::Ring(ring) => ring.unread().ok().map(|count| count as usize),
            Source::Calls(calls, buffer) => Some(calls.unread()? + buffer.unread().len()),
        }
    }

    /// Up to `max` of the oldest CQEs that are at hand. If there are none and the CQ is not known
    /// to be empty, it takes a [`fetch`](Self::fetch) to find out.
    #[inline(always)]
    pub fn peek(&mut self, max: usize) -> Cqes<'_> {
        match &mut self.0 {
            Source::Ring(ring) => Cqes::of_ring(ring, max).unwrap_or_default(),
            Source::Calls(_, buffer) => {
                rarely();
                buffer.peek(max)
            }
        }
    }

    /// As [`peek`](Self::peek), but there are none unless they lie in the adapter's own ring.
    #[inline(always)]
    pub fn peek_ring(&mut self, max: usize) -> Option<Cqes<'_>> {
        let Source::Ring(ring) = &mut self.0 else { return None };
        Cqes::of_ring(ring, max)
    }

    /// The oldest CQE of an end that [calls](Self::calls) the provider, which is asked if none is at
    /// hand. So if there is none, the CQ is empty. For a ring, the result is `None`.
    ///
    /// # Errors
    ///
    /// As [`PollCq::poll`].
    #[inline(always)]
    pub fn fetch_one(&mut self) -> Result<Option<Cqes<'_>>> {
        let Source::Calls(calls, buffer) = &mut self.0 else { return Ok(None) };
        buffer.fill(&mut **calls, 1)?;
        Ok(Some(buffer.peek(1)))
    }

    /// Asks the device for up to `max` CQEs if none are at hand, and says whether there are any.
    ///
    /// # Errors
    ///
    /// [`Protocol`](crate::ErrorKind::Protocol) if a ring's index is past its last slot, and as
    /// [`PollCq::poll`].
    pub fn fetch(&mut self, max: usize) -> Result<bool> {
        match &mut self.0 {
            Source::Ring(ring) => Ok(ring.peek(1)?.1 > 0),
            Source::Calls(calls, buffer) => {
                buffer.fill(&mut **calls, max).map(|()| !buffer.is_empty())
            }
        }
    }

    /// Moves completions to the front of `out`, and counts them.
    ///
    /// # Errors
    ///
    /// As [`fetch`](Self::fetch), but only if it has moved none.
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
            let mut cqes = self.peek(out.len() - count);
            while let Some(wc) = cqes.front() {
                out[count] = wc;
                count += 1;
                cqes.advance();
            }
            match cqes.consume() {
                (0, false) if count == 0 => _ = self.fetch(1)?,
                (0, _) | (_, true) => break,
                _ => {}
            }
        }
        Ok(count)
    }
}

/// A ring whose slots begin with a [`Wc`].
struct Padded(Consumer);

// SAFETY: it passes on the ring's completions, each once.
unsafe impl PollCq for Padded {
    fn poll(&mut self, out: &mut [Wc]) -> Result<usize> {
        for (count, wc) in out.iter_mut().enumerate() {
            let mut batch = match self.0.batch(1) {
                Err(_) if count > 0 => return Ok(count),
                batch => batch?,
            };
            let Some(slot) = batch.advance() else { return Ok(count) };
            // SAFETY: the slot is published and aligned to 8, and any bytes make a `Wc`.
            *wc = unsafe { slot.cast().read() };
        }
        Ok(out.len())
    }

    fn unread(&self) -> Option<usize> {
        self.0.unread().ok().map(|count| count as usize)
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

    /// The CQEs that have not been read, oldest first.
    #[inline(always)]
    pub fn unread(&self) -> &[Wc] {
        self.wcs.get(self.start..self.end).unwrap_or_default()
    }

    /// Polls for up to `max` CQEs, if it is empty. It must have been made with a [`BATCH`].
    #[inline(always)]
    fn fill(&mut self, calls: &mut dyn PollCq, max: usize) -> Result<()> {
        if self.is_empty() {
            let asked = max.min(BATCH);
            let count = calls.poll(&mut self.wcs[..asked])?.min(asked);
            (self.start, self.end, self.is_last) = (0, count, count < asked);
        }
        Ok(())
    }

    /// Adds CQEs behind the others.
    #[inline(always)]
    pub fn extend(&mut self, wcs: impl IntoIterator<Item = Wc>) {
        if self.start > 0 {
            self.wcs.drain(..mem::take(&mut self.start));
        }
        self.wcs.extend(wcs);
        self.end = self.wcs.len();
    }

    /// Up to `max` of the oldest CQEs.
    #[inline(always)]
    pub fn peek(&mut self, max: usize) -> Cqes<'_> {
        let wcs = self.unread();
        Cqes::new(NonNull::from(wcs).cast(), max.min(wcs.len()), Owner::Buffer(self))
    }
}

/// Some CQEs that lie one after another. They stay in the CQ until they are
/// [consumed](Self::consume). The default is none, of a CQ that may have more.
#[derive(Debug)]
pub struct Cqes<'a> {
    /// The owner keeps those from `first` up to `end`, and `next` moves through them.
    first: NonNull<Wc>,
    next: NonNull<Wc>,
    end: *const Wc,
    owner: Owner<'a>,
}

#[derive(Debug)]
enum Owner<'a> {
    Ring(&'a mut Consumer),
    Buffer(&'a mut CqeBuffer),
    None,
}

impl Default for Cqes<'_> {
    #[inline(always)]
    fn default() -> Self {
        Self::new(NonNull::dangling(), 0, Owner::None)
    }
}

impl<'a> Cqes<'a> {
    #[inline(always)]
    fn new(first: NonNull<Wc>, len: usize, owner: Owner<'a>) -> Self {
        Self { first, next: first, end: first.as_ptr().wrapping_add(len), owner }
    }

    /// The slots of `ring` must each be a `Wc`.
    #[inline(always)]
    fn of_ring(ring: &'a mut Consumer, max: usize) -> Option<Self> {
        let (first, len) = ring.peek(max).ok()?;
        Some(Self::new(first.cast(), len, Owner::Ring(ring)))
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.next.as_ptr().cast_const() == self.end
    }

    /// The oldest that has not been passed. It is a copy, so what is checked is what is used.
    #[inline(always)]
    pub fn front(&self) -> Option<Wc> {
        // SAFETY: it lies before `end`. A slot is aligned to 8, and any bytes make a `Wc`.
        (!self.is_empty()).then(|| unsafe { self.next.read() })
    }

    /// Passes the [`front`](Self::front) one.
    #[inline(always)]
    pub fn advance(&mut self) {
        if !self.is_empty() {
            // SAFETY: the result is at most `end`.
            self.next = unsafe { self.next.add(1) };
        }
    }

    /// Gives those passed back to the device and counts them, and says whether they were all that
    /// the CQ was seen to hold.
    #[inline(always)]
    pub fn consume(self) -> (usize, bool) {
        // SAFETY: `next` has come from `first` in whole steps, over CQEs that the owner's last
        // `peek` showed.
        unsafe {
            let count = self.next.offset_from_unsigned(self.first);
            let is_drained = match self.owner {
                Owner::Ring(ring) => {
                    ring.consume(count);
                    ring.is_drained()
                }
                Owner::Buffer(buffer) => {
                    rarely();
                    buffer.start += count;
                    count > 0 && buffer.is_last && buffer.is_empty()
                }
                Owner::None => false,
            };
            (count, is_drained)
        }
    }
}
