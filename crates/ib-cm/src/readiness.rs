//! A descriptor in place of a waker, for event loops that have no futures.

use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Wake, Waker};

use ib_sys::{Process, lock};
use ib_verbs::Result;
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::wait::os_error;

/// One of the two things that a [`Readiness`] announces. Each has a waker of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// A message, a connection or an end. It starts as ready, so that a loop makes its first call.
    Input,
    /// A send's completion, or room for another. It starts as not ready.
    Output,
}

/// Turns functions that take a waker into calls that never block, and a descriptor that is readable
/// while one of them is worth making.
///
/// The descriptor is an eventfd, which is made when it is first asked for. It suits `poll`, `epoll`
/// by level or by edge, and io_uring's poll. Do not read it. Clones are the same readiness.
///
/// ```
/// use ib_cm::{Interest, Readiness};
/// use std::task::Poll;
///
/// let readiness = Readiness::default();
/// let descriptor = readiness.descriptor()?;
/// // The descriptor is now unreadable, until the waker that this was given is woken.
/// assert_eq!(readiness.poll(Interest::Input, |_cx| Poll::<u8>::Pending), None);
/// # Ok::<(), ib_cm::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Readiness {
    signal: Arc<Signal>,
    wakers: [Waker; 2],
}

#[derive(Debug)]
struct Signal {
    flags: Mutex<Flags>,
    eventfd: OnceLock<EventFd>,
    /// A forked child shares the eventfd, and must leave it alone.
    process: Process,
}

#[derive(Clone, Copy, Debug)]
struct Flags {
    /// These two are by interest.
    ready: [bool; 2],
    enabled: [bool; 2],
    /// Writes to the eventfd that have not been read. One that lands late wakes the loop in vain,
    /// whose call then reads it.
    writes: u64,
}

impl Flags {
    fn announces(self, interest: Interest) -> bool {
        self.ready[interest as usize] && self.enabled[interest as usize]
    }

    fn is_readable(self) -> bool {
        self.announces(Interest::Input) || self.announces(Interest::Output)
    }
}

struct Raise(Arc<Signal>, Interest);

impl Wake for Raise {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.change(self.1, true, |flags| flags.ready[self.1 as usize] = true);
    }
}

impl Signal {
    /// Gives the flags as they were. Each write to the eventfd is an edge, which `is_news` asks for
    /// even if the interest was announced already.
    fn change(
        &self,
        interest: Interest,
        is_news: bool,
        change: impl FnOnce(&mut Flags),
    ) -> Option<Flags> {
        let mut flags = self.process.is_current().then(|| lock(&self.flags))?;
        let before = *flags;
        change(&mut flags);
        match self.eventfd.get() {
            Some(eventfd)
                if flags.announces(interest) && (is_news || !before.announces(interest)) =>
            {
                flags.writes += 1;
                // The thread that this wakes would otherwise wait for the lock.
                drop(flags);
                let _ = eventfd.write(1);
            }
            Some(eventfd) if flags.writes > 0 && !flags.is_readable() => {
                flags.writes = flags.writes.saturating_sub(eventfd.read().unwrap_or(0));
            }
            _ => {}
        }
        Some(before)
    }

    /// Says whether the interest was ready.
    fn set(&self, interest: Interest, is_ready: bool) -> bool {
        let before =
            self.change(interest, false, |flags| flags.ready[interest as usize] = is_ready);
        before.is_some_and(|flags| flags.ready[interest as usize])
    }
}

impl Default for Readiness {
    fn default() -> Self {
        let flags = Mutex::new(Flags { ready: [true, false], enabled: [true; 2], writes: 0 });
        let signal =
            Arc::new(Signal { flags, eventfd: OnceLock::new(), process: Process::current() });
        let waker = |interest| Arc::new(Raise(signal.clone(), interest)).into();
        Self { wakers: [Interest::Input, Interest::Output].map(waker), signal }
    }
}

impl Readiness {
    /// The descriptor to watch for reading.
    ///
    /// # Errors
    ///
    /// `Exhausted` (`EMFILE`) on the first call, if the process has no descriptor left.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.signal.process.check()?;
        let mut state = lock(&self.signal.flags);
        if let Some(eventfd) = self.signal.eventfd.get() {
            return Ok(eventfd.as_fd());
        }
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let made = EventFd::from_value_and_flags(state.is_readable().into(), flags);
        let made = made.map_err(|errno| os_error(errno).during("make a descriptor to watch"))?;
        state.writes = state.is_readable().into();
        Ok(self.signal.eventfd.get_or_init(|| made).as_fd())
    }

    /// Whether the descriptor announces an interest that is ready. Both start as enabled.
    pub fn set_enabled(&self, interest: Interest, is_enabled: bool) {
        self.signal.change(interest, false, |flags| flags.enabled[interest as usize] = is_enabled);
    }

    /// Calls `poll` with the interest's waker. After a value the interest is ready, since another
    /// may follow. After `None` it is not, until that waker is woken.
    pub fn poll<T>(
        &self,
        interest: Interest,
        poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Option<T> {
        self.attempt(interest, poll).inspect(|_| _ = self.signal.set(interest, true))
    }

    /// As [`poll`](Self::poll), but a value leaves the interest not ready. That suits a write, whose
    /// caller wants to hear of room only after a refusal.
    pub fn poll_once<T>(
        &self,
        interest: Interest,
        poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Option<T> {
        self.attempt(interest, poll).inspect(|_| _ = self.signal.set(interest, false))
    }

    fn attempt<T>(
        &self,
        interest: Interest,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Option<T> {
        let mut cx = Context::from_waker(&self.wakers[interest as usize]);
        let mut outcome = poll(&mut cx);
        // Clearing may undo a wake-up that came after that call, so it is made once more.
        if outcome.is_pending() && self.signal.set(interest, false) {
            outcome = poll(&mut cx);
        }
        match outcome {
            Poll::Ready(value) => Some(value),
            Poll::Pending => None,
        }
    }
}

/// A connection that is being made, as by [`Manager::start_connect`](crate::Manager::start_connect).
/// Dropping it withdraws the request.
///
/// Call [`try_finish`](Self::try_finish) whenever its descriptor is readable, which it is at first.
///
/// ```
/// # use {ib_cm::{ErrorKind, Options}, std::{thread, time::Duration}};
/// # let manager = ib_soft::Fabric::private()?.manager();
/// let mut connecting = manager.start_connect(([127, 0, 0, 1], 9).into(), &Options::new());
/// let outcome = loop {
///     // A real loop waits here for `connecting.descriptor()`.
///     if let Some(outcome) = connecting.try_finish() {
///         break outcome;
///     }
/// #   thread::sleep(Duration::from_millis(1));
/// };
/// assert_eq!(outcome.unwrap_err().kind(), ErrorKind::NoListener);
/// # Ok::<(), ib_cm::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[must_use]
pub struct Connecting<T> {
    #[debug(skip)]
    future: Pin<Box<dyn Future<Output = T> + Send>>,
    readiness: Readiness,
}

impl<T: 'static> Connecting<T> {
    /// Drives any `future` that needs no runtime.
    pub fn new(future: impl Future<Output = T> + Send + 'static) -> Self {
        Self { future: Box::pin(future), readiness: Readiness::default() }
    }

    /// As [`Readiness::descriptor`]. The connection will have another.
    ///
    /// # Errors
    ///
    /// As there.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.readiness.descriptor()
    }

    /// Takes the next steps, and gives the outcome if there is one yet. It does so only once.
    pub fn try_finish(&mut self) -> Option<T> {
        let outcome = self.readiness.poll(Interest::Input, |cx| self.future.as_mut().poll(cx))?;
        self.future = Box::pin(std::future::pending());
        Some(outcome)
    }
}
