//! A connection that many tasks can use at once.

use std::future::poll_fn;
use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};
use std::time::Instant;

use ib_sys::lock;
use ib_verbs::{Buffer, Error, ErrorKind, Failure, ProtectionDomain, RemoteBuffer, Request};
use ib_verbs::{Result, SharedBuffer, WcStatus};

use super::sends::{Sends, explain};
use crate::connection::half::SPIN;
use crate::{Link, Options, Receiver};

/// A reliable connection with a pool of posted receives. It dereferences to its [`Link`].
///
/// Clones are the same connection, which ends when the last is dropped. Any number of operations
/// may be in flight; those beyond the send queue's depth wait their turn. Each takes a buffer and
/// gives it back, in its failure too.
///
/// ```
/// # use ib_cm::{Options, tokio::{Connection, Listener}};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> ib_cm::Result<()> {
/// # let manager = ib_soft::Fabric::private()?.manager();
/// # let options = Options::new();
/// # let listener = Listener::bind(&manager, "127.0.0.1:0", &options).await?;
/// # let connecting = Connection::connect(&manager, listener.local_addr(), &options);
/// # let (client, server) = tokio::join!(connecting, listener.accept());
/// # let (client, server) = (client?, server?);
/// let inbox = server.pd().buffer(5)?.expose_writable()?;
/// client.write_with(client.pd().register(b"hello".to_vec())?, inbox.remote(), 7).await?;
///
/// assert_eq!(server.recv().await?.immediate(), Some(7));
/// assert_eq!(&inbox.revoke()?[..], b"hello");
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// | [`ErrorKind`] | Cause |
/// |---|---|
/// | `Disconnected` | the connection [has ended](Link::ended), or the peer no longer answers |
/// | `Completion` | the request has failed, as for a wrong key, which ends the connection |
/// | `InvalidInput` | it was not posted: its buffer is of another protection domain, or does not fit its target |
///
/// # Cancel safety
///
/// A cancelled [`recv`](Self::recv) loses no message. Any other operation may still be carried out,
/// and its buffer is freed afterwards.
#[derive(Clone, Debug, derive_more::Deref)]
pub struct Connection {
    sends: Arc<Sends>,
    receives: Arc<Receives>,
    #[deref(forward)]
    link: Arc<Link>,
    pd: ProtectionDomain,
    max_message: usize,
}

#[derive(Debug)]
struct Receives {
    receiver: Mutex<Receiver>,
    /// The queue has room for one waker, so receiving futures line up here. It holds when they
    /// began to wait for the next message, which a cancelled one passes on.
    turn: ::tokio::sync::Mutex<Option<Instant>>,
    /// How many buffers always stay with the queue, whatever messages the program holds.
    reserve: u32,
}

type Outcome = Result<Buffer, Failure<Buffer>>;

impl Connection {
    pub(super) fn new(connection: crate::Connection, options: &Options) -> Self {
        let (receives, len) = options.receives.unwrap_or_default();
        let max_message = options.max_message.unwrap_or(len);
        let (pd, link) = (connection.pd().clone(), connection.send.link().clone());
        let (sender, receiver) = connection.split();
        let (receiver, reserve) = (Mutex::new(receiver), receives.div_ceil(2));
        let receives = Receives { receiver, turn: Default::default(), reserve };
        Self { sends: Sends::new(sender), receives: Arc::new(receives), link, pd, max_message }
    }

    /// The protection domain whose buffers it takes.
    pub fn pd(&self) -> &ProtectionDomain {
        &self.pd
    }

    /// What it has done, and what it holds. An operation that waits for room in the send queue has
    /// not been posted, and is never refused. The receives are those of the pool.
    pub fn counters(&self) -> crate::Counters {
        crate::Counters {
            send: self.sends.counters(),
            recv: lock(&self.receives.receiver).counters(),
        }
    }

    /// The next message. Tasks that wait together get messages in the order in which they asked.
    ///
    /// For the first 50 µs after a message it polls each time that the runtime comes round to it, and
    /// then it sleeps. Other tasks run in between.
    ///
    /// # Errors
    ///
    /// `Disconnected` once the connection has ended and its messages have been taken. `Completion`
    /// for a message that is longer than the pool's buffers, which ends the connection.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    pub async fn recv(&self) -> Result<Message> {
        let mut waiting_since = self.receives.turn.lock().await;
        let message = poll_fn(|cx| {
            let is_eager = waiting_since.get_or_insert_with(Instant::now).elapsed() < SPIN;
            let message = self.poll_recv((!is_eager).then_some(&mut *cx));
            if is_eager && message.is_pending() {
                cx.waker().wake_by_ref();
            }
            message
        });
        let message = message.await;
        *waiting_since = None;
        message
    }

    /// With a `sleeper`, it sees to it that the next message wakes that.
    fn poll_recv(&self, sleeper: Option<&mut Context<'_>>) -> Poll<Result<Message>> {
        let mut receiver = lock(&self.receives.receiver);
        let completion = std::task::ready!(match sleeper {
            Some(cx) => receiver.poll_wait(cx),
            None => receiver.poll().transpose().map_or(Poll::Pending, Poll::Ready),
        })?;
        let immediate = completion.immediate();
        let buffer =
            completion.finish().map_err(|it| too_long(explain(it.into(), self.ended())))?;
        let bytes = if receiver.cq().outstanding() >= self.receives.reserve {
            Bytes::Lent(buffer, Arc::downgrade(&self.receives))
        } else {
            let copy = Bytes::Copied(buffer.to_vec());
            // It is refused only when the connection has ended.
            let _ = receiver.post(buffer);
            copy
        };
        Poll::Ready(Ok(Message { bytes, immediate }))
    }

    /// Sends a message.
    ///
    /// # Errors
    ///
    /// As [any operation](Self#errors). A message that is longer than [`Options::max_message`] is
    /// refused as `InvalidInput`, and the connection goes on.
    pub async fn send(&self, buffer: Buffer) -> Outcome {
        self.sends.submit(self.check_length(buffer)?, Request::send).await
    }

    /// As [`send`](Self::send), with a number for [`Message::immediate`].
    ///
    /// # Errors
    ///
    /// As [`send`](Self::send).
    pub async fn send_with(&self, buffer: Buffer, immediate: u32) -> Outcome {
        let buffer = self.check_length(buffer)?;
        self.sends.submit(buffer, |it| Request::send(it).immediate(immediate)).await
    }

    /// As [`send`](Self::send), from read-only memory that other operations may be using too.
    ///
    /// If this is the last use of the bytes, their owner is dropped while the connection is locked,
    /// so that drop must neither block nor use the connection.
    ///
    /// # Errors
    ///
    /// As [`send`](Self::send).
    pub async fn send_shared(&self, bytes: SharedBuffer) -> Result<()> {
        self.check_fits(bytes.len())?;
        self.sends.submit(Buffer::default(), |_| Request::send(bytes)).await?;
        Ok(())
    }

    fn check_length(&self, buffer: Buffer) -> Outcome {
        match self.check_fits(buffer.segments().map(<[u8]>::len).sum()) {
            Ok(()) => Ok(buffer),
            Err(error) => Err(error.returning(buffer)),
        }
    }

    fn check_fits(&self, len: usize) -> Result<()> {
        if len <= self.max_message {
            return Ok(());
        }
        let text = "the message has {} bytes, but this connection sends at most {}; lengthen both \
                    sides' `Options::receives`, or give the peer's length as `Options::max_message`";
        let numbers = [len as u64, self.max_message as u64];
        Err(Error::with_numbers(ErrorKind::InvalidInput, text, numbers))
    }

    /// Writes to the start of `target`, without the peer's taking part.
    ///
    /// # Errors
    ///
    /// As [any operation](Self#errors).
    pub async fn write(&self, buffer: Buffer, target: RemoteBuffer) -> Outcome {
        self.sends.submit(buffer, |it| Request::write(it, target)).await
    }

    /// As [`write`](Self::write), from read-only memory that other operations may be using too.
    ///
    /// # Errors
    ///
    /// As [any operation](Self#errors).
    pub async fn write_shared(&self, bytes: SharedBuffer, target: RemoteBuffer) -> Result<()> {
        self.sends.submit(Buffer::default(), |_| Request::write(bytes, target)).await?;
        Ok(())
    }

    /// Writes, and then gives the peer an empty message with this number.
    ///
    /// # Errors
    ///
    /// As [any operation](Self#errors).
    pub async fn write_with(
        &self,
        buffer: Buffer,
        target: RemoteBuffer,
        immediate: u32,
    ) -> Outcome {
        self.sends.submit(buffer, |it| Request::write(it, target).immediate(immediate)).await
    }

    /// Fills the buffer's length from the start of `source`.
    ///
    /// # Errors
    ///
    /// As [any operation](Self#errors).
    pub async fn read(&self, buffer: Buffer, source: RemoteBuffer) -> Outcome {
        self.sends.submit(buffer, |it| Request::read(it, source)).await
    }

    /// As [`Request::fetch_add`].
    ///
    /// # Errors
    ///
    /// As [any operation](Self#errors).
    pub async fn fetch_add(&self, buffer: Buffer, target: RemoteBuffer, add: u64) -> Outcome {
        self.sends.submit(buffer, |it| Request::fetch_add(it, target, add)).await
    }

    /// As [`Request::compare_swap`].
    ///
    /// # Errors
    ///
    /// As [any operation](Self#errors).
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

/// Names the fix for the one way in which a peer can fail a receive of the pool.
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

/// A message that has arrived. It dereferences to its bytes.
///
/// It borrows a buffer of the pool until it is dropped. While half of the pool is borrowed, further
/// messages are copied out, so a program may hold any number.
#[derive(derive_more::Debug)]
#[debug("Message({} bytes, immediate {immediate:?})", self.len())]
pub struct Message {
    bytes: Bytes,
    immediate: Option<u32>,
}

enum Bytes {
    Lent(Buffer, Weak<Receives>),
    Copied(Vec<u8>),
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
        match &self.bytes {
            Bytes::Lent(buffer, _) => buffer,
            Bytes::Copied(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if let Bytes::Lent(buffer, pool) = &mut self.bytes
            && let Some(pool) = pool.upgrade()
        {
            // It is refused only when the connection has ended.
            let _ = lock(&pool.receiver).post(std::mem::take(buffer));
        }
    }
}
