//! The engine's packets: from the mailbox to a lane and back, and those who wait for them.

use std::ops::RangeBounds;
use std::task::{Poll, Waker};

use ib_verbs::{Error, ErrorKind, Result};

use super::mailbox::{Awaited, News};
use super::state::Engine;
use crate::waiting::Ticket;

impl Engine {
    pub(crate) fn send(&mut self, message: &[u8]) -> Result<()> {
        self.check_open()?;
        self.mailbox.send(message)?;
        self.progress();
        Ok(())
    }

    /// Tells the peer that this side is leaving, after whatever waits to be sent.
    pub(crate) fn close(&mut self) {
        self.mailbox.close();
        self.transmit();
    }

    /// Whether any packet has come.
    pub(crate) fn has_heard(&self) -> bool {
        self.mailbox.has_heard
    }

    /// How many numbered packets the peer has acknowledged.
    pub(crate) fn acknowledged(&self) -> u64 {
        self.mailbox.acknowledged
    }

    /// Whether a packet has yet to reach the peer's adapter, and still can.
    pub(crate) fn has_packets(&self) -> bool {
        self.lanes.iter().flatten().any(|lane| lane.has_packets() || self.mailbox.has_unsent())
    }

    /// Sends packets on the first lane that works.
    pub(super) fn transmit(&mut self) -> bool {
        self.jobs.notices.drain(..).for_each(|tag| self.mailbox.notify(tag));
        let (failed, mut moved) = (self.failed_lanes(), false);
        let index = failed.trailing_ones() as usize;
        let Some(Some(lane)) = self.lanes.get_mut(index) else { return false };
        let adapter = &self.adapters.list[self.status[index].adapter];
        while lane.takes_packet()
            && let Some(packet) = self.mailbox.next_packet(failed)
        {
            moved = true;
            if let Err(error) = lane.post_packet(adapter, packet) {
                self.failures.push((index, error));
                break;
            }
        }
        self.fail_over();
        if self.waiters.first(Awaited::Flush).is_some() && !self.has_packets() {
            self.wake_for(Awaited::Flush);
        }
        moved
    }

    /// Takes the packets that have come, and says whether there were any.
    pub(crate) fn receive(&mut self) -> bool {
        let mut moved = false;
        for index in 0..self.lanes.len() {
            while let Some(lane) = &mut self.lanes[index] {
                match lane.receive(true, |packet| self.mailbox.receive(packet)) {
                    Ok(None) => break,
                    Ok(Some(news)) => self.heed(news),
                    Err(error) => self.failures.push((index, error)),
                }
                self.fail_over();
                moved = true;
            }
        }
        moved
    }

    /// The lanes that the peer has given up are stopped before anyone can see its message or its
    /// notice, so nothing that lingers on one of them lands after that.
    pub(super) fn heed(&mut self, news: Result<News>) {
        let News { failed_lanes, is_close, arrival } = match news {
            Ok(news) => news,
            Err(error) => return self.end(error),
        };
        self.give_up(failed_lanes);
        arrival.into_iter().for_each(|awaited| self.wake_for(awaited));
        if is_close {
            self.end(Error::new(ErrorKind::Disconnected, "the peer has disconnected"));
        }
    }

    /// Takes what is `awaited`. Only a message has bytes.
    pub(crate) fn poll_for(
        &mut self,
        awaited: Awaited,
        ticket: Ticket,
        waker: &Waker,
    ) -> Poll<Result<Vec<u8>>> {
        self.receive();
        self.progress();
        if self.is_there(awaited) {
            let bytes = self.mailbox.take(awaited);
            self.transmit();
            return Poll::Ready(Ok(bytes));
        }
        self.check_open()?;
        self.jobs.deferred.spent.extend(self.waiters.join(awaited, ticket, waker));
        Poll::Pending
    }

    /// Passes on what a waiter may have been woken for.
    pub(crate) fn stop_waiting(&mut self, awaited: Awaited, ticket: Ticket) {
        let Some(waker) = self.waiters.leave(awaited, ticket) else { return };
        self.jobs.deferred.spent.push(waker);
        if self.is_there(awaited) {
            self.wake_for(awaited);
        }
    }

    pub(crate) fn discard_notices(&mut self, tags: &impl RangeBounds<u64>) -> usize {
        let count = self.mailbox.discard(tags);
        self.transmit();
        count
    }

    fn is_there(&self, awaited: Awaited) -> bool {
        match awaited {
            Awaited::Flush => self.ended.is_none() && !self.has_packets() || self.was_flushed,
            _ => self.mailbox.has(awaited),
        }
    }

    fn wake_for(&mut self, awaited: Awaited) {
        self.jobs
            .deferred
            .wakers
            .extend(self.waiters.first(awaited).map(|(_, waker)| waker.clone()));
    }
}
