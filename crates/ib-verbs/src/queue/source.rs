//! Where a poll takes its completions from, and how they find their requests.

use super::Completion;
use super::backlog::Backlog;
use super::ledger::{Ledger, Settled};
use crate::abi::Wc;
use crate::provider::Completions;
use crate::ring::{Batch, rarely};
use crate::{Error, ErrorKind, Result, raw};

/// The completions of one poll.
pub(super) enum Source<'a> {
    /// They are read where the device has put them.
    Ring(Batch<'a>),
    /// They are copied out first. The device is asked only while `ask` is set, which that clears.
    Backlog { backlog: &'a mut Backlog, cq: &'a mut raw::CompletionQueue, ask: &'a mut bool },
}

impl<'a> Source<'a> {
    #[inline(always)]
    pub(super) fn open(
        cq: &'a mut raw::CompletionQueue,
        backlog: &'a mut Backlog,
        wanted: usize,
        ask: &'a mut bool,
    ) -> Result<Self> {
        let clear = backlog.is_clear() || backlog.recheck(cq.process)?;
        if !clear || !matches!(cq.end, Completions::Ring(_)) {
            return Ok(Self::Backlog { backlog, cq, ask });
        }
        let Completions::Ring(ring) = &mut cq.end else { unreachable!("it was a ring just above") };
        Ok(Self::Ring(ring.batch(wanted)?))
    }

    /// The next completion of any sort, for a poll that wants `wanted` more.
    #[inline(always)]
    pub(super) fn next(
        &mut self,
        ledger: &mut Ledger,
        wanted: usize,
    ) -> Result<Option<Completion>> {
        match self {
            Self::Ring(batch) => next_in_ring(batch, ledger),
            Self::Backlog { backlog, cq, ask } => backlog.next(cq, ledger, wanted, ask),
        }
    }
}

/// The oldest completion in a batch of a provider's completion ring.
#[inline(always)]
pub(super) fn front<'a>(batch: &'a Batch<'_>) -> Option<&'a Wc> {
    // SAFETY: the provider promises that each slot begins with a `Wc`, and the device leaves this
    // one alone until the batch is dropped.
    batch.peek().map(|slot| unsafe { slot.cast().as_ref() })
}

#[inline(always)]
fn next_in_ring(batch: &mut Batch<'_>, ledger: &mut Ledger) -> Result<Option<Completion>> {
    let Some(wc) = front(batch) else {
        return Ok(None);
    };
    let (completion, own) = if let Some(completion) = ledger.settle_usual(wc) {
        (completion, true)
    } else if let Some(settled) = ledger.settle_send(wc) {
        settled
    } else {
        rarely();
        match ledger.settle(wc) {
            Settled::Own(completion) => (completion, true),
            Settled::Earlier(completion) => (completion, false),
            Settled::Stale => {
                batch.advance();
                return Err(stale());
            }
        }
    };
    if own {
        batch.advance();
    }
    Ok(Some(completion))
}

#[cold]
fn stale() -> Error {
    Error::new(ErrorKind::Protocol, "the device completed a request that is not outstanding")
}
