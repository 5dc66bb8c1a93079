//! Sleeping on one or more dispatchers.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{hint, slice};

use ib_verbs::Notify;

use super::Dispatcher;
use crate::sys::sleep;
use crate::{Error, Result, ReturnType};

/// How long a wait polls before it sleeps: about what a wake-up costs.
const SPIN: Duration = Duration::from_micros(20);
/// The longest sleep of a dispatcher that expects something which the device may not announce.
const NAP: Duration = Duration::from_millis(2);

/// Whether the device will announce a dispatcher's next completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Alarm {
    Off,
    Set,
    /// The device is gone, which the connection manager's thread reports.
    Broken,
}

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
        if dispatchers.iter().any(|it| it.inbox.take_wake()) {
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
        } else if dispatchers.iter().any(|it| it.alarm == Alarm::Off) {
            // What completed before this is not announced, so there must be another look.
            dispatchers.iter_mut().for_each(Dispatcher::set_alarm);
        } else {
            doze(dispatchers, self.timeout - waited)?;
        }
        Ok(())
    }
}

fn doze(dispatchers: &mut [Dispatcher], mut limit: Duration) -> Result<()> {
    if dispatchers.iter().any(|it| !it.unsettled.is_empty()) {
        limit = limit.min(NAP);
    }
    let channels = dispatchers.iter().filter(|it| it.alarm == Alarm::Set);
    let bells = dispatchers.iter().map(|it| it.inbox.bell.as_fd());
    sleep(channels.map(|it| it.channel.as_fd()).chain(bells), limit)?;
    dispatchers.iter_mut().for_each(Dispatcher::hear);
    Ok(())
}

impl Dispatcher {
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

    fn set_alarm(&mut self) {
        if self.alarm == Alarm::Off {
            self.alarm = self.cq.arm(Notify::Next).map_or(Alarm::Broken, |()| Alarm::Set);
        }
    }

    /// Consumes whatever has ended a sleep.
    fn hear(&mut self) {
        self.inbox.bell.silence();
        if self.alarm == Alarm::Set {
            self.alarm = match self.channel.next_event(Duration::ZERO) {
                Ok(None) => Alarm::Set,
                Ok(Some(_)) => Alarm::Off,
                Err(_) => Alarm::Broken,
            };
        }
    }
}
