//! A CQ, the receives that complete on it, and the registered buffers for frames.

use std::task::Poll;

use ib_cm::link::{CqWaker, End};
use ib_verbs::{
    Buffer, CompletionQueue, ProtectionDomain, QpOptions, QueuePair, Receive, RecvQueue,
};
use ib_verbs::{Completion, Failure, Notify, Result, SharedReceiveQueue};

use crate::settings::Settings;
use crate::wire::{CONTROL_FRAMES, Trailer};

/// The tags of sends. Those of receives count up from the last.
pub(super) const FRAME: u64 = 0;
pub(super) const TRANSFER: u64 = 1;
pub(super) const FIRST_RECEIVE: u64 = 2;

/// A frame up to this long is sent inline where the device can, which spares it a fetch.
pub(super) const INLINE: usize = 64;

/// Serves one connection, or with an SRQ any number.
#[derive(Debug)]
pub(super) struct Queues {
    srq: Option<SharedReceiveQueue>,
    pub(super) cq: CompletionQueue,
    pub(super) pd: ProtectionDomain,
    /// A stack, so that the next frame goes into the buffer that is warmest.
    free: Vec<Buffer>,
    buffer_len: usize,
    /// How many receives are posted when no frame is unread.
    receives: u32,
    /// How many have been posted, how many of those the device is known to have taken, which it does
    /// in order, and how many have completed.
    posted: u64,
    taken: u64,
    completed: u64,
    /// Buffers that the program holds as messages.
    lent: u32,
    /// Outstanding sends, of all connections.
    pub(super) sends: u32,
    /// Whether anything has waited for a send since none was outstanding.
    awaits_send: bool,
    send_depth: u32,
}

impl Queues {
    /// With `connections` it has an SRQ for that many.
    pub(super) fn new(
        end: &End,
        pd: ProtectionDomain,
        settings: &Settings,
        connections: Option<u32>,
    ) -> Result<(Self, CqWaker)> {
        let window = settings.window as u32;
        let receives =
            connections.map_or(window + CONTROL_FRAMES, |_| settings.shared_receives as u32);
        // The receives, and the sends that `has_room` lets through.
        let (mut cq, waker) =
            end.create_cq(pd.context(), 2 * receives + connections.unwrap_or(1))?;
        let srq = connections.map(|_| pd.create_srq(receives, 1, &mut cq)).transpose()?;
        // Each buffer starts on a cache line.
        let buffer_len = (settings.frame_len + Trailer::LEN).next_multiple_of(64);
        let free = pd.buffers(receives as usize + 2, buffer_len)?;
        let (posted, taken, completed, lent, sends, awaits_send) = Default::default();
        let mut queues = Self {
            srq,
            cq,
            pd,
            free,
            buffer_len,
            receives,
            posted,
            taken,
            completed,
            lent,
            sends,
            awaits_send,
            send_depth: window,
        };
        if queues.is_shared() {
            queues.post_all(None)?;
        }
        Ok((queues, waker))
    }

    fn is_shared(&self) -> bool {
        self.srq.is_some()
    }

    /// Makes a queue pair that has its receives.
    pub(super) fn create_qp(&mut self, options: QpOptions) -> Result<QueuePair> {
        let options = options.send_depth(self.send_depth).recv_depth(self.receives);
        let mut create = |options: QpOptions| match &self.srq {
            Some(srq) => srq.create_qp(&options.recv_depth(0), &mut self.cq),
            None => self.pd.create_qp(&options, &mut self.cq),
        };
        // No attribute tells how much inline data a device takes, and some refuse more.
        let mut qp =
            create(options.clone().max_inline(INLINE as u32)).or_else(|_| create(options))?;
        if !self.is_shared() {
            self.post_all(Some(&mut qp.recv))?;
        }
        Ok(qp)
    }

    fn post_all(&mut self, mut own: Option<&mut RecvQueue>) -> Result<()> {
        (0..self.receives).try_for_each(|_| {
            let buffer = self.take()?;
            self.post_receive(own.as_deref_mut(), buffer)
        })
    }

    /// Whether a connection with `own` sends outstanding may post another.
    ///
    /// Each may always have one. So peers that stall cannot stop another connection, and one that is
    /// refused has a completion coming.
    pub(super) fn has_room(&mut self, own: u32) -> bool {
        let has_room = own == 0 || (own < self.send_depth && self.sends < self.receives);
        self.awaits_send |= !has_room;
        has_room
    }

    /// For a caller who cannot go on before a send has completed.
    pub(super) fn await_send<T>(&mut self) -> Poll<T> {
        self.awaits_send = true;
        Poll::Pending
    }

    /// What the CQ must be armed for. Frames are solicited, so that a sleeping reader costs its
    /// writer no event for each send.
    pub(super) fn notify(&self) -> Notify {
        if self.awaits_send { Notify::Next } else { Notify::Solicited }
    }

    /// A buffer for a frame. More are registered as they are needed, and stay.
    pub(super) fn take(&mut self) -> Result<Buffer> {
        if self.free.is_empty() {
            self.free = self.pd.buffers((self.receives as usize / 8).max(2), self.buffer_len)?;
        }
        Ok(self.free.pop().unwrap_or_default())
    }

    /// Takes back a send's buffer, which is empty if it was inline.
    pub(super) fn put(&mut self, buffer: Buffer) {
        if buffer.capacity() > 0 {
            self.free.push(buffer);
        }
    }

    /// Takes the next completion, and counts it.
    #[inline]
    pub(super) fn poll(&mut self) -> Result<Option<Completion>> {
        Ok(self.cq.poll()?.inspect(|completion| match completion.tag() {
            FRAME | TRANSFER => {
                self.sends -= 1;
                self.awaits_send &= self.sends > 0;
            }
            tag => {
                self.taken = self.taken.max(tag - FIRST_RECEIVE + 1);
                self.completed += 1;
            }
        }))
    }

    /// Takes back the buffer of a completion that brings nothing to read.
    pub(super) fn recycle(&mut self, completion: Completion) {
        let tag = completion.tag();
        let buffer = completion.finish().unwrap_or_else(Failure::into_inner);
        match tag {
            FRAME => self.put(buffer),
            TRANSFER => {}
            _ => self.repost(None, buffer),
        }
    }

    /// Whether unread frames hold half of an SRQ's buffers, so that further ones must be copied out.
    pub(super) fn is_low(&self) -> bool {
        self.is_shared() && self.posted - self.taken < u64::from(self.receives / 2)
    }

    /// Whether a quarter of the receives have been taken and have not completed. Soft-RoCE never
    /// completes the receive of an SRQ that a dead peer was filling (`flush_recv_queue`).
    pub(super) fn is_depleted(&self) -> bool {
        self.taken - self.completed >= u64::from(self.receives.div_ceil(4))
    }

    /// Posts a receive again: to the SRQ, or else to the connection's `own` queue.
    pub(super) fn repost(&mut self, own: Option<&mut RecvQueue>, buffer: Buffer) {
        // It is refused only when the connection or the device has gone, which the link reports.
        let _ = self.post_receive(own, buffer);
    }

    fn post_receive(&mut self, own: Option<&mut RecvQueue>, buffer: Buffer) -> Result<()> {
        let receive = Receive::new(buffer).tag(FIRST_RECEIVE + self.posted);
        match (&mut self.srq, own) {
            (Some(srq), _) => srq.post(&mut self.cq, receive)?,
            (None, Some(own)) => own.post(&mut self.cq, receive)?,
            (None, None) => return Ok(()),
        }
        self.posted += 1;
        Ok(())
    }

    /// A buffer to post in place of one that the program is to hold, unless it holds enough.
    pub(super) fn replace_lent(&mut self) -> Option<Buffer> {
        let replacement = (self.lent < self.receives).then(|| self.take().ok())??;
        self.lent += 1;
        Some(replacement)
    }

    pub(super) fn return_lent(&mut self, buffer: Buffer) {
        self.lent -= 1;
        self.put(buffer);
    }
}
