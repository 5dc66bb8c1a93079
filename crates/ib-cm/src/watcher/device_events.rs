//! A context's asynchronous events, read by the watcher for whoever asks.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use ib_verbs::{Context, Event, Result};

use super::reactor::{Reactor, Registration, Source};

type Handler = Box<dyn Fn(Result<Event>) + Send + Sync>;

/// From [`Manager::watch_device`](crate::Manager::watch_device). Dropping it ends the calls, though
/// one may still be under way.
#[derive(Debug)]
#[must_use]
pub struct DeviceEvents {
    _registration: Registration<Reader>,
}

impl DeviceEvents {
    pub(crate) fn new(reactor: &Arc<Reactor>, context: &Context, handle: Handler) -> Result<Self> {
        let reader = Arc::new(Reader { context: context.clone(), handle });
        Ok(Self { _registration: reactor.register(reader)? })
    }
}

#[derive(derive_more::Debug)]
struct Reader {
    context: Context,
    #[debug(skip)]
    handle: Handler,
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
