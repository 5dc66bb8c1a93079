//! The watcher's loop: descriptors, and the tasks between them.

use std::collections::HashMap;
use std::fmt::Debug;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use ib_sys::{Process, lock};
use ib_verbs::{Error, ErrorKind, Result};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use super::tasks::Tasks;
use crate::wait::os_error;

/// A descriptor that the watcher reads.
pub(crate) trait Source: Debug + Send + Sync {
    fn fd(&self) -> BorrowedFd<'_>;

    /// Takes one event, so that no source can starve another. After an error it is read no more.
    fn read(&self) -> Result<()>;
}

impl Source for Tasks {
    fn fd(&self) -> BorrowedFd<'_> {
        self.interrupt.as_fd()
    }

    fn read(&self) -> Result<()> {
        let _ = self.interrupt.read();
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Reactor {
    pub(crate) tasks: Arc<Tasks>,
    /// By token.
    sources: Mutex<HashMap<u64, Weak<dyn Source>>>,
    last_token: AtomicU64,
    epoll: Epoll,
    process: Process,
}

impl Reactor {
    pub(super) fn new() -> Result<Arc<Self>> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map_err(os_error)?;
        let (tasks, (sources, last_token)) = (Tasks::new()?, Default::default());
        let reactor = Self { tasks, sources, last_token, epoll, process: Process::current() };
        reactor.add(&reactor.tasks)?;
        Ok(Arc::new(reactor))
    }

    /// Reads `source` until the registration is dropped.
    pub(crate) fn register<S: Source + 'static>(
        self: &Arc<Self>,
        source: Arc<S>,
    ) -> Result<Registration<S>> {
        let token = self.add(&source)?;
        Ok(Registration { source, token, reactor: self.clone() })
    }

    /// Reads `source` for as long as both live.
    pub(super) fn add<S: Source + 'static>(&self, source: &Arc<S>) -> Result<u64> {
        let (token, mut sources) = (self.last_token.fetch_add(1, Relaxed), lock(&self.sources));
        let interest = EpollEvent::new(EpollFlags::EPOLLIN, token);
        self.epoll.add(source.fd(), interest).map_err(os_error)?;
        sources.insert(token, Arc::downgrade(source) as Weak<dyn Source>);
        Ok(token)
    }

    /// Runs until it is stopped or fails, and says which.
    pub(super) fn run(&self) -> Error {
        let mut ready = [EpollEvent::empty(); 8];
        while let Some(limit) = self.tasks.turn() {
            let limit = EpollTimeout::try_from(limit.as_nanos().div_ceil(1_000_000));
            let count = match self.epoll.wait(&mut ready, limit.unwrap_or(EpollTimeout::MAX)) {
                Err(Errno::EINTR) => 0,
                Err(errno) => return os_error(errno).during("wait for events"),
                Ok(count) => count,
            };
            self.tasks.note_awake();
            ready[..count].iter().for_each(|event| self.read(event.data()));
        }
        Error::new(ErrorKind::Disconnected, "the connection manager has been dropped")
    }

    fn read(&self, token: u64) {
        let source = lock(&self.sources).get(&token).and_then(Weak::upgrade);
        if let Some(source) = source.filter(|source| source.read().is_err()) {
            let _ = self.epoll.delete(source.fd());
        }
    }
}

/// From [`Reactor::register`].
#[derive(Debug)]
pub(crate) struct Registration<S: Source> {
    pub(crate) source: Arc<S>,
    token: u64,
    reactor: Arc<Reactor>,
}

impl<S: Source> Drop for Registration<S> {
    fn drop(&mut self) {
        // A child shares its parent's epoll instance.
        if self.reactor.process.is_current() {
            let _ = self.reactor.epoll.delete(self.source.fd());
            lock(&self.reactor.sources).remove(&self.token);
        }
    }
}
