//! Waiting, as a future or on this thread.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use ib_verbs::{Error, Result};

/// How long a thread polls before it sleeps, which spares a quick exchange two wake-ups.
pub(crate) const SPIN: Duration = Duration::from_micros(50);

/// Something that will come: await it, or [`wait`](Self::wait) for it on this thread.
///
/// # Cancel safety
///
/// Dropping it takes nothing and loses nothing.
#[must_use = "it does nothing until it is awaited or waited for"]
pub struct Waiting<'a, T> {
    future: Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>,
    /// For a timeout, with a `{}` for the milliseconds.
    late: &'static str,
}

impl<'a, T> Waiting<'a, T> {
    /// Polls with a ticket of its own, and says that it `leave`s however it ends.
    pub(crate) fn new(
        late: &'static str,
        mut poll: impl FnMut(Ticket, &Waker) -> Poll<Result<T>> + Send + 'a,
        leave: impl FnMut(Ticket) + Send + 'a,
    ) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let future = Box::pin(async move {
            let place = Place(Ticket(NEXT.fetch_add(1, Relaxed)), leave);
            let ticket = place.0;
            poll_fn(|cx| poll(ticket, cx.waker())).await
        });
        Self { future, late }
    }

    /// Waits up to `timeout`.
    ///
    /// # Errors
    ///
    /// `TimedOut` after that, and otherwise those of the call that it came from.
    pub fn wait(mut self, timeout: Duration) -> Result<T> {
        let start = Instant::now();
        let outcome = ib_sys::block(timeout, |cx| {
            loop {
                match self.future.as_mut().poll(cx) {
                    Poll::Pending if start.elapsed() < SPIN.min(timeout) => thread::yield_now(),
                    polled => return polled,
                }
            }
        });
        outcome.unwrap_or_else(|| Err(Error::timed_out(self.late, timeout)))
    }
}

impl<T> Future for Waiting<'_, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        self.future.as_mut().poll(cx)
    }
}

impl<T> fmt::Debug for Waiting<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Waiting")
    }
}

/// Orders those who wait, by when they began.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

struct Place<F: FnMut(Ticket)>(Ticket, F);

impl<F: FnMut(Ticket)> Drop for Place<F> {
    fn drop(&mut self) {
        self.1(self.0);
    }
}

/// A queue of waiters for each key.
///
/// A waker that it gives back must be dropped under no lock, since it may be the last owner of its task.
pub(crate) struct Waiters<K>(BTreeMap<(K, Ticket), Waker>);

impl<K: Copy + Ord> Waiters<K> {
    pub(crate) fn new() -> Self {
        Self(BTreeMap::new())
    }

    #[must_use]
    pub(crate) fn join(&mut self, key: K, ticket: Ticket, waker: &Waker) -> Option<Waker> {
        self.0.insert((key, ticket), waker.clone())
    }

    #[must_use]
    pub(crate) fn leave(&mut self, key: K, ticket: Ticket) -> Option<Waker> {
        self.0.remove(&(key, ticket))
    }

    pub(crate) fn first(&self, key: K) -> Option<(Ticket, &Waker)> {
        let first = self.0.range((key, Ticket(0))..=(key, Ticket(u64::MAX))).next();
        first.map(|((_, ticket), waker)| (*ticket, waker))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Waker> {
        self.0.values()
    }
}
