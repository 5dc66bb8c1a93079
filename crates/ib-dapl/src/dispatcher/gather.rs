//! Putting completions and notices in one order.

use std::mem;
use std::time::{Duration, Instant};

use ib_types::Qpn;
use ib_verbs::WcStatus;

use super::seat::{Ending, Phase, Sorted};
use super::{Dispatcher, Notice};
use crate::{Completion, Event, Result};

/// How long a device has to flush before it is asked for receives that it may have overlooked.
const SWEEP: Duration = Duration::from_millis(10);
/// How long the end of a connection waits for flushes. Only a device that is gone takes this long.
const LAST_FLUSH: Duration = Duration::from_secs(5);

impl Dispatcher {
    /// Makes ready all that has happened. A failure of the CQ waits until that has been dequeued.
    pub(super) fn gather(&mut self) -> Result<()> {
        // What completed before a notice was written comes before it.
        let notices = self.inbox.take()?;
        let mut drained = self.drain(false);
        if !notices.is_empty() || !self.unsettled.is_empty() {
            notices.into_iter().for_each(|notice| self.heed(notice));
            for seat in mem::take(&mut self.unsettled) {
                self.settle(seat);
            }
            // A queue that was freed just now leaves flushes, which the device does not announce.
            drained = drained.and_then(|()| self.drain(false));
        }
        self.update_calm();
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
    pub(super) fn sort(&mut self, qpn: Qpn, mut completion: Completion) {
        let Some(seat) = self.seats.find(qpn) else {
            return self.ready.push_back(Event::Completion(completion));
        };
        if completion.status != WcStatus::SUCCESS
            && !matches!(seat.phase, Phase::Ended(_))
            && let Ok(mut state) = self.adapter.board().lock()
        {
            state.fail(seat.link, completion.status);
        }
        completion.endpoint = Some(seat.endpoint);
        match (seat.sort(completion), &mut seat.phase) {
            (Sorted::Event(it), Phase::Early(held)) => held.push(Event::Completion(it)),
            (Sorted::Event(it), _) => self.ready.push_back(Event::Completion(it)),
            (Sorted::Suppressed(it), _) if it.buffer.capacity() > 0 => {
                self.suppressed.push_back(it)
            }
            _ => {}
        }
    }

    fn heed(&mut self, notice: Notice) {
        match notice {
            Notice::Event(event) => self.ready.push_back(event),
            Notice::Established(seat) => self.enter(seat, Phase::Open),
            Notice::Ended(seat, farewell) => {
                let since = Instant::now();
                let ending = Ending { since, farewell, is_swept: false, is_dropped: false };
                self.enter(seat, Phase::Ended(ending));
                self.settle(seat);
            }
            Notice::Dropped(seat) => {
                if let Phase::Ended(ending) = &mut self.seats.at(seat).phase {
                    ending.is_dropped = true;
                    // It must come before the events of the endpoint's next connection.
                    self.ready.extend(ending.farewell.take());
                }
                self.unsettled.retain(|&it| it != seat);
                self.settle(seat);
            }
            Notice::QueueDropped(id) => self.shared_queues.retain(|queue| queue.id() != id),
            Notice::Look => {}
        }
    }

    fn enter(&mut self, seat: usize, phase: Phase) {
        if let Phase::Early(held) = self.seats.enter(seat, phase) {
            self.ready.extend(held);
        }
    }

    /// Sees an ended seat's requests out, and then delivers its farewell and frees it if it may.
    /// Until then it is unsettled.
    fn settle(&mut self, index: usize) {
        self.close_requests(index);
        let seat = self.seats.at(index);
        let is_busy = seat.is_busy(&self.cq);
        let Phase::Ended(ending) = &mut seat.phase else { return };
        let waited = ending.since.elapsed();
        if is_busy && waited < LAST_FLUSH {
            self.unsettled.push(index);
            if waited >= SWEEP && !mem::replace(&mut ending.is_swept, true) {
                // The next drain meets any failure again.
                let _ = self.drain(true);
            }
            return;
        }
        self.ready.extend(ending.farewell.take());
        if ending.is_dropped {
            let twin = self.seats.remove(index).and_then(|mut seat| seat.twin.take());
            twin.inspect(|inbox| inbox.post(Notice::Look));
        }
    }
}
