//! Reading frames as a stream of bytes.

use std::io;
use std::sync::Arc;
use std::task::{Poll, ready};

use crate::engine::{Endpoint, Frame, Wait};

/// Holds the frame that is being read, so that its bytes are copied without the set's lock.
#[derive(derive_more::Debug)]
#[debug("{endpoint:?}")]
pub(crate) struct Reader {
    pub(crate) endpoint: Arc<Endpoint>,
    /// Empty between frames.
    frame: Frame,
    position: usize,
    /// Whether another frame had arrived when this one was taken.
    has_more: bool,
}

impl Reader {
    pub(crate) fn new(endpoint: Arc<Endpoint>) -> Self {
        Self { endpoint, frame: Frame::default(), position: 0, has_more: false }
    }

    /// The next bytes, which are none only at the end of the stream.
    pub(crate) fn poll_fill(&mut self, wait: Wait<'_>) -> Poll<io::Result<&[u8]>> {
        if self.frame.is_empty() {
            (self.frame, self.has_more) =
                ready!(self.endpoint.poll_frame(wait))?.unwrap_or_default();
        }
        Poll::Ready(Ok(self.unread()))
    }

    /// What is left of the current frame.
    pub(crate) fn unread(&self) -> &[u8] {
        &self.frame[self.position..]
    }

    pub(crate) fn consume(&mut self, len: usize) {
        self.position += len.min(self.unread().len());
        if self.position > 0 && self.unread().is_empty() {
            self.position = 0;
            self.endpoint.release(std::mem::take(&mut self.frame));
        }
    }

    /// Hands `put` up to `room` bytes, in pieces, and counts them. It waits only for the first.
    pub(crate) fn poll_read(
        &mut self,
        mut wait: Wait<'_>,
        room: usize,
        mut put: impl FnMut(usize, &[u8]),
    ) -> Poll<io::Result<usize>> {
        let mut count = 0;
        while count < room && (count == 0 || self.has_more) {
            let bytes = match self.poll_fill(wait) {
                Poll::Ready(Ok(bytes)) if !bytes.is_empty() => bytes,
                other if count == 0 => return other.map_ok(|_| 0),
                _ => break,
            };
            let len = bytes.len().min(room - count);
            put(count, &bytes[..len]);
            self.consume(len);
            (count, wait) = (count + len, wait.no_longer());
        }
        Poll::Ready(Ok(count))
    }

    pub(crate) fn poll_read_into(
        &mut self,
        wait: Wait<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_read(wait, buffer.len(), |at, bytes| {
            buffer[at..][..bytes.len()].copy_from_slice(bytes)
        })
    }

    /// Copies the next bytes, which stay unread.
    pub(crate) fn poll_peek(
        &mut self,
        wait: Wait<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if buffer.is_empty() {
            return Poll::Ready(Ok(0));
        }
        ready!(self.poll_fill(wait))?;
        // One who peeks for a header would wait for ever if its rest stayed in the next frame.
        while self.unread().len() < buffer.len()
            && let Poll::Ready(Ok(Some((next, has_more)))) =
                self.endpoint.poll_frame(wait.no_longer())
        {
            let joined = self.frame.join(self.position, &next);
            self.endpoint.release(std::mem::replace(&mut self.frame, joined));
            self.endpoint.release(next);
            (self.position, self.has_more) = (0, has_more);
        }
        Poll::Ready(io::Read::read(&mut self.unread(), buffer))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.consume(usize::MAX);
    }
}
