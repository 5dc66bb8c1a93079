//! Frames that have arrived and are not yet read.

use std::collections::VecDeque;
use std::ops::Deref;

use ib_verbs::Buffer;

/// What an unread frame counts for beyond its bytes, so that empty messages are bounded too.
const OVERHEAD: usize = 64;

/// A frame's payload, to which it dereferences.
#[derive(Debug, Default)]
pub(crate) struct Frame {
    /// The receive that it arrived in, unless it has been copied out.
    pub(super) buffer: Option<Buffer>,
    pub(super) copy: Vec<u8>,
    pub(crate) ends_message: bool,
    /// Whether the peer gets a credit back when this has been read.
    pub(super) holds_credit: bool,
}

impl Deref for Frame {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.buffer.as_deref().unwrap_or(&self.copy)
    }
}

impl Frame {
    /// This frame's bytes from `position` on and then `next`'s, in a frame that holds no receive.
    pub(crate) fn join(&mut self, position: usize, next: &Self) -> Self {
        let mut copy = std::mem::take(&mut self.copy);
        match &self.buffer {
            Some(buffer) => copy.extend_from_slice(&buffer[position..]),
            None => _ = copy.drain(..position),
        }
        copy.extend_from_slice(next);
        Self { copy, ..Self::default() }
    }

    /// Copies the payload out, and gives up the receive.
    pub(super) fn copy_out(&mut self) -> Option<Buffer> {
        self.buffer.take().inspect(|buffer| self.copy = buffer.to_vec())
    }
}

#[derive(Debug, Default)]
pub(super) struct Inbox {
    /// Those that hold a credit are the last.
    frames: VecDeque<Frame>,
    bytes: usize,
}

impl Inbox {
    pub(super) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// About how much memory the frames would take if all were copied out.
    pub(super) fn weight(&self) -> usize {
        self.bytes + OVERHEAD * self.frames.len()
    }

    pub(super) fn push(&mut self, frame: Frame) {
        self.bytes += frame.len();
        self.frames.push_back(frame);
    }

    pub(super) fn pop(&mut self) -> Option<Frame> {
        self.frames.pop_front().inspect(|frame| self.bytes -= frame.len())
    }

    /// Copies out the frames that hold credits, joining those of a stream or of one message, and
    /// gives `release` what is left of each.
    pub(super) fn compact(&mut self, mut release: impl FnMut(Frame)) {
        let first = self.frames.partition_point(|frame| !frame.holds_credit);
        for frame in self.frames.split_off(first) {
            let ends_message = frame.ends_message;
            match self.frames.back_mut().filter(|last| !last.ends_message) {
                Some(last) => {
                    last.copy.extend_from_slice(&frame);
                    last.ends_message = ends_message;
                }
                None => {
                    let copy = frame.to_vec();
                    self.frames.push_back(Frame { copy, ends_message, ..Frame::default() });
                }
            }
            release(frame);
        }
    }
}
