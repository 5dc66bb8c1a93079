//! A list of work requests, and the call that posts it.

use std::ffi::c_int;
use std::ptr;

use ib_provider::{Error, ErrorKind, Handle, Refusal};
use ib_uverbs::abi::Sge;

use crate::abi::{RecvWr, SendWr};
use crate::context::{Post, pointer};
use crate::doorbell::Doorbell;
use crate::library::status;
use crate::workarounds::Workarounds;

/// The most requests in one call. It bounds the memory that an end sets aside.
const BATCH: usize = 64;

/// A work request, which C links into lists.
pub(crate) trait Linked: Copy + Default {
    fn link(&mut self, next: usize);
}

impl Linked for SendWr {
    #[inline(always)]
    fn link(&mut self, next: usize) {
        self.next = next;
    }
}

impl Linked for RecvWr {
    #[inline(always)]
    fn link(&mut self, next: usize) {
        self.next = next;
    }
}

/// A work request, and a place for its one scatter entry. As in a C program, a post sets only the
/// members that its opcode uses.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Entry<W> {
    pub(crate) wr: W,
    pub(crate) sge: Sge,
}

pub(crate) struct List<W> {
    pub(crate) queue: Handle,
    post: Post<W>,
    pub(crate) workarounds: Workarounds,
    /// Between posts, each leads to the next.
    entries: Box<[Entry<W>]>,
    /// How many of those may be used: none, once there is `poison`.
    room: usize,
    /// A send queue's.
    doorbell: Option<Doorbell>,
    /// Why a doorbell failed. The queue takes nothing more after that.
    poison: Option<Error>,
}

impl<W: Linked> List<W> {
    pub(crate) fn new(
        (queue, post): (Handle, Post<W>),
        workarounds: Workarounds,
        depth: u32,
        doorbell: Option<Doorbell>,
    ) -> Self {
        let room = (depth as usize).clamp(1, BATCH);
        let mut entries: Box<[Entry<W>]> = vec![Entry::default(); room].into();
        let first = entries.as_mut_ptr().expose_provenance();
        for (index, entry) in entries.iter_mut().enumerate() {
            entry.wr.link(first + (index + 1) * size_of::<Entry<W>>());
        }
        Self { queue, post, workarounds, entries, room, doorbell, poison: None }
    }

    /// Up to `len` entries to be filled.
    #[inline(always)]
    pub(crate) fn entries(&mut self, len: usize) -> &mut [Entry<W>] {
        // SAFETY: `room` is at most their number.
        unsafe { self.entries.get_unchecked_mut(..len.min(self.room)) }
    }

    /// Posts `requests`, as `write` makes them, in as many calls as that takes.
    ///
    /// # Safety
    ///
    /// As for [`submit`](Self::submit).
    pub(crate) unsafe fn post<R>(
        &mut self,
        requests: &[R],
        write: impl Fn(&mut W, &R, Workarounds),
    ) -> Result<(), Refusal> {
        let (workarounds, mut before) = (self.workarounds, 0);
        for chunk in requests.chunks(self.entries.len()) {
            self.check(before)?;
            self.entries
                .iter_mut()
                .zip(chunk)
                .for_each(|(to, from)| write(&mut to.wr, from, workarounds));
            // SAFETY: the contract is the same.
            unsafe { self.submit(chunk.len()) }
                .map_err(|refusal| Refusal { accepted: before + refusal.accepted, ..refusal })?;
            before += chunk.len();
        }
        Ok(())
    }

    /// Fails once a doorbell has, after so many requests have been `accepted`.
    pub(crate) fn check(&self, accepted: usize) -> Result<(), Refusal> {
        self.poison.clone().map_or(Ok(()), |error| Err(Refusal { accepted, error }))
    }

    /// Posts the first `count` entries.
    ///
    /// # Safety
    ///
    /// The queue must be live. There must be that many entries and at least one, each fit to be posted.
    #[inline(always)]
    pub(crate) unsafe fn submit(&mut self, count: usize) -> Result<(), Refusal> {
        // SAFETY: the contract is the same.
        unsafe {
            match self.call(0, count) {
                (0, 0) => Ok(()),
                outcome => self.explain(outcome, count),
            }
        }
    }

    /// Posts the entries from `start` up to `end`. The result is the driver's code, and the address of
    /// the request that it blames.
    ///
    /// # Safety
    ///
    /// As for [`submit`](Self::submit).
    #[inline(always)]
    unsafe fn call(&mut self, start: usize, end: usize) -> (c_int, usize) {
        let (first, mut bad) = (self.entries.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the contract is the same. An entry begins with its work request.
        unsafe {
            let (last, after) = (first.add(end - 1), first.add(end).expose_provenance());
            (*last).wr.link(0);
            let code = (self.post)(pointer(self.queue), first.add(start).cast(), &mut bad);
            (*last).wr.link(after);
            (code, bad.addr())
        }
    }

    /// Goes on with a post of `count` entries, whose [call](Self::call) has failed or blamed one.
    ///
    /// # Safety
    ///
    /// As for [`submit`](Self::submit).
    #[cold]
    unsafe fn explain(&mut self, mut outcome: (c_int, usize), count: usize) -> Result<(), Refusal> {
        let mut start = 0;
        loop {
            let (code, bad) = outcome;
            // The device can see every request before the one that is blamed, if any is.
            let blamed = bad.wrapping_sub(self.entries.as_ptr().addr()) / size_of::<Entry<W>>();
            let seen = blamed.clamp(start, count);
            match status(code) {
                Ok(()) if !self.workarounds.hides_refusals() => return Ok(()),
                // The next call posts a request that was refused in silence first, to learn why.
                Ok(()) if seen > start => {}
                Ok(()) => return Err(refusal(start, Error::from_errno(libc::EINVAL))),
                Err(error)
                    if seen == count
                        || (seen > start && self.doorbell.is_some() && is_doorbells(&error)) =>
                {
                    // SAFETY: the queue is live.
                    unsafe { self.recover(error) }
                }
                Err(error) => return Err(refusal(seen, error)),
            }
            if seen == count {
                return Ok(());
            }
            self.check(seen)?;
            // SAFETY: the contract is the same.
            (start, outcome) = (seen, unsafe { self.call(seen, count) });
        }
    }

    /// Deals with a doorbell that has failed with `error`.
    ///
    /// # Safety
    ///
    /// The queue must be live.
    #[cold]
    pub(crate) unsafe fn recover(&mut self, error: Error) {
        self.poison = match &self.doorbell {
            // SAFETY: the doorbell is this queue's.
            Some(doorbell) => unsafe { doorbell.recover(error) }.err(),
            None => Some(error.during("post after a failed doorbell")),
        };
        self.room = if self.poison.is_some() { 0 } else { self.room };
    }
}

/// Only a doorbell fails in these ways.
pub(crate) fn is_doorbells(error: &Error) -> bool {
    matches!(error.errno(), Some(libc::EACCES | libc::EIO | libc::ENOTCONN))
}

#[cold]
pub(crate) fn refusal(accepted: usize, error: Error) -> Refusal {
    let error = match error.errno() {
        Some(libc::ENOMEM) => Error::new(ErrorKind::Full, "the device's queue is full"),
        _ => error.during("post the request"),
    };
    Refusal { accepted, error }
}
