//! The connection to another domain.

use std::convert::Infallible;
use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use ib_verbs::{Error, Result};

use crate::connection::Handle;
use crate::engine::{Awaited, Engine, LaneStatus};
use crate::memory::Source;
use crate::pending::{Outcome, Pending};
use crate::transfer::Transfer;
use crate::waiting::Waiting;

/// The queue pairs that lead to another [`Domain`](crate::Domain), on every adapter that reaches it.
///
/// Clones are the same connection, and any number of transfers may run on it at once. When a queue
/// pair fails, its work goes over the others, and it stays out of use even if its port comes back.
///
/// The connection ends when none is left, when the peer refuses an access, or when either side
/// [disconnects](Self::disconnect). Dropping the last clone or transfer does that too, and may block
/// as it does. Regions and their descriptors outlive the connection.
///
/// ```
#[doc = include_str!("doctest_peers.txt")]
/// // `peer` leads from the domain `here` to `there`, and `far_peer` back.
/// let cache = there.region().writable().allocate(8192)?;
/// far_peer.send(&cache.remote().to_bytes())?;
///
/// let target = RemoteRegion::from_bytes(&peer.recv().wait(WAIT)?)?;
/// let page = here.region().register(vec![7u8; 4096])?;
/// peer.run(Transfer::write().pages(&target, [(page, 4096)]).notify(42), WAIT)?;
///
/// far_peer.landed(42).wait(WAIT)?;
/// let mut edge = [9; 2];
/// cache.read_at(4095, &mut edge)?;
/// assert_eq!(edge, [0, 7]);
/// # Ok::<(), ib_transfer::Error>(())
/// ```
#[derive(Clone)]
pub struct Peer(Arc<Handle>);

impl Peer {
    pub(crate) fn new(connection: Handle) -> Self {
        Self(Arc::new(connection))
    }

    /// Carries out a transfer, and does its work on this thread while there is any. After `timeout` it is cancelled.
    ///
    /// # Errors
    ///
    /// | Kind | Cause |
    /// |---|---|
    /// | `InvalidInput` | a range is out of bounds, or a region is of another domain; nothing has moved |
    /// | `PermissionDenied` | the peer has not opened its region so far, or has dropped it |
    /// | `Disconnected` | the peer has left, or no adapter reaches it |
    /// | `TimedOut` | the time ran out |
    /// | `MemoryLock` | an iWARP adapter could not register the bytes that a read is to fill |
    /// | `Full` | it has a notice, and the peer is as far behind as [`send`](Self::send) allows |
    ///
    /// Soft-iWARP does not report why a peer has ended a connection. There, an access that the peer's
    /// adapter refuses gives `Disconnected`.
    pub fn run<M: Source>(&self, transfer: Transfer<M>, timeout: Duration) -> Outcome<M> {
        Pending::queue(&self.0, transfer).wait(timeout)
    }

    /// Starts a transfer, which the domain's thread carries on. Its errors are those of
    /// [`run`](Self::run).
    pub fn start<M: Source>(&self, transfer: Transfer<M>) -> Pending<M> {
        let pending = Pending::queue(&self.0, transfer);
        let _ = self.with(Engine::progress);
        pending
    }

    /// Waits until a transfer of the peer's that [notifies](Transfer::notify) with `tag` has ended:
    /// all that it wrote is in memory here, or all that it read has been fetched. Each notice ends
    /// one wait, and is kept until then, so give each transfer a new tag.
    ///
    /// A notice that comes after its wait was given up must be [discarded](Self::discard_notices):
    /// 262,144 that lie untaken hold up all further notices and messages.
    ///
    /// # Errors
    ///
    /// Fails once the connection has ended, unless the notice came before.
    pub fn landed(&self, tag: u64) -> Waiting<'_, ()> {
        self.wait_for(Awaited::Notice(tag), "the transfer did not land within {} ms", drop)
    }

    /// Drops the notices with these tags that have come and not been taken, and counts them.
    pub fn discard_notices(&self, tags: impl RangeBounds<u64>) -> usize {
        let tags = (tags.start_bound().cloned(), tags.end_bound().cloned());
        self.with(|engine| engine.discard_notices(&tags)).unwrap_or(0)
    }

    /// Queues a message of up to 16 MiB, such as a descriptor or a list of pages. It does not block.
    /// Messages and notices arrive once and in order, unless the connection ends first.
    ///
    /// # Errors
    ///
    /// `Full` if 16 MiB wait here, besides as much that the peer's program has not taken. A notice
    /// counts for 64 bytes.
    pub fn send(&self, message: &[u8]) -> Result<()> {
        self.with(|engine| engine.send(message))?
    }

    /// Waits for the peer's next message.
    ///
    /// # Errors
    ///
    /// Fails once the connection has ended and every message has been taken.
    pub fn recv(&self) -> Waiting<'_, Vec<u8>> {
        self.wait_for(Awaited::Message, "no message came within {} ms", |message| message)
    }

    /// Waits until every message and notice so far has reached the peer's adapter. A drop then does
    /// not block.
    ///
    /// # Errors
    ///
    /// Fails if the connection ends first.
    pub fn flush(&self) -> Waiting<'_, ()> {
        self.wait_for(Awaited::Flush, "the messages did not leave within {} ms", drop)
    }

    /// Waits for the end of the connection, and fails with its cause.
    pub fn closed(&self) -> Waiting<'_, Infallible> {
        self.wait_for(Awaited::End, "the connection did not end within {} ms", |_| {
            unreachable!("nothing is taken for it")
        })
    }

    fn wait_for<T: 'static>(
        &self,
        awaited: Awaited,
        late: &'static str,
        then: fn(Vec<u8>) -> T,
    ) -> Waiting<'_, T> {
        let poll = move |ticket, waker: &Waker| -> Poll<Result<T>> {
            self.with(|engine| engine.poll_for(awaited, ticket, waker))?.map_ok(then)
        };
        Waiting::new(late, poll, move |ticket| _ = self.with(|it| it.stop_waiting(awaited, ticket)))
    }

    /// Each queue pair, with what it has carried and whether it has failed.
    pub fn lanes(&self) -> Vec<LaneStatus> {
        self.with(|engine| engine.status.clone()).unwrap_or_default()
    }

    /// Why the connection has ended, if it has. A peer that has vanished is noticed within a second
    /// and the queue pairs' retries, or on iWARP within the [timeout](crate::Options::timeout).
    pub fn ended(&self) -> Option<Error> {
        self.with(|engine| engine.ended.clone()).unwrap_or_else(Some)
    }

    /// Ends the connection, and with it every transfer under way in either direction. It first blocks
    /// until queued messages and notices have [left](Self::flush), or the peer has taken none for 2 seconds.
    pub fn disconnect(&self) {
        if self.0.process.is_current() {
            self.0.disconnect();
        }
    }

    fn with<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> Result<T> {
        self.0.process.check()?;
        Ok(self.0.with(work))
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.lanes()).finish()
    }
}
