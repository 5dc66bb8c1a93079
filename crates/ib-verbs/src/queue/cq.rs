//! The completion queue, which holds posted buffers until it gives them back.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, hint, thread};

use ib_provider::rarely;
use ib_sys::{Deadline, Epoch, lock};

use super::destroyed::{Destroyed, Notice};
use super::scratch::Scratch;
use super::sweep_timer::SweepTimer;
use crate::object::Object;
use crate::raw::CqEnd;
use crate::tracker::{QueueId, Role, Tracker};
use crate::{Completion, CompletionChannel, Context, Counters, CqOptions, Error, Notify};
use crate::{ObjectId, Result, raw};

/// How long [`CompletionQueue::wait`] polls before it sleeps: about what a wake-up costs.
const SPIN: Duration = Duration::from_micros(20);
/// The longest pause between polls, for a queue that cannot sleep on a channel.
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
/// How long a wait lasts before it looks for requests that were posted to a failed queue pair.
const SWEEP: Duration = Duration::from_millis(10);

/// Where requests complete and their buffers come back.
///
/// It cannot overflow: each outstanding request, signalled or not, holds one entry, and a post
/// that finds none left is refused as [`Full`](crate::ErrorKind::Full).
///
/// When a queue pair is dropped, its outstanding requests come back here as flushed. When the CQ
/// is dropped, the buffers in it are freed as soon as its queue pairs are gone.
///
/// ```
/// use ib_verbs::{QpOptions, WcStatus};
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// let mut cq = pd.context().create_cq(16)?;
/// let mut qp = pd.create_qp(&QpOptions::rc(), &mut cq)?;
/// qp.recv.post(&mut cq, pd.buffer(64)?)?;
/// assert!(cq.poll()?.is_none() && cq.outstanding() == 1);
///
/// drop(qp);
/// assert_eq!(cq.poll()?.map(|it| it.status()), Some(WcStatus::WR_FLUSH_ERR));
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[doc(alias = "ibv_cq")]
pub struct CompletionQueue {
    pub(super) raw: raw::CompletionQueue,
    pub(crate) tracker: Tracker,
    pub(super) scratch: Scratch,
    /// Lasts only while this is the process that made it, and `destroyed` is empty.
    checked: Epoch,
    /// The same, but only while nothing is staged.
    epoch: Epoch,
    destroyed: Destroyed,
    timer: SweepTimer,
    channel: Option<CompletionChannel>,
}

impl Context {
    /// Makes a completion queue for `entries` outstanding requests, without a channel.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for 0 entries or more than the device's
    /// [`max_cqe`](crate::DeviceAttributes::max_cqe), [`MemoryLock`](crate::ErrorKind::MemoryLock)
    /// if the adapter keeps its queues in locked memory and that is used up, and as
    /// [any command](crate::Error#commands).
    #[doc(alias = "ibv_create_cq")]
    pub fn create_cq(&self, entries: u32) -> Result<CompletionQueue> {
        self.create_cq_with(&CqOptions::new(entries))
    }

    /// Makes a completion queue as `options` say.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a vector that the device lacks or a
    /// channel of another context, and as [`create_cq`](Self::create_cq).
    pub fn create_cq_with(&self, options: &CqOptions) -> Result<CompletionQueue> {
        let raw = raw::CompletionQueue::new(self, options)?;
        let (tracker, channel) = (Tracker::new(raw.id(), raw.capacity()), options.channel.clone());
        let (scratch, checked, epoch, destroyed, timer) = Default::default();
        Ok(CompletionQueue { raw, tracker, scratch, checked, epoch, destroyed, timer, channel })
    }
}

impl CompletionQueue {
    /// The id by which events name it.
    pub fn id(&self) -> ObjectId {
        self.raw.id()
    }

    /// How many requests may be outstanding, which may be more than was asked for.
    pub fn capacity(&self) -> u32 {
        self.tracker.capacity()
    }

    /// How many requests have been posted and not yet polled.
    pub fn outstanding(&self) -> u32 {
        self.tracker.outstanding()
    }

    /// What has been posted and polled here, and what has failed. It asks nothing of the device.
    pub fn counters(&self) -> Counters {
        // A forked child may lack the ring.
        self.tracker
            .counters(self.raw.process.is_current().then(|| self.raw.end.unread()).flatten())
    }

    /// The channel on which it announces completions, if it has one that is not
    /// [private](Context::create_private_channel).
    pub fn channel(&self) -> Option<&CompletionChannel> {
        self.channel.as_ref().filter(|it| !it.0.is_private)
    }

    /// Takes the next completion, if there is one.
    ///
    /// A request may be posted to a queue pair that has failed without anyone's knowing, and some
    /// devices then overlook it. So once polls have found nothing for 100 ms after a queue's last
    /// post, one of them asks the device for its state, and brings such requests back as flushed.
    /// Up to 256 quick polls share a reading of the clock, so a caller that spins and then slows
    /// down may need that many more.
    ///
    /// # Errors
    ///
    /// [`Forked`](crate::ErrorKind::Forked) in a forked child.
    /// [`Protocol`](crate::ErrorKind::Protocol) if the device has corrupted the ring, or completed
    /// a request that is not outstanding. Where the provider polls by command, as
    /// [any command](crate::Error#commands); through libibverbs, [`Other`](crate::ErrorKind::Other)
    /// if the driver's poll fails. A failed request is no error here: [`Completion::finish`]
    /// reports it.
    #[inline(always)]
    #[doc(alias = "ibv_poll_cq")]
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        macro_rules! poll_from {
            ($cqes:expr) => {{
                let mut polling = self.tracker.polling($cqes);
                if let Some(completion) = polling.next() {
                    polling.finish();
                    return Ok(Some(completion));
                } else if polling.finish().1 && self.timer.lets_pass() {
                    return Ok(None);
                }
            }};
        }
        if self.epoch.is_current() {
            match &mut self.raw.end {
                CqEnd::Any(end) => {
                    if let Some(cqes) = end.peek_ring(1) {
                        poll_from!(cqes);
                    } else if let Some(cqes) = end.fetch_one()? {
                        if cqes.front().is_none() && self.timer.lets_pass() {
                            return Ok(None);
                        }
                        poll_from!(cqes);
                    }
                }
                #[cfg(feature = "mlx5")]
                CqEnd::Mlx5(poller) => poll_from!(poller.cursor(1)),
            }
        }
        rarely();
        // A completion that a call returned would keep the usual one in memory too.
        let mut polled = None;
        self.poll_slowly(&mut polled)?;
        #[allow(clippy::map_identity, reason = "it moves the fields one by one")]
        Ok(polled.map(|Completion { wc, buffer }| Completion { wc, buffer }))
    }

    #[inline(never)]
    fn poll_slowly(&mut self, polled: &mut Option<Completion>) -> Result<usize> {
        self.poll_batch(1, |completion| *polled = Some(completion))
    }

    /// Hands up to `max` completions to `each`, and counts them. The queue was empty if that is 0.
    ///
    /// If `each` panics, the completions that it has not been given wait for the next poll.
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
    ///
    /// # Errors
    ///
    /// As [`poll`](Self::poll). Some completions may have gone to `each` by then.
    #[inline(always)]
    pub fn poll_batch(&mut self, max: usize, mut each: impl FnMut(Completion)) -> Result<usize> {
        let mut left = max;
        loop {
            let (taken, is_drained) = self.poll_at_hand(left, &mut each);
            left -= taken;
            if left == 0
                || (is_drained && (left < max || self.timer.lets_pass()))
                || (taken == 0 && !self.refill(left)?)
            {
                return Ok(max - left);
            }
        }
    }

    /// Hands `each` up to `max` of the CQEs that are at hand. It is inlined, in a loop with no other
    /// call, once for each format of CQE.
    #[inline(always)]
    fn poll_at_hand(&mut self, max: usize, each: &mut impl FnMut(Completion)) -> (usize, bool) {
        let polling = if self.epoch.is_current() {
            match &mut self.raw.end {
                CqEnd::Any(end) => self.tracker.polling(end.peek(max)),
                #[cfg(feature = "mlx5")]
                CqEnd::Mlx5(poller) => return self.tracker.polling(poller.cursor(max)).drain(each),
            }
        } else {
            rarely();
            // A forked child gets none, and then the error.
            self.tracker.polling_staged(if self.raw.process.is_current() { max } else { 0 })
        };
        polling.drain(each)
    }

    /// Deals with whatever has stopped a poll, and says whether that should go on.
    #[inline(never)]
    fn refill(&mut self, max: usize) -> Result<bool> {
        let is_usual = self.epoch.is_current();
        if !self.checked.is_current() {
            self.raw.process.check()?;
            self.close_destroyed();
        }
        let found =
            !is_usual || self.stage_next()? || self.raw.end.fetch(max)? || self.sweep_if_due();
        self.epoch = self.checked;
        if self.tracker.has_staged() {
            self.epoch = Epoch::default();
            self.tracker.take_unusual();
        }
        Ok(found)
    }

    /// Stages the next CQE that is at hand, and says whether there was one.
    #[inline]
    fn stage_next(&mut self) -> Result<bool> {
        let Some(wc) = self.raw.end.take()? else { return Ok(false) };
        self.tracker.stage(&wc).map(|()| true)
    }

    #[cold]
    fn close_destroyed(&mut self) {
        // A queue that is destroyed from here on ends this epoch.
        (self.checked, self.epoch) = (Epoch::checked(|| true), Epoch::default());
        while let Some(queue) = { lock(&self.destroyed).pop() } {
            self.tracker.index(queue).into_iter().for_each(|index| self.flush(index));
            self.tracker.close(queue);
        }
    }

    /// Brings back the requests of a queue that the device will never complete. Its last real CQEs
    /// are in the CQ by now, and come first. A device that can no longer be polled has none to give.
    fn flush(&mut self, queue: usize) {
        if self.tracker.has_pending(queue) {
            for _ in 0..self.tracker.capacity() {
                if !self.raw.end.fetch(usize::MAX).unwrap_or(false) {
                    break;
                }
                let _ = self.stage_next();
            }
            self.tracker.flush(queue);
            self.epoch = Epoch::default();
        }
    }

    /// Counts an empty poll, sweeps if it is time to, and says whether that found anything.
    #[inline]
    fn sweep_if_due(&mut self) -> bool {
        if self.timer.lets_pass() {
            return false;
        } else if self.raw.object.context.quirks().flushes_late_requests {
            self.timer.stand_down();
            return false;
        }
        self.timer.is_due() && self.sweep(true)
    }

    /// Asks about the queue pairs that have gone quiet with requests pending, which makes a device
    /// flush those of one that has failed. Says whether there were any.
    #[cold]
    fn sweep(&mut self, patient: bool) -> bool {
        let (sends_too, mut found) = (self.abandons_late_sends(), false);
        for queue in 0..self.tracker.queue_count() {
            if let Some(qp) = self.tracker.sweep(queue, patient, sends_too) {
                found = true;
                if qp.flush_if_failed() {
                    self.flush(queue);
                }
            }
        }
        found
    }

    fn abandons_late_sends(&self) -> bool {
        self.raw.object.context.quirks().abandons_late_sends
    }

    fn is_unswept(&self) -> bool {
        self.tracker.is_unswept(self.abandons_late_sends())
    }

    /// Waits up to `timeout` for the next completion. `Duration::MAX` waits for ever.
    ///
    /// It polls for a moment and then sleeps. A queue with a channel to itself sleeps on that, and
    /// consumes its announcements; any other wakes to poll at least every millisecond.
    ///
    /// A wait that lasts 10 ms brings back the requests that the device has [overlooked](Self::poll).
    ///
    /// Only the device wakes a sleeper. So if another thread drops an SRQ, or a queue pair whose
    /// sends are all unsignalled, those flushes appear at the next poll and not during this sleep.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](crate::ErrorKind::TimedOut) if none comes, which leaves every request
    /// outstanding. Otherwise as [`poll`](Self::poll), and as [any command](crate::Error#commands)
    /// when it arms the queue.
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
            let own = self.channel().filter(|it| Arc::strong_count(&it.0.users) == 2);
            match own {
                _ if last_try => {
                    return Err(Error::timed_out("no request completed within {} ms", timeout));
                }
                _ if waited < SPIN => hint::spin_loop(),
                _ if waited >= SWEEP && self.is_unswept() => _ = self.sweep(false),
                Some(channel) if armed => {
                    let unswept = self.is_unswept();
                    let limit = if unswept { SWEEP } else { Duration::MAX };
                    armed = channel.next_event(deadline.left().min(limit))?.is_none();
                }
                Some(_) => armed = self.arm(Notify::Next).map(|()| true)?,
                None => thread::sleep((waited / 4).min(LONGEST_SLEEP).min(deadline.left())),
            }
        }
    }

    /// As [`poll`](Self::poll), but on an empty queue it looks for overlooked requests at once.
    /// That costs a command for each queue pair posted to.
    ///
    /// # Errors
    ///
    /// As [`poll`](Self::poll).
    pub fn poll_thoroughly(&mut self) -> Result<Option<Completion>> {
        if let Some(completion) = self.poll()? {
            return Ok(Some(completion));
        }
        self.sweep(false);
        self.poll()
    }

    /// When the adapter ended the request that [`poll`](Self::poll) or [`wait`](Self::wait) has just
    /// returned, by its own clock. Only differences mean anything. An unsignalled send has the time
    /// of the request that ended it.
    ///
    /// The mlx5 provider has one for every success. Otherwise, and after a resize, there is none.
    #[doc(alias = "ibv_wc_read_completion_ts")]
    pub fn timestamp(&self) -> Option<Duration> {
        self.raw.timestamp()
    }

    /// Asks for one announcement on the queue's channel. Completions already there raise none, so
    /// poll once more before sleeping.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the channel is
    /// [private](Context::create_private_channel), as is that of a connection from a connection
    /// manager. Otherwise as [any command](crate::Error#commands).
    #[doc(alias = "ibv_req_notify_cq")]
    pub fn arm(&self, notify: Notify) -> Result<()> {
        if self.channel.as_ref().is_some_and(|it| it.0.is_private) {
            let text = "another thread reads this CQ's announcements; in an event loop, watch the \
                        connection's `descriptor` and call `try_wait`";
            return Err(Error::invalid(text).during("arm the CQ"));
        }
        self.raw.arm(notify)
    }

    /// As [`arm`](Self::arm), for the holder of the queue's `channel`, which may be private.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `channel` is not the queue's, and as
    /// [any command](crate::Error#commands).
    pub fn arm_on(&self, channel: &CompletionChannel, notify: Notify) -> Result<()> {
        if !self.channel.as_ref().is_some_and(|own| Arc::ptr_eq(&own.0, &channel.0)) {
            return Err(Error::invalid("the CQ is not on that channel").during("arm the CQ"));
        }
        self.raw.arm(notify)
    }

    /// Changes the capacity, keeping the completions and their order.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for fewer entries than are
    /// [outstanding](Self::outstanding), [`Unsupported`](crate::ErrorKind::Unsupported) if the
    /// driver cannot resize, and as [`Context::create_cq`].
    #[doc(alias = "ibv_resize_cq")]
    pub fn resize(&mut self, entries: u32) -> Result<()> {
        check_shrink(self.tracker.needed(), entries).map_err(|it| it.during("resize the CQ"))?;
        // The provider may replace the end, and with it any CQEs that the end has fetched.
        self.raw.process.check()?;
        self.epoch = Epoch::default();
        while self.stage_next()? {}
        self.raw.resize(entries)?;
        self.tracker.set_capacity(self.raw.capacity());
        Ok(())
    }

    /// Tracks a work queue of `object`, until that is destroyed.
    pub(super) fn track(
        &mut self,
        object: &Object,
        depth: u32,
        max_sge: u32,
        role: Role,
    ) -> Result<QueueId> {
        self.close_destroyed();
        let queue = self.tracker.open(depth, role)?;
        self.scratch.reserve(depth, max_sge);
        object.keep(Notice(self.destroyed.clone(), queue));
        Ok(queue)
    }
}

/// Fails unless a queue may be cut to `capacity`.
pub(super) fn check_shrink(outstanding: u32, capacity: u32) -> Result<()> {
    if capacity < outstanding {
        let text = "{} entries cannot hold the {} requests outstanding";
        return Err(Error::out_of_bounds(text, capacity as usize, outstanding as usize));
    }
    Ok(())
}

impl Drop for CompletionQueue {
    /// Every queue that completes here keeps the CQ's object, so the buffers outlive them all.
    fn drop(&mut self) {
        if self.tracker.occupied() > 0 {
            self.raw.object.keep(std::mem::take(&mut self.tracker));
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
