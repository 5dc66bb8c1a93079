//! Putting completions and notices in one order.

use std::mem;
use std::time::{Duration, Instant};

use ib_types::Qpn;
use ib_verbs::WcStatus;

use super::evd::Dispatcher;
use super::work_queues::{Ending, Phase, Sorted};
use crate::event_queue::Notice;
use crate::{Buffer, Completion, Event, Result};

/// How long a device has to flush before it is asked for receives that it may have overlooked.
const THOROUGH_POLL: Duration = Duration::from_millis(10);
/// How long the end of a connection waits for flushes. Only a device that is gone takes this long.
const LAST_FLUSH: Duration = Duration::from_secs(5);

impl Dispatcher {
    /// Takes the next event, if there is one.
    ///
    /// # Errors
    ///
    /// `INTERNAL_ERROR` if the device has broken its protocol, and [those of any
    /// call](crate::Error). A transfer that has failed is no error: its completion says so.
    #[inline(always)]
    #[doc(alias = "dat_evd_dequeue", alias = "dapls_ib_event_poll")]
    pub fn dequeue(&mut self) -> Result<Option<Event>> {
        if self.is_caught_up && !self.events.has_notices() {
            let Some(it) = self.cq.poll()? else {
                return Ok(None);
            };
            let (qpn, mut completion) = (it.qp_number(), Completion::new(it));
            if completion.status == WcStatus::SUCCESS
                && let endpoint @ Some(_) = self.work_queues.plain(qpn)
            {
                completion.endpoint = endpoint;
                return Ok(Some(Event::Completion(completion)));
            }
            self.sort(qpn, completion);
        }
        // A place of its own for this result lets the usual one stay in registers.
        let mut next = None;
        self.dequeue_gathered(&mut next)?;
        Ok(next)
    }

    #[cold]
    #[inline(never)]
    fn dequeue_gathered(&mut self, next: &mut Option<Event>) -> Result<()> {
        if self.ready.is_empty() {
            self.gather()?;
        }
        *next = self.ready.pop_front().inspect(|event| self.events.release(event));
        self.update_caught_up();
        Ok(())
    }

    /// Counts the events that can be dequeued now, and takes none.
    ///
    /// # Errors
    ///
    /// As [`dequeue`](Self::dequeue).
    #[doc(alias = "dapls_ib_cq_peek")]
    pub fn peek(&mut self) -> Result<usize> {
        self.gather()?;
        Ok(self.ready.len())
    }

    /// Takes back the cookie and the buffer of the oldest transfer that has succeeded under
    /// [`SUPPRESS`](crate::CompletionFlags::SUPPRESS). They wait here until they are taken, unless
    /// there was no buffer.
    ///
    /// # Errors
    ///
    /// As [`dequeue`](Self::dequeue).
    pub fn reclaim(&mut self) -> Result<Option<(u64, Buffer)>> {
        if self.suppressed.is_empty() {
            self.gather()?;
        }
        Ok(self.suppressed.pop_front().map(|it| (it.cookie(), it.buffer)))
    }

    fn update_caught_up(&mut self) {
        self.is_caught_up = self.ready.is_empty() && self.flushing.is_empty();
    }

    /// Makes ready all that has happened. A failure of the CQ waits until that has been dequeued.
    fn gather(&mut self) -> Result<()> {
        // What completed before a notice was written comes before it.
        let notices = self.events.take()?;
        let mut drained = self.drain(false);
        if !notices.is_empty() || !self.flushing.is_empty() {
            notices.into_iter().for_each(|notice| self.handle(notice));
            for wq in mem::take(&mut self.flushing) {
                self.flush(wq);
            }
            // A queue that was freed just now leaves flushes, which the device does not announce.
            drained = drained.and_then(|()| self.drain(false));
        }
        self.update_caught_up();
        if self.ready.is_empty() { drained } else { Ok(()) }
    }

    fn drain(&mut self, thoroughly: bool) -> Result<()> {
        loop {
            let next = if thoroughly { self.cq.poll_thoroughly() } else { self.cq.poll() };
            let Some(it) = next? else { return Ok(()) };
            self.sort(it.qp_number(), Completion::new(it));
        }
    }

    /// Makes a completion ready, holds it or sets it aside.
    #[inline(never)]
    fn sort(&mut self, qpn: Qpn, mut completion: Completion) {
        let Some(wq) = self.work_queues.find(qpn) else {
            return self.ready.push_back(Event::Completion(completion));
        };
        if completion.status != WcStatus::SUCCESS
            && !matches!(wq.phase, Phase::Ended(_))
            && let Ok(mut state) = self.adapter.cm().lock()
        {
            state.fail(wq.qp_id, completion.status);
        }
        completion.endpoint = Some(wq.endpoint);
        match (wq.sort(completion), &mut wq.phase) {
            (Sorted::Event(it), Phase::Unreported(held)) => held.push(Event::Completion(it)),
            (Sorted::Event(it), _) => self.ready.push_back(Event::Completion(it)),
            (Sorted::Suppressed(it), _) if it.buffer.capacity() > 0 => {
                self.suppressed.push_back(it)
            }
            _ => {}
        }
    }

    fn handle(&mut self, notice: Notice) {
        match notice {
            Notice::Event(event) => self.ready.push_back(event),
            Notice::Established(wq) => self.enter(wq, Phase::Open),
            Notice::Ended(wq, last_event) => {
                let since = Instant::now();
                let ending =
                    Ending { since, last_event, was_polled_thoroughly: false, is_dropped: false };
                self.enter(wq, Phase::Ended(ending));
                self.flush(wq);
            }
            Notice::Dropped(wq) => {
                if let Phase::Ended(ending) = &mut self.work_queues.at(wq).phase {
                    ending.is_dropped = true;
                    // It must come before the events of the endpoint's next connection.
                    self.ready.extend(ending.last_event.take());
                }
                self.flushing.retain(|&it| it != wq);
                self.flush(wq);
            }
            Notice::QueueDropped(id) => self.shared_queues.retain(|queue| queue.id() != id),
            Notice::Poll => {}
        }
    }

    fn enter(&mut self, wq: usize, phase: Phase) {
        if let Phase::Unreported(held) = self.work_queues.enter(wq, phase) {
            self.ready.extend(held);
        }
    }

    /// Sees the requests of an ended connection out, and then delivers its last event and frees its
    /// queues if it may. Until then they are `flushing`.
    fn flush(&mut self, index: usize) {
        self.drain_requests(index);
        let wq = self.work_queues.at(index);
        let is_busy = wq.is_busy(&self.cq);
        let Phase::Ended(ending) = &mut wq.phase else { return };
        let waited = ending.since.elapsed();
        if is_busy && waited < LAST_FLUSH {
            self.flushing.push(index);
            if waited >= THOROUGH_POLL && !mem::replace(&mut ending.was_polled_thoroughly, true) {
                // The next drain meets any failure again.
                let _ = self.drain(true);
            }
            return;
        }
        self.ready.extend(ending.last_event.take());
        if ending.is_dropped {
            let recv_events = self.work_queues.remove(index).recv_events.take();
            recv_events.inspect(|events| events.post(Notice::Poll));
        }
    }
}
