//! Sleeping on one or more dispatchers.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{hint, slice};

use ib_verbs::Notify;
use nix::poll::{PollFd, PollFlags};

use super::evd::{Arming, Dispatcher};
use crate::{Error, Event, Result, ReturnType};

/// How long a wait polls before it sleeps: about what a wake-up costs.
const SPIN: Duration = Duration::from_micros(20);
/// The longest sleep of a dispatcher that expects something which the device may not announce.
const FLUSH_PAUSE: Duration = Duration::from_millis(2);

/// A wait under way. Its owner looks for what it wants, and pauses while that is not there.
pub(super) struct Waiting {
    timeout: Duration,
    /// The clock is not read unless there is a pause.
    start: Option<Instant>,
    is_last_look: bool,
}

impl Waiting {
    #[inline(always)]
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, start: None, is_last_look: false }
    }

    /// Returns when it is worth looking again, which is so once more after the time is up.
    #[inline(never)]
    pub(super) fn pause(&mut self, dispatchers: &mut [Dispatcher]) -> Result<()> {
        if dispatchers.iter().any(|it| it.events.take_wake()) {
            return Err(Error::new(ReturnType::INTERRUPTED_CALL, "the wait was woken"));
        } else if self.is_last_look {
            let millis = self.timeout.as_millis().try_into().unwrap_or(u64::MAX);
            let text = "the wait has timed out after {} ms";
            return Err(Error::with_numbers(ReturnType::TIMEOUT_EXPIRED, text, [millis, 0]));
        }
        let now = Instant::now();
        let waited = now - *self.start.get_or_insert(now);
        self.is_last_look = waited >= self.timeout;
        if waited < SPIN || self.is_last_look {
            hint::spin_loop();
        } else if dispatchers.iter().any(|it| it.arming == Arming::Unarmed) {
            // What completed before this is not announced, so there must be another look.
            dispatchers.iter_mut().for_each(Dispatcher::arm);
        } else {
            sleep(dispatchers, self.timeout - waited)?;
        }
        Ok(())
    }
}

fn sleep(dispatchers: &mut [Dispatcher], mut limit: Duration) -> Result<()> {
    if dispatchers.iter().any(|it| !it.flushing.is_empty()) {
        limit = limit.min(FLUSH_PAUSE);
    }
    let channels = dispatchers.iter().filter(|it| it.arming == Arming::Armed);
    let wakeups = dispatchers.iter().map(|it| it.events.wakeup.as_fd());
    let fds = channels.map(|it| it.channel.as_fd()).chain(wakeups);
    let mut fds = Vec::from_iter(fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
    ib_sys::sleep_on(&mut fds, limit).map_err(ib_verbs::Error::from)?;
    dispatchers.iter_mut().for_each(Dispatcher::consume_wakeups);
    Ok(())
}

impl Dispatcher {
    /// Waits for the next event. `Duration::MAX` waits for ever. It polls for a moment and then
    /// sleeps.
    ///
    /// # Errors
    ///
    /// `TIMEOUT_EXPIRED`, or `INTERRUPTED_CALL` if it is [woken](crate::Waker::wake). Either way,
    /// whatever is posted stays posted. Otherwise as [`dequeue`](Self::dequeue).
    #[inline(always)]
    #[doc(alias = "dat_evd_wait")]
    pub fn wait(&mut self, timeout: Duration) -> Result<Event> {
        let mut waiting = Waiting::new(timeout);
        loop {
            match self.dequeue()? {
                Some(event) => return Ok(event),
                None => waiting.pause(slice::from_mut(self))?,
            }
        }
    }

    /// Waits likewise until `threshold` events can be dequeued, and counts those that can.
    ///
    /// Any event but a successful completion ends the wait at once, since no more may follow it.
    ///
    /// # Errors
    ///
    /// As [`wait`](Self::wait), and `INVALID_PARAMETER` unless `threshold` is from 1 to the
    /// [capacity](Self::capacity).
    pub fn wait_for(&mut self, threshold: usize, timeout: Duration) -> Result<usize> {
        self.check_threshold(threshold)?;
        self.wait_until(timeout, |this| this.has_reached(threshold))?;
        Ok(self.ready.len())
    }

    /// Sets the threshold at which a [`Notifier`](crate::Notifier) returns it, as for
    /// [`wait_for`](Self::wait_for). It is 1 at first.
    ///
    /// # Errors
    ///
    /// `INVALID_PARAMETER` unless `threshold` is from 1 to the [capacity](Self::capacity).
    #[doc(alias = "dapls_set_cqN_notify")]
    pub fn notify_after(&mut self, threshold: usize) -> Result<()> {
        self.check_threshold(threshold).map(|()| self.threshold = threshold)
    }

    pub(super) fn has_reached(&mut self, threshold: usize) -> Result<bool> {
        Ok(self.peek()? >= threshold || !self.ready.iter().all(Event::is_routine))
    }

    fn check_threshold(&self, threshold: usize) -> Result<()> {
        if (1..=self.capacity() as usize).contains(&threshold) {
            return Ok(());
        }
        let text = "the threshold is {}, but must be from 1 to the capacity, {}";
        let numbers = [threshold as u64, self.capacity().into()];
        Err(Error::with_numbers(ReturnType::INVALID_PARAMETER, text, numbers))
    }

    pub(crate) fn wait_until(
        &mut self,
        timeout: Duration,
        mut is_over: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let mut waiting = Waiting::new(timeout);
        while !is_over(self)? {
            waiting.pause(slice::from_mut(self))?;
        }
        Ok(())
    }

    fn arm(&mut self) {
        if self.arming == Arming::Unarmed {
            self.arming = self.cq.arm(Notify::Next).map_or(Arming::Broken, |()| Arming::Armed);
        }
    }

    /// Consumes whatever has ended a sleep.
    fn consume_wakeups(&mut self) {
        let _ = self.events.wakeup.read();
        if self.arming == Arming::Armed {
            self.arming = match self.channel.next_event(Duration::ZERO) {
                Ok(None) => Arming::Armed,
                Ok(Some(_)) => Arming::Unarmed,
                Err(_) => Arming::Broken,
            };
        }
    }
}
