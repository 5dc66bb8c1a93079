//! A connection that many tasks can use at once.

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};

use ib_verbs::{Buffer, Error, ErrorKind, Failure, ProtectionDomain, RemoteBuffer, Request};
use ib_verbs::{Result, WcStatus};

use super::sends::{Sends, explain};
use crate::wait::lock;
use crate::{Link, Receiver};

/// A reliable connection with a pool of posted receives. It dereferences to its [`Link`].
///
/// Clones are the same connection, which ends when the last is dropped. Any number of operations
/// may be in flight; those beyond the send queue's depth wait their turn. Each takes a buffer and
/// gives it back, in its failure too. After the connection's end, the error is
/// [`Disconnected`](ErrorKind::Disconnected).
#[derive(Clone, Debug)]
pub struct Connection {
    sends: Arc<Sends>,
    receives: Arc<Receives>,
    link: Arc<Link>,
    pd: ProtectionDomain,
}

#[derive(Debug)]
struct Receives {
    receiver: Mutex<Receiver>,
    /// The queue has room for one waker, so receiving futures line up here.
    turn: ::tokio::sync::Mutex<()>,
}

type Outcome = Result<Buffer, Failure<Buffer>>;

impl Connection {
    pub(super) fn new(connection: crate::Connection) -> Self {
        let (pd, link) = (connection.pd().clone(), connection.send.link().clone());
        let (sender, receiver) = connection.split();
        let receives = Receives { receiver: Mutex::new(receiver), turn: Default::default() };
        Self { sends: Sends::new(sender), receives: Arc::new(receives), link, pd }
    }

    /// The protection domain whose buffers it takes.
    pub fn pd(&self) -> &ProtectionDomain {
        &self.pd
    }

    /// The next message. Tasks that wait together get messages in the order in which they asked.
    pub async fn recv(&self) -> Result<Message> {
        let _turn = self.receives.turn.lock().await;
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    fn poll_recv(&self, cx: &mut Context<'_>) -> Poll<Result<Message>> {
        let completion = std::task::ready!(lock(&self.receives.receiver).poll_wait(cx))?;
        let immediate = completion.immediate();
        Poll::Ready(match completion.finish() {
            Ok(buffer) => Ok(Message { buffer, immediate, pool: Arc::downgrade(&self.receives) }),
            Err(failure) => {
                // The queue pair has failed. Without this, the peer would not hear of it, and a
                // later receive would wait on an empty pool.
                let error = explain(failure.into(), self.link.ended());
                self.link.disconnect();
                Err(too_long(error))
            }
        })
    }

    /// Sends a message, which must fit one of the peer's receives.
    pub async fn send(&self, buffer: Buffer) -> Outcome {
        self.sends.submit(buffer, Request::send).await
    }

    /// Sends a message with a number for [`Message::immediate`].
    pub async fn send_with(&self, buffer: Buffer, immediate: u32) -> Outcome {
        self.sends.submit(buffer, |it| Request::send(it).immediate(immediate)).await
    }

    /// Writes to the start of `target`, without the peer's taking part.
    pub async fn write(&self, buffer: Buffer, target: RemoteBuffer) -> Outcome {
        self.sends.submit(buffer, |it| Request::write(it, target)).await
    }

    /// Writes, and then gives the peer an empty message with this number.
    pub async fn write_with(
        &self,
        buffer: Buffer,
        target: RemoteBuffer,
        immediate: u32,
    ) -> Outcome {
        self.sends.submit(buffer, |it| Request::write(it, target).immediate(immediate)).await
    }

    /// Fills the buffer's length from the start of `source`.
    pub async fn read(&self, buffer: Buffer, source: RemoteBuffer) -> Outcome {
        self.sends.submit(buffer, |it| Request::read(it, source)).await
    }

    /// As [`Request::fetch_add`].
    pub async fn fetch_add(&self, buffer: Buffer, target: RemoteBuffer, add: u64) -> Outcome {
        self.sends.submit(buffer, |it| Request::fetch_add(it, target, add)).await
    }

    /// As [`Request::compare_swap`].
    pub async fn compare_swap(
        &self,
        buffer: Buffer,
        target: RemoteBuffer,
        expected: u64,
        new: u64,
    ) -> Outcome {
        self.sends.submit(buffer, |it| Request::compare_swap(it, target, expected, new)).await
    }
}

/// Names the mend for the one way in which a peer can fail a receive of the pool.
fn too_long(error: Error) -> Error {
    match error.kind() {
        kind @ ErrorKind::Completion(WcStatus::LOC_LEN_ERR | WcStatus::LOC_QP_OP_ERR) => {
            let text =
                "a message did not fit the pool's buffers, which `Options::receives` sizes: ";
            Error::new(kind, text)
        }
        _ => error,
    }
}

impl Deref for Connection {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

/// A message that has arrived. It dereferences to its bytes.
///
/// It holds one buffer of the pool until it is dropped. While all are held, the peer's sends wait.
pub struct Message {
    buffer: Buffer,
    immediate: Option<u32>,
    pool: Weak<Receives>,
}

impl Message {
    /// The number that came with it.
    pub fn immediate(&self) -> Option<u32> {
        self.immediate
    }
}

impl Deref for Message {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade() {
            // It is refused only when the connection has ended.
            let _ = lock(&pool.receiver).post(std::mem::take(&mut self.buffer));
        }
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { buffer, immediate, .. } = self;
        f.debug_struct("Message").field("len", &buffer.len()).field("immediate", immediate).finish()
    }
}
