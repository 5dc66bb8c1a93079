//! What only a message connection does: lending receives to the program, and reads and writes.

use std::sync::{Arc, Weak};
use std::task::Poll;

use ib_cm::Interest;
use ib_verbs::{Buffer, Error, Failure, ProtectionDomain, Request};

use super::endpoint::{Endpoint, Wait};
use super::inbox::Frame;
use super::queues::TRANSFER;
use super::set::Set;

/// A receive's buffer that the program holds. It returns to its set when it is dropped.
#[derive(Debug)]
pub(crate) struct Lent {
    buffer: Buffer,
    set: Weak<Set>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(set) = self.set.upgrade().filter(|set| set.process.is_current()) {
            set.with(|state| state.queues.return_lent(std::mem::take(&mut self.buffer)));
        }
    }
}

impl Endpoint {
    pub(crate) fn pd(&self) -> &ProtectionDomain {
        &self.set.pd
    }

    /// Releases `frame` and keeps its bytes: where they lie, or else as a copy.
    pub(crate) fn keep(&self, mut frame: Frame) -> Result<Lent, Vec<u8>> {
        let (mut lent, mut copy) = (None, std::mem::take(&mut frame.copy));
        let _ = self.with(|connection, queues| {
            if let Some(buffer) = &mut frame.buffer {
                match queues.replace_lent() {
                    Some(replacement) => lent = Some(std::mem::replace(buffer, replacement)),
                    None => copy = buffer.to_vec(),
                }
            }
            connection.release(queues, frame);
            connection.send_control(queues);
        });
        lent.map(|buffer| Lent { buffer, set: Arc::downgrade(&self.set) }).ok_or(copy)
    }

    /// Ends the connection because the peer has broken the protocol.
    pub(crate) fn abort(&self, breach: &str) {
        let _ = self.with(|connection, _| connection.abort(breach));
    }

    /// Posts `request`, which it takes once there is room, and then waits for its completion.
    pub(crate) fn poll_transfer(
        &self,
        wait: Wait<'_>,
        request: &mut Option<Request<'static>>,
    ) -> Poll<Result<Buffer, Failure<Buffer>>> {
        let polled = self.poll(Interest::Output, wait, |connection, queues| {
            // One that was cancelled comes first, and its buffer is freed.
            let done = connection.transferred.take().filter(|_| request.is_none());
            if let Some(done) = done {
                return Poll::Ready(Ok(done.finish()));
            }
            connection.failure().cloned().map_or(Ok(()), Err)?;
            if !connection.is_transferring
                && connection.has_room(queues)
                && let Some(request) = request.take()
            {
                if let Err(refused) = connection.post(queues, request.tag(TRANSFER)) {
                    return Poll::Ready(Ok(Err(refused.map(Request::into_buffer))));
                }
                connection.is_transferring = true;
            }
            queues.await_send()
        });
        polled.map(|outcome| {
            outcome.unwrap_or_else(|error: Error| {
                Err(error.returning(request.take().map(Request::into_buffer).unwrap_or_default()))
            })
        })
    }
}
