//! Frames that arrive: checking them, storing them and granting their credits again.

use std::io;
use std::task::Poll;

use ib_verbs::{Buffer, Error, ErrorKind};

use super::{Connection, Stage};
use crate::engine::inbox::Frame;
use crate::engine::queues::Queues;
use crate::engine::sleepers::Sleepers;
use crate::wire::{Content, Kind, Trailer};

impl Connection {
    /// The next frame and whether another follows, or `None` at the end of the stream.
    pub(in crate::engine) fn poll_frame(&mut self) -> Poll<io::Result<Option<(Frame, bool)>>> {
        match (self.inbox.pop(), &self.failure) {
            (Some(frame), _) => Poll::Ready(Ok(Some((frame, !self.inbox.is_empty())))),
            _ if self.peer_stage > Stage::Open || self.has_stopped_reading => Poll::Ready(Ok(None)),
            (None, Some(failure)) => Poll::Ready(Err(failure.clone().into())),
            (None, None) => Poll::Pending,
        }
    }

    /// Posts a frame's receive again. Call [`send_control`](Self::send_control) afterwards.
    pub(in crate::engine) fn release(&mut self, queues: &mut Queues, frame: Frame) {
        if let Some(buffer) = frame.buffer {
            queues.repost(Some(&mut self.qp.recv), buffer);
        }
        self.owed += u16::from(frame.holds_credit);
    }

    pub(in crate::engine) fn has_unread(&self) -> bool {
        !self.inbox.is_empty()
    }

    pub(super) fn receive(
        &mut self,
        queues: &mut Queues,
        sleepers: &mut Sleepers,
        mut buffer: Buffer,
    ) {
        let is_rogue = self.failure.as_ref().is_some_and(|it| it.kind() == ErrorKind::Protocol);
        let (kind, credits, len) = match self.check(&buffer) {
            Ok(frame) if !is_rogue => frame,
            checked => {
                checked.err().into_iter().for_each(|what| self.abort(what));
                return queues.repost(None, buffer);
            }
        };
        self.counters.frames_received += 1;
        self.credits += credits;
        if credits > 0 {
            sleepers.wake(&mut self.writer);
        }
        if kind != Kind::Credits {
            sleepers.wake(&mut self.reader);
        }
        match kind {
            Kind::Credits => {}
            Kind::Shutdown => self.peer_stage = Stage::ShutDown,
            Kind::Close => {
                self.peer_stage = Stage::Closed;
                self.fail(Error::new(
                    ErrorKind::Disconnected,
                    "the peer has closed the connection",
                ));
            }
            Kind::Data | Kind::EndOfMessage => {
                self.granted -= 1;
                self.counters.bytes_received += len as u64;
                if self.stage < Stage::Closed && buffer.set_len(len).is_ok() {
                    let (buffer, ends_message) = (Some(buffer), kind == Kind::EndOfMessage);
                    let frame =
                        Frame { buffer, copy: Vec::new(), ends_message, holds_credit: true };
                    return self.store(queues, frame);
                }
            }
        }
        queues.repost(Some(&mut self.qp.recv), buffer);
    }

    /// Reads a frame's trailer. These rules bound what a peer can make this end hold or do.
    fn check(&self, frame: &[u8]) -> Result<(Kind, u16, usize), &'static str> {
        let (kind, credits, len) = Trailer::parse(frame).ok_or("a frame has no valid trailer")?;
        let is_data = matches!(kind, Kind::Data | Kind::EndOfMessage);
        Err(match kind {
            _ if credits > self.peer.window.saturating_sub(self.credits) => {
                "it has granted more than its window"
            }
            _ if len > if is_data { self.own.frame_len as usize } else { 0 } => {
                "a frame is too long"
            }
            _ if is_data && self.granted == 0 => "it has sent a frame without a credit",
            _ if self.peer_stage == Stage::Closed => "it has sent a frame after its close",
            Kind::Credits if credits == 0 => "it has sent a frame that does nothing",
            Kind::Credits | Kind::Close => return Ok((kind, credits, len)),
            _ if self.peer_stage > Stage::Open => "it has written after its shutdown",
            Kind::Data if len == 0 => "it has sent a frame that does nothing",
            Kind::EndOfMessage if self.own.content == Content::Bytes => "it has sent a message",
            _ => return Ok((kind, credits, len)),
        })
    }

    fn store(&mut self, queues: &mut Queues, mut frame: Frame) {
        if queues.is_low()
            && let Some(buffer) = frame.copy_out()
        {
            self.counters.frames_copied += 1;
            queues.repost(None, buffer);
        }
        self.inbox.push(frame);
        // Short frames have used up the credits, and a socket would take more. So they give way.
        let half = usize::from(self.own.window) * self.own.frame_len as usize / 2;
        if self.granted == 0 && self.owed < self.own.threshold() && self.inbox.weight() < half {
            let mut inbox = std::mem::take(&mut self.inbox);
            inbox.compact(|frame| {
                self.counters.frames_copied += u64::from(frame.buffer.is_some());
                self.release(queues, frame);
            });
            self.inbox = inbox;
        }
    }
}
