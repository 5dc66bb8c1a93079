//! Many completion channels on one descriptor.
//!
//! A dispatcher has one of the device's channels, and a thread that sorts its announcements into
//! inboxes by CQ. An inbox acts as a channel, and gets a descriptor only if one is asked of it.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::Duration;

use ib_sys::{Process, ServiceThread, lock, spawn_service};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::{Error, Events, Handle, ObjectId, Result};

/// Shares one completion channel among many. It must not be used or dropped in a forked child,
/// but for [`fd`](Self::fd).
#[derive(Debug)]
pub struct Dispatcher {
    shared: Arc<Shared>,
    handle: Handle,
    process: Process,
    thread: Option<ServiceThread>,
    /// Always readable. An inbox that can get no descriptor lends this one, so that whoever watches
    /// it comes to read the error.
    ready: EventFd,
}

#[derive(Debug)]
struct Shared {
    channel: Box<dyn Events<ObjectId>>,
    stop: EventFd,
    /// Locked before any inbox.
    routes: Mutex<Routes>,
}

#[derive(Debug, Default)]
struct Routes {
    inboxes: HashMap<ObjectId, Arc<Inbox>>,
    /// Why the channel gives no more announcements.
    failure: Option<Error>,
}

/// The announcements of some CQs.
#[derive(Debug, Default)]
pub struct Inbox {
    state: Mutex<InboxState>,
    filled: Condvar,
    /// Readable while `state` has something to report. It is set with `state` locked.
    fd: OnceLock<Option<EventFd>>,
}

#[derive(Debug, Default)]
struct InboxState {
    announcements: VecDeque<ObjectId>,
    failure: Option<Error>,
}

impl InboxState {
    fn is_idle(&self) -> bool {
        self.announcements.is_empty() && self.failure.is_none()
    }
}

impl Dispatcher {
    /// Starts the thread for a channel that a provider has just made.
    ///
    /// # Errors
    ///
    /// [`Exhausted`](crate::ErrorKind::Exhausted) if the process can have no more descriptors
    /// (`EMFILE`) or threads (`EAGAIN`).
    pub fn start((handle, channel): (Handle, Box<dyn Events<ObjectId>>)) -> Result<Self> {
        let (stop, ready) = (event_fd(0)?, event_fd(1)?);
        let shared = Arc::new(Shared { channel, stop, routes: Mutex::default() });
        let served = shared.clone();
        let thread = spawn_service("ib-channels", move || served.run())?;
        Ok(Self { shared, handle, process: Process::current(), thread: Some(thread), ready })
    }

    /// The channel that the device announces on.
    pub fn handle(&self) -> Handle {
        self.handle
    }

    /// Sends the announcements of `cq` to `inbox` from now on.
    pub fn route(&self, cq: ObjectId, inbox: &Arc<Inbox>) {
        let mut routes = lock(&self.shared.routes);
        routes.failure.iter().for_each(|failure| inbox.fail(failure));
        routes.inboxes.insert(cq, inbox.clone());
    }

    /// Forgets a destroyed CQ and, as the kernel does, its unread announcements.
    pub fn forget(&self, cq: ObjectId) {
        if let Some(inbox) = lock(&self.shared.routes).inboxes.remove(&cq) {
            inbox.change(|state| state.announcements.retain(|&it| it != cq));
        }
    }

    /// Waits up to `timeout` for an announcement in `inbox`.
    ///
    /// # Errors
    ///
    /// Once the inbox is empty, the error that has ended the channel, as from [`Events::next`], or
    /// that kept [`fd`](Self::fd) from making a descriptor. A timeout gives `None`.
    pub fn next(&self, inbox: &Inbox, timeout: Duration) -> Result<Option<ObjectId>> {
        if !timeout.is_zero() {
            drop(inbox.filled.wait_timeout_while(lock(&inbox.state), timeout, |it| it.is_idle()));
        }
        if lock(&inbox.state).is_idle() {
            // The device may have announced what the thread has not yet seen.
            self.shared.sort();
        }
        inbox.change(|state| match state.announcements.pop_front() {
            None => state.failure.clone().map_or(Ok(None), Err),
            cq => Ok(cq),
        })
    }

    /// A descriptor that is readable while [`next`](Self::next) would not wait.
    pub fn fd<'a>(&'a self, inbox: &'a Inbox) -> BorrowedFd<'a> {
        // A forked child must take no lock, and finds its error by reading.
        if inbox.fd.get().is_none() && self.process.is_current() {
            let mut state = lock(&inbox.state);
            inbox.fd.get_or_init(|| {
                let made = event_fd((!state.is_idle()).into());
                made.map_err(|error| state.failure = Some(error)).ok()
            });
            inbox.filled.notify_all();
        }
        inbox.fd.get().and_then(Option::as_ref).unwrap_or(&self.ready).as_fd()
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        if self.shared.stop.write(1).is_ok() {
            self.thread.take().into_iter().for_each(ServiceThread::join);
        }
    }
}

impl Shared {
    fn run(&self) {
        loop {
            let fds = [self.stop.as_fd(), self.channel.as_fd()];
            let mut fds = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            match poll(&mut fds, PollTimeout::NONE) {
                Ok(_) if fds[0].any() == Some(true) => return,
                Ok(_) | Err(Errno::EINTR) if self.sort() => {}
                Ok(_) | Err(Errno::EINTR) => return,
                Err(errno) => return lock(&self.routes).fail(Error::from_errno(errno as i32)),
            }
        }
    }

    /// Moves the waiting announcements to their inboxes, and tells whether more can come.
    fn sort(&self) -> bool {
        // The lock covers the read, so that no announcement is ever between channel and inbox.
        let mut routes = lock(&self.routes);
        while routes.failure.is_none() {
            match self.channel.next() {
                Ok(Some(cq)) => {
                    let inbox = routes.inboxes.get(&cq);
                    inbox.inspect(|it| it.change(|state| state.announcements.push_back(cq)));
                }
                Ok(None) => return true,
                Err(error) => routes.fail(error.during("read a completion event")),
            }
        }
        false
    }
}

impl Routes {
    fn fail(&mut self, error: Error) {
        self.inboxes.values().for_each(|inbox| inbox.fail(&error));
        self.failure = Some(error);
    }
}

impl Inbox {
    fn fail(&self, error: &Error) {
        self.change(|state| state.failure = Some(error.clone()));
    }

    /// Changes the state, and keeps the sleepers and the descriptor in step with it.
    fn change<T>(&self, change: impl FnOnce(&mut InboxState) -> T) -> T {
        let mut state = lock(&self.state);
        let was_idle = state.is_idle();
        let outcome = change(&mut state);
        let fd = self.fd.get().and_then(Option::as_ref);
        // Neither call can fail: the count is far from its limit, and above 0 when it is read.
        if !state.is_idle() {
            // Each write is an edge for a watcher that wants those.
            let _ = fd.map(|fd| fd.write(1));
            drop(state);
            self.filled.notify_all();
        } else if !was_idle {
            let _ = fd.map(EventFd::read);
        }
        outcome
    }
}

fn event_fd(count: u32) -> Result<EventFd> {
    let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
    EventFd::from_value_and_flags(count, flags)
        .map_err(|errno| Error::from_errno(errno as i32).during("make a channel's descriptor"))
}
