//! Frames that leave: data as credits allow, and the credits and endings that the peer is due.

use std::io::{self, IoSlice};
use std::task::{Poll, ready};

use ib_cm::link::NOWHERE;
use ib_verbs::{Buffer, Failure, Payload, Request, Result};

use super::{Connection, Stage};
use crate::engine::queues::{FRAME, INLINE, Queues};
use crate::wire::{Kind, Trailer};

impl Connection {
    /// Sends as much of `parts` as one frame holds. Their last frame is of the kind `last`.
    pub(in crate::engine) fn poll_send(
        &mut self,
        queues: &mut Queues,
        parts: &[IoSlice<'_>],
        last: Kind,
    ) -> Poll<io::Result<usize>> {
        let total = parts.iter().fold(0usize, |total, part| total.saturating_add(part.len()));
        if total == 0 && last == Kind::Data {
            return Poll::Ready(self.check_writable().map(|()| 0));
        }
        ready!(self.poll_writable(queues))?;
        let len = total.min(self.own.frame_len.min(self.peer.frame_len) as usize);
        ready!(self.post_frame(queues, parts, len, if len == total { last } else { Kind::Data }))?;
        (self.credits, self.is_out_of_credit) = (self.credits - 1, false);
        self.counters.bytes_sent += len as u64;
        Poll::Ready(Ok(len))
    }

    /// Ready when there is a credit, and room in the send queue.
    pub(in crate::engine) fn poll_writable(&mut self, queues: &mut Queues) -> Poll<io::Result<()>> {
        self.check_writable()?;
        if self.credits == 0 {
            self.counters.credit_waits += u64::from(!self.is_out_of_credit);
            self.is_out_of_credit = true;
        }
        if self.credits > 0 && self.has_room(queues) { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// Ready once every frame has been delivered, or the peer wants no more.
    pub(in crate::engine) fn poll_flush(&self, queues: &mut Queues) -> Poll<io::Result<()>> {
        match &self.failure {
            _ if self.peer_stage == Stage::Closed => Poll::Ready(Ok(())),
            Some(failure) => Poll::Ready(Err(failure.clone().into())),
            None if self.sends == u32::from(self.is_transferring)
                && self.announced == self.stage =>
            {
                Poll::Ready(Ok(()))
            }
            None => queues.await_send(),
        }
    }

    fn check_writable(&self) -> io::Result<()> {
        let text = match &self.failure {
            _ if self.stage > Stage::Open => "this end has shut down its writing",
            _ if self.peer_stage == Stage::Closed => "the peer has closed the connection",
            Some(failure) => return Err(failure.clone().into()),
            None => return Ok(()),
        };
        Err(io::Error::new(io::ErrorKind::BrokenPipe, text))
    }

    /// Moves this end on to `stage`, and tells the peer as soon as it can.
    pub(in crate::engine) fn advance(&mut self, queues: &mut Queues, stage: Stage) {
        self.stage = self.stage.max(stage);
        while stage == Stage::Closed
            && let Some(frame) = self.inbox.pop()
        {
            self.release(queues, frame);
        }
        self.send_control(queues);
    }

    /// Sends what the peer is due and no data frame has carried: the end of the stream, or credits.
    pub(in crate::engine) fn send_control(&mut self, queues: &mut Queues) {
        loop {
            let kind = match self.stage {
                _ if self.announced == Stage::Closed => return,
                Stage::Closed => Kind::Close,
                Stage::ShutDown if self.announced == Stage::Open => Kind::Shutdown,
                _ if self.owed >= self.own.threshold() => Kind::Credits,
                _ => return,
            };
            let is_muted = self.is_passive && self.counters.frames_received == 0;
            if self.link.is_none()
                || is_muted
                || self.failure.is_some()
                || !queues.has_room(self.sends)
            {
                return;
            }
            match self.post_frame(queues, &[], 0, kind) {
                Poll::Ready(Ok(())) => self.announced = self.stage,
                Poll::Ready(Err(error)) => self.fail(error),
                Poll::Pending => return,
            }
        }
    }

    /// Posts `len` bytes of `parts`. If no buffer can be had, it waits for one of its own sends'.
    fn post_frame(
        &mut self,
        queues: &mut Queues,
        parts: &[IoSlice<'_>],
        len: usize,
        kind: Kind,
    ) -> Poll<Result<()>> {
        let (trailer, frame_len) = (Trailer::to_bytes(kind, self.owed), len + Trailer::LEN);
        let fill = |frame: &mut [u8]| {
            gather(&mut frame[..len], parts);
            frame[len..].copy_from_slice(&trailer);
        };
        let mut inline = [0; INLINE];
        let payload = if frame_len <= INLINE.min(self.qp.capacity().max_inline as usize) {
            fill(&mut inline[..frame_len]);
            Payload::Inline(&inline[..frame_len])
        } else {
            let mut buffer = match queues.take() {
                Err(_) if self.sends > 0 => return queues.await_send(),
                taken => taken?,
            };
            buffer.set_len(frame_len)?;
            fill(&mut buffer);
            Payload::Buffer(buffer)
        };
        let posted = self.post(queues, Request::send(payload).solicited().tag(FRAME));
        if let Err(refused) = posted {
            self.fail(refused.into());
            return Poll::Ready(self.failure.clone().map_or(Ok(()), Err));
        }
        self.granted += std::mem::take(&mut self.owed);
        self.counters.frames_sent += 1;
        Poll::Ready(Ok(()))
    }

    pub(in crate::engine) fn post(
        &mut self,
        queues: &mut Queues,
        request: Request<'_>,
    ) -> Result<(), Failure<Request<'static>>> {
        self.qp.send.post(&mut queues.cq, request)?;
        self.sends += 1;
        queues.sends += 1;
        Ok(())
    }

    pub(in crate::engine) fn has_room(&self, queues: &mut Queues) -> bool {
        queues.has_room(self.sends)
    }

    /// Writes nothing to the peer. siw overlooks what arrives while it accepts until more does,
    /// since `siw_accept` answers before it takes over the socket.
    pub(in crate::engine) fn nudge(&mut self, queues: &mut Queues) {
        if !self.is_passive && self.has_room(queues) {
            // If this is refused, the link is about to say why.
            let _ = self.post(queues, Request::write(Buffer::default(), NOWHERE).tag(FRAME));
        }
    }
}

/// Fills `room` from the start of `parts`.
fn gather(mut room: &mut [u8], parts: &[IoSlice<'_>]) {
    for part in parts {
        let (filled, rest) = room.split_at_mut(part.len().min(room.len()));
        filled.copy_from_slice(&part[..filled.len()]);
        room = rest;
    }
}
