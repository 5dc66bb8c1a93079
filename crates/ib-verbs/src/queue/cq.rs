//! The completion queue, which holds posted buffers until it gives them back.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, hint, thread};

use super::Completion;
use super::account::Role;
use super::backlog::Backlog;
use super::lane::Lane;
use super::ledger::Ledger;
use super::patrol::Patrol;
use super::ready::{Ready, front};
use super::scratch::Scratch;
use crate::object::Object;
use crate::provider::Completions;
use crate::ring::rarely;
use crate::sys::Deadline;
use crate::{
    CompletionChannel, Context, CqOptions, Error, ErrorKind, Notify, ObjectId, Result, raw,
};

/// How long [`CompletionQueue::wait`] polls before it sleeps: about what a wake-up costs.
const SPIN: Duration = Duration::from_micros(20);
/// The longest pause between polls, for a queue that cannot sleep on a channel.
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// How long a wait lasts before it looks for requests that were posted to a failed queue pair.
const SWEEP: Duration = Duration::from_millis(10);

/// Where requests complete and their buffers come back.
///
/// It cannot overflow: each outstanding request, signalled or not, holds one entry, and a post
/// that finds none left is refused as [`Full`](ErrorKind::Full).
///
/// When a queue pair is dropped, its outstanding requests come back here as flushed. When the CQ
/// is dropped, the buffers in it are freed as soon as its queue pairs are gone.
#[doc(alias = "ibv_cq")]
pub struct CompletionQueue {
    pub(super) raw: raw::CompletionQueue,
    pub(super) ledger: Ledger,
    pub(super) scratch: Scratch,
    pub(super) backlog: Backlog,
    pub(super) ready: Ready,
    patrol: Patrol,
    channel: Option<CompletionChannel>,
}

/// A work queue's place in its CQ's ledger.
#[derive(Clone, Copy, Debug)]
pub(super) struct Seat {
    cq: ObjectId,
    account: u32,
    /// `cq` again if the account is 0, and otherwise no CQ's id, so that one comparison tests both.
    first_of: ObjectId,
}

impl CompletionQueue {
    pub(crate) fn new(context: &Context, options: &CqOptions) -> Result<Self> {
        let raw = raw::CompletionQueue::new(context, options)?;
        let ((ledger, scratch, backlog, ready, patrol), channel) =
            (Default::default(), options.channel.clone());
        let mut cq = Self { raw, ledger, scratch, backlog, ready, patrol, channel };
        cq.take_capacity();
        Ok(cq)
    }

    /// The id by which events name it.
    pub fn id(&self) -> ObjectId {
        self.raw.id()
    }

    /// How many requests may be outstanding, which may be more than was asked for.
    pub fn capacity(&self) -> u32 {
        self.ledger.capacity()
    }

    /// How many requests have been posted and not yet polled.
    pub fn outstanding(&self) -> u32 {
        self.ledger.visible() + self.ready.len() as u32
    }

    /// The channel on which it announces completions, if it has one.
    pub fn channel(&self) -> Option<&CompletionChannel> {
        self.channel.as_ref()
    }

    /// Takes the next completion, if there is one.
    ///
    /// A request may be posted to a queue pair that has failed without anyone's knowing, and some
    /// devices then overlook it. So once polls have found nothing for 100 ms after a queue's last
    /// post, one of them asks the device for its state, and brings such requests back as flushed.
    /// Up to 256 quick polls share a reading of the clock, so a caller that spins and then slows
    /// down may need that many more.
    #[inline(always)]
    #[doc(alias = "ibv_poll_cq")]
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        if self.backlog.is_clear()
            && let Completions::Ring(ring) = &mut self.raw.end
            && let Ok(batch) = ring.batch(1)
        {
            if let Some(wc) = front(&batch) {
                if let Some(completion) = self.ledger.settle_usual(wc) {
                    batch.finish_one();
                    return Ok(Some(completion));
                }
            } else if self.patrol.lets_pass() {
                return Ok(None);
            }
        }
        rarely();
        self.make_ready(1, &mut true)?;
        Ok(self.ready.pop())
    }

    /// Hands up to `max` completions to `each`, and counts them. The queue was empty if that is 0.
    ///
    /// It is quickest with messages for the first receive queue that was made on this CQ. If `each`
    /// panics, the completions that it has not been given wait for the next poll.
    ///
    /// The queue is borrowed meanwhile, so `each` can neither post nor stop the batch. Gather what
    /// is to be posted again, and keep the first failure:
    ///
    /// ```
    /// # use ib_verbs::{CompletionQueue, Receive, RecvQueue, Result};
    /// fn drain(queue: &mut RecvQueue, cq: &mut CompletionQueue, again: &mut Vec<Receive>) -> Result<()> {
    ///     let mut failure = None;
    ///     cq.poll_batch(32, |completion| match completion.finish() {
    ///         Ok(message) => again.push(message.into()),
    ///         Err(error) => failure = failure.take().or(Some(error)),
    ///     })?;
    ///     if let Some(failure) = failure {
    ///         return Err(failure.into());
    ///     }
    ///     queue.post_batch(cq, again).map(drop)
    /// }
    /// ```
    #[inline(always)]
    pub fn poll_batch(&mut self, max: usize, mut each: impl FnMut(Completion)) -> Result<usize> {
        let (mut left, mut ask) = (max, true);
        loop {
            let mut lane = Lane::open(self, left);
            // This is the one call of `each`, so it gets inlined, in a loop with no other call.
            while let Some(completion) = lane.next() {
                each(completion);
            }
            let (taken, more) = lane.close();
            left -= taken;
            if left == 0
                || (!more && (taken > 0 || self.patrol.lets_pass()))
                || (taken == 0 && !self.make_ready(left, &mut ask)?)
            {
                return Ok(max - left);
            }
        }
    }

    /// Settles up to `max` completions of any sort to be handed out. Says whether there are any.
    #[inline(never)]
    fn make_ready(&mut self, max: usize, ask: &mut bool) -> Result<bool> {
        let Self { raw, ledger, backlog, ready, .. } = self;
        ready.fill(raw, backlog, ledger, max, ask).inspect_err(|_| backlog.divert())?;
        if ready.len() > 0 {
            return Ok(true);
        }
        if self.patrol.lets_pass() { Ok(false) } else { self.go_on_patrol(max) }
    }

    /// Sweeps if it is time to, and makes ready what that brings back.
    #[cold]
    #[inline(never)]
    fn go_on_patrol(&mut self, max: usize) -> Result<bool> {
        if !self.patrol.is_due() {
            return Ok(false);
        }
        if self.raw.object.context.quirks().flushes_late_requests {
            self.patrol.stand_down();
        } else if self.ledger.is_unswept() {
            self.sweep(true);
            return self.make_ready(max, &mut true);
        }
        Ok(false)
    }

    /// Waits for the next completion, or fails with [`TimedOut`](ErrorKind::TimedOut).
    /// `Duration::MAX` waits for ever.
    ///
    /// It polls for a moment and then sleeps. A queue with a channel to itself sleeps on that, and
    /// consumes its announcements; any other wakes to poll at least every millisecond.
    ///
    /// A wait that lasts 10 ms brings back the requests that the device has [overlooked](Self::poll).
    ///
    /// Only the device wakes a sleeper. So if another thread drops an SRQ, or a queue pair whose
    /// sends are all unsignalled, those flushes appear at the next poll and not during this sleep.
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion> {
        if let Some(completion) = self.poll()? {
            return Ok(completion);
        }
        let (start, deadline) = (Instant::now(), Deadline::after(timeout));
        let mut armed = false;
        loop {
            // Read before the poll, so that a thread that was held up still looks once more.
            let (waited, last_try) = (start.elapsed(), deadline.has_passed());
            if let Some(completion) = self.poll()? {
                return Ok(completion);
            }
            // One count is the channel's own, and one this queue's.
            let own = self.channel.as_ref().filter(|it| Arc::strong_count(&it.0.users) == 2);
            match own {
                _ if last_try => return Err(timed_out(timeout)),
                _ if waited < SPIN => hint::spin_loop(),
                _ if waited >= SWEEP && self.ledger.is_unswept() => self.sweep(false),
                Some(channel) if armed => {
                    let unswept = self.ledger.is_unswept();
                    let limit = if unswept { SWEEP } else { Duration::MAX };
                    armed = channel.next_event(deadline.left().min(limit))?.is_none();
                }
                Some(_) => armed = self.arm(Notify::Next).map(|()| true)?,
                None => thread::sleep((waited / 4).min(LONGEST_NAP).min(deadline.left())),
            }
        }
    }

    /// As [`poll`](Self::poll), but on an empty queue it looks for overlooked requests at once.
    /// That costs a command for each queue pair posted to.
    #[doc(hidden)]
    pub fn poll_thoroughly(&mut self) -> Result<Option<Completion>> {
        if let Some(completion) = self.poll()? {
            return Ok(Some(completion));
        }
        self.sweep(false);
        self.poll()
    }

    /// The last poll must have found nothing.
    fn sweep(&mut self, patient: bool) {
        let sends_too = self.raw.object.context.quirks().abandons_late_sends;
        self.ledger.sweep(patient, sends_too, |qp| qp.flush_if_failed());
        self.backlog.start_flushing(&mut self.raw, &mut self.ledger);
    }

    /// Asks for one announcement on the queue's channel. Completions already there raise none, so
    /// poll once more before sleeping.
    #[doc(alias = "ibv_req_notify_cq")]
    pub fn arm(&self, notify: Notify) -> Result<()> {
        self.raw.arm(notify)
    }

    /// Changes the capacity, keeping the completions and their order. It cannot go below
    /// [`outstanding`](Self::outstanding).
    #[doc(alias = "ibv_resize_cq")]
    pub fn resize(&mut self, entries: u32) -> Result<()> {
        Ledger::check_shrink(self.ledger.needed(), entries)
            .map_err(|error| error.during("resize the CQ"))?;
        self.raw.resize(entries)?;
        self.take_capacity();
        Ok(())
    }

    fn take_capacity(&mut self) {
        self.ledger.set_capacity(self.raw.capacity());
        self.backlog.reserve(self.ledger.capacity());
    }

    /// Opens an account for a queue of `object`, to be closed when that is destroyed.
    pub(super) fn seat(&mut self, object: &Object, depth: u32, max_sge: u32, role: Role) -> Seat {
        self.backlog.reap(&mut self.raw, &mut self.ledger);
        self.scratch.reserve(depth, max_sge);
        let account = self.ledger.open(depth, role);
        object.keep(self.backlog.closer(account));
        Seat {
            cq: self.id(),
            account,
            first_of: if account == 0 { self.id() } else { ObjectId(0) },
        }
    }

    /// The account at `seat`, if that is in this CQ.
    #[inline]
    pub(super) fn find(&self, seat: Seat) -> Option<u32> {
        (seat.cq == self.raw.id()).then_some(seat.account)
    }

    /// Whether `seat` is this CQ's account 0.
    #[inline(always)]
    pub(super) fn is_first(&self, seat: Seat) -> bool {
        seat.first_of == self.raw.id()
    }

    /// As [`find`](Self::find), with an error for the wrong CQ.
    #[inline]
    pub(super) fn account(&self, seat: Seat) -> Result<u32> {
        self.find(seat)
            .ok_or_else(|| Error::invalid("this is not the CQ that the queue completes on"))
    }
}

fn timed_out(timeout: Duration) -> Error {
    let millis = u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX);
    Error::with_numbers(ErrorKind::TimedOut, "no request completed within {} ms", [millis, 0])
}

impl Drop for CompletionQueue {
    /// Every queue that completes here keeps the CQ's object, so the buffers outlive them all.
    fn drop(&mut self) {
        if self.ledger.outstanding() > 0 {
            self.raw.object.keep(std::mem::take(&mut self.ledger));
        }
    }
}

impl fmt::Debug for CompletionQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompletionQueue")
            .field("id", &self.id())
            .field("capacity", &self.capacity())
            .field("outstanding", &self.outstanding())
            .finish_non_exhaustive()
    }
}
