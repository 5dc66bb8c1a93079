//! A region in equal pages.

use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use ib_sys::lock;
use ib_verbs::{Error, ErrorKind, Failure, Result};

use super::kind::Owned;
use super::{Region, Registration};
use crate::remote::RemoteRegion;
use crate::waiting::{Ticket, Waiters, Waiting};

/// A region in pages of one length. Clones are the same pool.
///
/// A page comes back when it is dropped. If a transfer has it, that is as soon as the adapters are
/// done with it, however the transfer ends. Taking and returning pages makes no system call, unless
/// a thread has to sleep. A page keeps whatever it held.
///
/// The pool knows only this side's transfers. Keep a page whose offset a peer has been given until
/// that peer's transfer has [landed](crate::Peer::landed), or the connection has ended.
///
/// ```
/// # let domain = ib_transfer::Domain::open("", &ib_soft::Fabric::private()?.devices())?;
/// let pool = domain.region().allocate(64 << 12)?.into_pool(4096)?;
/// let mut pages = pool.try_take(3)?;
/// pages[2].fill(1);
/// assert_eq!((pages[2].offset(), pool.available()), (8192, 61));
/// drop(pages);
/// assert_eq!(pool.available(), 64);
/// # Ok::<(), ib_transfer::Error>(())
/// ```
pub struct Pool<K = Owned> {
    shared: Arc<Pages>,
    kind: PhantomData<fn() -> K>,
}

/// One page of a [`Pool`], to which it returns when it is dropped. Its [kind](crate::kind) decides
/// what it lends.
pub struct Page<K = Owned> {
    pool: Arc<Pages>,
    offset: usize,
    kind: PhantomData<fn() -> K>,
}

struct Pages {
    registration: Arc<Registration>,
    page_len: usize,
    count: usize,
    state: Mutex<State>,
}

struct State {
    /// Offsets, in the order of their return, which keeps neighbours together.
    free: VecDeque<usize>,
    waiters: Waiters<()>,
    /// How many the first waiter wants, unless it has been woken.
    wanted: usize,
}

impl<K> Region<K> {
    /// Divides it into pages of `page_len` bytes. A shorter rest is left unused.
    ///
    /// # Errors
    ///
    /// `InvalidInput` unless there is at least one page.
    pub fn into_pool(self, page_len: usize) -> Result<Pool<K>, Failure<Self>> {
        let Some(count @ 1..) = self.size().checked_div(page_len) else {
            let text = "pages of {} bytes make no pool of a region of {}";
            return Err(Error::out_of_bounds(text, page_len, self.size()).returning(self));
        };
        let mut free = VecDeque::new();
        if free.try_reserve_exact(count).is_err() {
            let text = "there is no memory to list {} pages";
            return Err(
                Error::with_numbers(ErrorKind::Exhausted, text, [count as u64, 0]).returning(self)
            );
        }
        free.extend((0..count).map(|page| page * page_len));
        let state = Mutex::new(State { free, waiters: Waiters::new(), wanted: usize::MAX });
        let shared = Arc::new(Pages { registration: self.registration, page_len, count, state });
        Ok(Pool { shared, kind: PhantomData })
    }
}

impl<K> Pool<K> {
    /// Takes `count` pages, once they are free. Those who wait are served in turn.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the pool has fewer in all.
    pub fn take(&self, count: usize) -> Waiting<'_, Vec<Page<K>>> {
        let poll = move |ticket, waker: &Waker| self.poll_take(count, Some((ticket, waker)));
        let leave = |ticket| drop(self.shared.change(|state| state.leave(ticket)));
        Waiting::new("too few pages came back within {} ms", poll, leave)
    }

    /// Takes `count` pages now, or none.
    ///
    /// # Errors
    ///
    /// As for [`take`](Self::take), and `Full` if too few are free or others wait for them.
    pub fn try_take(&self, count: usize) -> Result<Vec<Page<K>>> {
        match self.poll_take(count, None) {
            Poll::Ready(pages) => pages,
            Poll::Pending => {
                let text = "{} pages are not to be had; {} are free";
                let numbers = [count, self.available()].map(|it| it as u64);
                Err(Error::with_numbers(ErrorKind::Full, text, numbers))
            }
        }
    }

    fn poll_take(
        &self,
        count: usize,
        waiter: Option<(Ticket, &Waker)>,
    ) -> Poll<Result<Vec<Page<K>>>> {
        self.shared.registration.adapters.process.check().map_err(Error::from)?;
        if count > self.capacity() {
            let text = "{} pages were asked of a pool of {}";
            return Poll::Ready(Err(Error::out_of_bounds(text, count, self.capacity())));
        }
        let mut state = lock(&self.shared.state);
        let is_own = |first| waiter.is_some_and(|(ticket, _)| ticket <= first);
        let is_first = state.waiters.first(()).is_none_or(|(first, _)| is_own(first));
        if is_first && count <= state.free.len() {
            let page = |offset| Page { pool: self.shared.clone(), offset, kind: PhantomData };
            return Poll::Ready(Ok(state.free.drain(..count).map(page).collect()));
        }
        if let Some((ticket, waker)) = waiter {
            let _spent = state.waiters.join((), ticket, waker);
            state.wanted = if is_first { count } else { state.wanted };
            drop(state);
        }
        Poll::Pending
    }

    /// How many pages are free.
    pub fn available(&self) -> usize {
        self.shared.change(|state| state.free.len()).unwrap_or(0)
    }

    /// How many pages it has in all.
    pub fn capacity(&self) -> usize {
        self.shared.count
    }

    /// The length of a page in bytes.
    pub fn page_len(&self) -> usize {
        self.shared.page_len
    }

    /// The descriptor of the whole region, in which each page has its [offset](Page::offset).
    pub fn remote(&self) -> RemoteRegion {
        self.shared.registration.remote.clone()
    }

    /// Undoes [`Region::into_pool`].
    ///
    /// # Errors
    ///
    /// `Busy` while a page is out or the pool has clones.
    pub fn into_region(self) -> Result<Region<K>, Failure<Self>> {
        Arc::try_unwrap(self.shared).map(|it| Region::new(it.registration)).map_err(|shared| {
            let error = Error::new(ErrorKind::Busy, "the pool has clones, or a page is out");
            error.returning(Self { shared, kind: PhantomData })
        })
    }
}

impl Pages {
    /// Then wakes the first waiter, if that can go on. A forked child must not touch the lock.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> Option<T> {
        self.registration.adapters.process.check().ok()?;
        let mut state = lock(&self.state);
        let outcome = change(&mut state);
        if state.free.len() >= state.wanted {
            state.wanted = usize::MAX;
            let first = state.waiters.first(()).map(|(_, waker)| waker.clone());
            drop(state);
            first.into_iter().for_each(Waker::wake);
        }
        Some(outcome)
    }
}

impl State {
    /// The next in line is woken, to say what it wants.
    fn leave(&mut self, ticket: Ticket) -> Option<Waker> {
        self.waiters.leave((), ticket).inspect(|_| self.wanted = 0)
    }
}

impl<K> Page<K> {
    /// Where it begins in its region, which is how a peer names it.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset as u64
    }

    /// The length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.pool.page_len
    }

    #[inline]
    pub(super) fn registration(&self) -> &Arc<Registration> {
        &self.pool.registration
    }
}

impl<K> Drop for Page<K> {
    fn drop(&mut self) {
        self.pool.change(|state| state.free.push_back(self.offset));
    }
}

impl<K> Clone for Pool<K> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), kind: PhantomData }
    }
}

impl<K> fmt::Debug for Pool<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({} pages of {} bytes)", self.capacity(), self.page_len())
    }
}

impl<K> fmt::Debug for Page<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Page({} bytes at {})", self.size(), self.offset)
    }
}
