//! Completions of any sort, on their way from the device to the program.

use std::ops::Range;

use super::Completion;
use super::backlog::Backlog;
use super::ledger::{Ledger, Settled};
use crate::abi::Wc;
use crate::provider::Completions;
use crate::ring::{Batch, Consumer};
use crate::{Error, ErrorKind, Result, raw};

const PLACES: usize = 16;

/// Completions that are settled and not yet handed out. Only a panic or an error leaves any after a
/// poll, and then the backlog is not clear.
pub(super) struct Ready {
    places: Box<[Completion; PLACES]>,
    /// The places that are not vacant.
    filled: Range<usize>,
}

impl Default for Ready {
    fn default() -> Self {
        Self { places: Box::new(std::array::from_fn(|_| Completion::vacant())), filled: 0..0 }
    }
}

impl Ready {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.filled.end - self.filled.start
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Completion> {
        self.filled.next().map(|index| self.places[index % PLACES].take())
    }

    /// Unless some are left, settles up to `max` completions or as many as fit. A device without a
    /// ring is asked only if `ask` is set, which that clears.
    #[inline]
    pub(super) fn fill(
        &mut self,
        cq: &mut raw::CompletionQueue,
        backlog: &mut Backlog,
        ledger: &mut Ledger,
        max: usize,
        ask: &mut bool,
    ) -> Result<()> {
        if self.len() > 0 {
            return cq.process.check();
        }
        let (places, mut count) = (&mut self.places[..max.min(PLACES)], 0);
        let outcome = match (backlog.is_clear() || backlog.recheck(cq.process)?, &mut cq.end) {
            (true, Completions::Ring(ring)) => {
                let finished = settle_batch(ring.batch(max)?, ledger, places, &mut count);
                if !finished {
                    self.filled = 0..count;
                    return settle_singly(ring, ledger, places, &mut self.filled.end);
                }
                Ok(())
            }
            _ => loop {
                let Some(place) = places.get_mut(count) else { break Ok(()) };
                match backlog.next(cq, ledger, max - count, ask, place) {
                    Ok(true) => count += 1,
                    ended => break ended.map(drop),
                }
            },
        };
        self.filled = 0..count;
        outcome
    }
}

/// Fills `places` from a ring, and counts them. It has not finished if it stops at a completion that
/// is out of order or stale.
#[inline(always)]
fn settle_batch(
    mut batch: Batch<'_>,
    ledger: &mut Ledger,
    places: &mut [Completion],
    count: &mut usize,
) -> bool {
    while let Some(place) = places.get_mut(*count)
        && let Some(wc) = front(&batch)
    {
        match ledger.settle_in_order(wc, place) {
            Settled::Own => batch.advance(),
            Settled::Again => {}
            Settled::Held | Settled::Stale => return false,
        }
        *count += 1;
    }
    true
}

/// Goes on from there. It looks at the ring afresh each time, since a poll that finds nothing must
/// leave it empty.
#[cold]
#[inline(never)]
fn settle_singly(
    ring: &mut Consumer,
    ledger: &mut Ledger,
    places: &mut [Completion],
    count: &mut usize,
) -> Result<()> {
    while let Some(place) = places.get_mut(*count) {
        let mut batch = ring.batch(1)?;
        let Some(settled) = front(&batch).map(|wc| ledger.settle(wc, place)) else {
            break;
        };
        if settled != Settled::Again {
            batch.advance();
        }
        match settled {
            Settled::Own | Settled::Again => *count += 1,
            Settled::Held => {}
            Settled::Stale => return Err(stale()),
        }
    }
    Ok(())
}

/// The oldest completion in a batch of a provider's completion ring.
#[inline(always)]
pub(super) fn front<'a>(batch: &'a Batch<'_>) -> Option<&'a Wc> {
    // SAFETY: the provider promises that each slot begins with a `Wc`, and the device leaves this
    // one alone until the batch is dropped.
    batch.peek().map(|slot| unsafe { slot.cast().as_ref() })
}

#[cold]
fn stale() -> Error {
    Error::new(ErrorKind::Protocol, "the device completed a request that is not outstanding")
}
