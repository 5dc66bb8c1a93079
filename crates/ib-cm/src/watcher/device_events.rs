//! A context's asynchronous events, read by the watcher for whoever asks.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use ib_verbs::{Context, Event, Result};

use super::reactor::{Registration, Source};

/// From [`Manager::watch_device`](crate::Manager::watch_device). Dropping it ends the calls, though
/// one may still be under way.
#[derive(Debug)]
#[must_use]
pub struct DeviceEvents {
    pub(crate) _registration: Registration<Reader>,
}

#[derive(derive_more::Debug)]
pub(crate) struct Reader {
    pub(crate) context: Context,
    #[debug(skip)]
    pub(crate) handle: Box<dyn Fn(Result<Event>) + Send + Sync>,
}

impl Source for Reader {
    fn fd(&self) -> BorrowedFd<'_> {
        self.context.as_fd()
    }

    fn read(&self) -> Result<()> {
        let Some(event) = self.context.next_event(Duration::ZERO).transpose() else {
            return Ok(());
        };
        (self.handle)(event.clone());
        event.map(drop)
    }
}
