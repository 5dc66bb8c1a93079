//! The slow way out of a CQ: for providers without a ring, and after a queue is destroyed.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Completion;
use super::ledger::{Ledger, Settled};
use crate::abi::{Wc, WcStatus};
use crate::provider::Process;
use crate::sys::{self, Calm};
use crate::{Result, raw};

/// The accounts whose queues have been destroyed, perhaps by another thread.
#[derive(Default)]
struct Closures {
    /// A hint that `accounts` is not empty. The mutex does the ordering.
    any: AtomicBool,
    accounts: Mutex<Vec<u32>>,
}

impl Closures {
    fn accounts(&self) -> MutexGuard<'_, Vec<u32>> {
        self.accounts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Closes an account when it is dropped, which its queue's object does only after a destroy.
pub(super) struct Closer {
    closures: Arc<Closures>,
    account: u32,
}

impl Drop for Closer {
    fn drop(&mut self) {
        let mut accounts = self.closures.accounts();
        accounts.push(self.account);
        self.closures.any.store(true, Relaxed);
        sys::disturb();
    }
}

/// Completions taken from the device but not yet handed out, and then the flushes that it owes.
#[derive(Default)]
pub(super) struct Backlog {
    /// Whether `taken` may hold anything, or the ledger a request of a destroyed queue.
    active: bool,
    /// Holds only while it is not active, no queue awaits reaping, and there has been no fork.
    calm: Calm,
    /// Grows only within its capacity, so that no poll allocates.
    wcs: Vec<Wc>,
    /// Those of `wcs` that are still to be settled.
    taken: Range<usize>,
    closures: Arc<Closures>,
}

impl Backlog {
    pub(super) fn reserve(&mut self, capacity: u32) {
        self.wcs.reserve((capacity as usize).saturating_sub(self.wcs.len()));
    }

    pub(super) fn closer(&self, account: u32) -> Closer {
        Closer { closures: self.closures.clone(), account }
    }

    /// Whether a poll may go straight to the device.
    #[inline]
    pub(super) fn is_clear(&self) -> bool {
        self.calm.holds()
    }

    /// Sends the next poll the long way round.
    #[inline]
    pub(super) fn divert(&mut self) {
        self.calm = Calm::default();
    }

    /// Finds out whether it [is clear](Self::is_clear) again. Fails in a child of `process`.
    #[cold]
    pub(super) fn recheck(&mut self, process: Process) -> Result<bool> {
        self.calm = Calm::renew(|| {
            process.is_current() && !self.active && !self.closures.any.load(Relaxed)
        });
        process.check().map(|()| self.is_clear())
    }

    /// Deals with destroyed queues, unless earlier completions are still waiting.
    pub(super) fn reap(&mut self, cq: &mut raw::CompletionQueue, ledger: &mut Ledger) {
        if self.active || !self.closures.any.load(Relaxed) {
            return;
        }
        let closures = self.closures.clone();
        let mut accounts = closures.accounts();
        closures.any.store(false, Relaxed);
        ledger.close(accounts.drain(..));
        drop(accounts);
        self.start_flushing(cq, ledger);
    }

    /// Starts to hand out the ledger's orphans, if it has any. The backlog must be empty.
    pub(super) fn start_flushing(&mut self, cq: &mut raw::CompletionQueue, ledger: &mut Ledger) {
        if ledger.next_orphan().is_some() {
            // These queues' last real completions are in the CQ by now, and must come first. A
            // device that can no longer be polled has none to give.
            let _ = self.take(cq, ledger.outstanding() as usize);
            self.active = true;
        }
    }

    fn take(&mut self, cq: &mut raw::CompletionQueue, wanted: usize) -> Result<()> {
        self.divert();
        if self.wcs.len() < wanted {
            self.wcs.resize(wanted, Wc::default());
        }
        self.taken = 0..cq.poll(&mut self.wcs[..wanted])?.min(wanted);
        Ok(())
    }

    /// Settles the next completion into `out`, if there is one. The device is asked for `wanted` of
    /// them if `ask`, and again only after a completion that released nothing.
    #[inline]
    pub(super) fn next(
        &mut self,
        cq: &mut raw::CompletionQueue,
        ledger: &mut Ledger,
        wanted: usize,
        ask: &mut bool,
        out: &mut Completion,
    ) -> Result<bool> {
        loop {
            self.reap(cq, ledger);
            let first = self.taken.clone().next().map(|index| self.wcs[index]);
            let wc = match (first, ledger.next_orphan()) {
                (Some(wc), _) => wc,
                (None, Some(wr_id)) => {
                    Wc { wr_id, status: WcStatus::WR_FLUSH_ERR, ..Wc::default() }
                }
                (None, None) => {
                    if std::mem::take(&mut self.active) {
                        continue;
                    }
                    if !std::mem::take(ask) {
                        return Ok(false);
                    }
                    self.take(cq, wanted.min(ledger.capacity() as usize))?;
                    self.active = !self.taken.is_empty();
                    continue;
                }
            };
            let settled = ledger.settle(&wc, out);
            if settled != Settled::Again {
                self.taken.next();
            }
            match settled {
                Settled::Own | Settled::Again => return Ok(true),
                // The device may have more, and a poll that finds nothing must leave it empty.
                Settled::Held | Settled::Stale => *ask = true,
            }
        }
    }
}
