//! The blocking byte stream.

use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use ib_cm::{Connecting, Interest, Manager, Readiness, ToTarget};
use ib_sys::{block, block_on, lock};

use crate::counters::Counters;
use crate::engine::{Endpoint, SPIN, Wait};
use crate::options::Options;
use crate::reader::Reader;
use crate::setup;
use crate::wire::{Content, Kind};

/// A stream of bytes over a reliable connection, with the names and habits of
/// [`TcpStream`](std::net::TcpStream).
///
/// A write waits while the peer's window is full. A read gives 0 only after the peer has shut down
/// or dropped its end, and every byte has been read. A connection that breaks gives an error, after
/// the bytes that had arrived. Dropping the stream and its clones closes it, and does not block.
///
/// ```
/// use ib_stream::{RdmaListener, RdmaStream};
/// use std::io::{Read, Write};
/// use std::net::Shutdown;
///
/// # let manager = ib_soft::Fabric::private()?.manager();
/// let listener = RdmaListener::bind(&manager, "127.0.0.1:0")?;
/// let mut client = RdmaStream::connect(&manager, listener.local_addr()?)?;
/// client.write_all(b"hello")?;
/// client.shutdown(Shutdown::Write)?;
///
/// let mut text = String::new();
/// listener.accept()?.0.read_to_string(&mut text)?;
/// assert_eq!(text, "hello");
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
///
/// | [`io::ErrorKind`] | Cause |
/// |---|---|
/// | `ConnectionReset` | the peer's process has died, or has disconnected without closing |
/// | `ConnectionAborted` | a request has failed |
/// | `TimedOut` | the peer's host has vanished |
/// | `BrokenPipe` | a write after this end's shutdown, or after the peer has dropped its end |
/// | `InvalidData` | the peer speaks another protocol, or has broken this one |
/// | `WouldBlock` | a timeout has passed, or the stream is [nonblocking](Self::set_nonblocking) |
#[derive(derive_more::Debug)]
#[debug("RdmaStream({:?})", self.0.endpoint)]
#[doc(alias = "rsocket")]
pub struct RdmaStream(Arc<Shared>);

struct Shared {
    endpoint: Arc<Endpoint>,
    /// Each direction has room for one waker, so threads take turns at these two.
    reader: Mutex<Reader>,
    writer: Mutex<()>,
    /// By interest.
    timeouts: Mutex<[Option<Duration>; 2]>,
    is_nonblocking: AtomicBool,
    readiness: Readiness,
}

impl RdmaStream {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        let endpoint = Arc::new(endpoint);
        let reader = Mutex::new(Reader::new(endpoint.clone()));
        let (writer, timeouts, is_nonblocking, readiness) = Default::default();
        Self(Arc::new(Shared { endpoint, reader, writer, timeouts, is_nonblocking, readiness }))
    }

    /// Connects to the first of the addresses that accepts, with the default options.
    ///
    /// # Errors
    ///
    /// `ConnectionRefused` if nobody listens or the listener is full, `HostUnreachable` if no RDMA
    /// device leads there, `TimedOut`, and `InvalidData` if the peer is no byte stream of this crate.
    #[doc(alias = "rconnect")]
    pub fn connect(manager: &Manager, address: impl ToTarget) -> io::Result<Self> {
        Self::connect_with(manager, address, &Options::new())
    }

    /// As [`connect`](Self::connect), with these options.
    ///
    /// # Errors
    ///
    /// As [`connect`](Self::connect), and `InvalidInput` for an option that is out of bounds.
    pub fn connect_with(
        manager: &Manager,
        address: impl ToTarget,
        options: &Options,
    ) -> io::Result<Self> {
        let addresses = address.to_target()?.addresses()?;
        block_on(setup::connect(manager, addresses, options, Content::Bytes)).map(Self::new)
    }

    /// As [`connect`](Self::connect), and gives up after `timeout` in place of 10 seconds.
    ///
    /// # Errors
    ///
    /// As [`connect`](Self::connect), and `InvalidInput` if `timeout` is zero.
    pub fn connect_timeout(
        manager: &Manager,
        address: &SocketAddr,
        timeout: Duration,
    ) -> io::Result<Self> {
        let cm = ib_cm::Options::new().timeout(nonzero(timeout)?);
        Self::connect_with(manager, address, &Options::new().connection(cm))
    }

    /// As [`connect_with`](Self::connect_with) without blocking, for an event loop. The stream that
    /// it gives is [nonblocking](Self::set_nonblocking).
    pub fn start_connect(
        manager: &Manager,
        address: SocketAddr,
        options: &Options,
    ) -> Connecting<io::Result<Self>> {
        let (manager, options) = (manager.clone(), options.clone());
        Connecting::new(async move {
            let endpoint = setup::connect(
                &manager,
                vec![ib_cm::link::target_address(address)],
                &options,
                Content::Bytes,
            )
            .await?;
            let stream = Self::new(endpoint);
            stream.set_nonblocking(true).map(|()| stream)
        })
    }

    /// This end's address.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    #[doc(alias = "getsockname")]
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.0.endpoint.addresses[0])
    }

    /// The peer's address.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    #[doc(alias = "getpeername")]
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.0.endpoint.addresses[1])
    }

    /// Ends one direction or both, and wakes the threads that wait on them.
    ///
    /// After `Write` the peer reads what was written, and then 0. After `Read`, as on Linux, a read
    /// gives what has arrived and then 0, and the peer is not told.
    ///
    /// # Errors
    ///
    /// `PermissionDenied` in a forked child. A connection that has ended is no error.
    #[doc(alias = "rshutdown")]
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        if how != Shutdown::Write {
            self.0.endpoint.shut_down(Interest::Input)?;
        }
        if how != Shutdown::Read {
            self.0.endpoint.shut_down(Interest::Output)?;
        }
        Ok(())
    }

    /// Another handle on the same stream, with the same timeouts and mode.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(self.share())
    }

    pub(super) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    /// Reads, and leaves the bytes to be read again.
    ///
    /// # Errors
    ///
    /// As [a read](Self#errors).
    #[doc(alias = "MSG_PEEK")]
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_with(|reader, wait| reader.poll_peek(wait, buffer))
    }

    /// Has a read fail with `WouldBlock` after `timeout`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if it is zero.
    #[doc(alias = "SO_RCVTIMEO")]
    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_timeout(Interest::Input, timeout)
    }

    /// Has a write or a flush fail with `WouldBlock` after `timeout`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if it is zero.
    #[doc(alias = "SO_SNDTIMEO")]
    pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_timeout(Interest::Output, timeout)
    }

    /// What [`set_read_timeout`](Self::set_read_timeout) has set.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    pub fn read_timeout(&self) -> io::Result<Option<Duration>> {
        Ok(self.timeout(Interest::Input))
    }

    /// What [`set_write_timeout`](Self::set_write_timeout) has set.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    pub fn write_timeout(&self) -> io::Result<Option<Duration>> {
        Ok(self.timeout(Interest::Output))
    }

    /// Does nothing, since every write is sent at once.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    #[doc(alias = "TCP_NODELAY")]
    pub fn set_nodelay(&self, _nodelay: bool) -> io::Result<()> {
        Ok(())
    }

    /// Always `true`.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    pub fn nodelay(&self) -> io::Result<bool> {
        Ok(true)
    }

    /// Has a read or a write that would wait fail with `WouldBlock`, and a flush return at once.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    #[doc(alias = "O_NONBLOCK")]
    pub fn set_nonblocking(&self, is_nonblocking: bool) -> io::Result<()> {
        self.0.is_nonblocking.store(is_nonblocking, Relaxed);
        Ok(())
    }

    /// A [descriptor](Readiness) for an event loop, to be watched **for reading** in both directions.
    /// The stream must be [nonblocking](Self::set_nonblocking).
    ///
    /// It is readable when bytes or the end have arrived, until a read gives `WouldBlock`. It is
    /// also readable when there is room after a write has given `WouldBlock`, until the next write.
    ///
    /// # Errors
    ///
    /// The first call fails if the process has no descriptor left.
    pub fn descriptor(&self) -> io::Result<BorrowedFd<'_>> {
        Ok(self.0.readiness.descriptor()?)
    }

    /// Whether the [descriptor](Self::descriptor) announces bytes and the end, as it does at first.
    /// A loop that watches by level turns that off while it waits only for room to write.
    pub fn set_read_interest(&self, is_interested: bool) {
        self.0.readiness.set_enabled(Interest::Input, is_interested);
    }

    /// Breaks the connection at once, so that the peer gets `ConnectionReset` and not the end of the
    /// stream. What has not been flushed may be lost.
    pub fn reset(&self) {
        self.0.endpoint.reset();
    }

    /// What the connection has done, and what it is waiting for.
    pub fn counters(&self) -> Counters {
        self.0.endpoint.counters()
    }

    fn set_timeout(&self, side: Interest, timeout: Option<Duration>) -> io::Result<()> {
        lock(&self.0.timeouts)[side as usize] = timeout.map(nonzero).transpose()?;
        Ok(())
    }

    fn timeout(&self, side: Interest) -> Option<Duration> {
        lock(&self.0.timeouts)[side as usize]
    }

    fn read_with(
        &self,
        mut read: impl FnMut(&mut Reader, Wait<'_>) -> Poll<io::Result<usize>>,
    ) -> io::Result<usize> {
        self.0.endpoint.check_process()?;
        let mut reader = lock(&self.0.reader);
        self.wait_for(Interest::Input, |wait| read(&mut reader, wait))
    }

    fn write_with<T>(&self, write: impl FnMut(Wait<'_>) -> Poll<io::Result<T>>) -> io::Result<T> {
        self.0.endpoint.check_process()?;
        let _turn = lock(&self.0.writer);
        self.wait_for(Interest::Output, write)
    }

    /// Tries `operation` for as long as the mode and the timeout say: polling first, and then asleep.
    #[inline]
    fn wait_for<T>(
        &self,
        side: Interest,
        mut operation: impl FnMut(Wait<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        let Shared { endpoint, readiness, is_nonblocking, .. } = &*self.0;
        if is_nonblocking.load(Relaxed) {
            let outcome = match side {
                Interest::Input => readiness.poll(side, |cx| operation(Wait::Watch(cx.waker()))),
                Interest::Output => {
                    readiness.poll_once(side, |cx| operation(Wait::Sleep(cx.waker())))
                }
            };
            return outcome.ok_or(io::ErrorKind::WouldBlock)?;
        } else if let Poll::Ready(outcome) = operation(Wait::No) {
            return outcome;
        }
        let (start, timeout) = (Instant::now(), self.timeout(side).unwrap_or(Duration::MAX));
        let poller = endpoint.poller();
        while start.elapsed() < SPIN.min(timeout) {
            if let Poll::Ready(outcome) = operation(Wait::No) {
                return outcome;
            }
            std::hint::spin_loop();
        }
        drop(poller);
        let left = timeout.saturating_sub(start.elapsed());
        block(left, |cx| operation(Wait::Sleep(cx.waker()))).ok_or(io::ErrorKind::WouldBlock)?
    }
}

fn nonzero(timeout: Duration) -> io::Result<Duration> {
    let zero = || io::Error::new(io::ErrorKind::InvalidInput, "a timeout must not be zero");
    Some(timeout).filter(|it| !it.is_zero()).ok_or_else(zero)
}

impl Read for &RdmaStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_with(|reader, wait| reader.poll_read_into(wait, buffer))
    }
}

impl Write for &RdmaStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_with(|wait| self.0.endpoint.poll_write(wait, bytes))
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write_with(|wait| self.0.endpoint.poll_send(wait, parts, Kind::Data))
    }

    /// Waits until the peer's host has what was written. Writes are sent without it.
    fn flush(&mut self) -> io::Result<()> {
        if self.0.is_nonblocking.load(Relaxed) {
            return Ok(());
        }
        self.write_with(|wait| self.0.endpoint.poll_flush(wait))
    }
}

impl Read for RdmaStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }
}

impl Write for RdmaStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        (&*self).write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        (&*self).flush()
    }
}
