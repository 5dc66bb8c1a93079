//! The blocking listener.

use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Context;
use std::time::Duration;

use ib_cm::{Interest, Manager, Readiness, ToTarget};
use ib_sys::{block, lock};

use super::stream::RdmaStream;
use crate::acceptor::Acceptor;
use crate::options::Options;
use crate::wire::Content;

/// An address that takes [`RdmaStream`]s, after [`TcpListener`](std::net::TcpListener).
///
/// Peers connect without waiting for `accept`, up to the [backlog](Options::backlog). One that
/// speaks another protocol is rejected, and one that stalls is passed over. Dropping the listener
/// frees the port, and resets the connections that were not accepted.
///
/// ```
/// # use ib_stream::{Options, RdmaListener, RdmaStream};
/// # let manager = ib_soft::Fabric::private()?.manager();
/// let listener = RdmaListener::bind(&manager, "127.0.0.1:0")?;
/// let client = RdmaStream::connect(&manager, listener.local_addr()?)?;
/// let (_server, peer) = listener.accept()?;
/// assert_eq!(peer, client.local_addr()?);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("RdmaListener({:?})", self.0.acceptor)]
pub struct RdmaListener(Arc<Shared>);

struct Shared {
    acceptor: Acceptor,
    /// There is room for one waker, so threads take turns.
    turn: Mutex<()>,
    is_nonblocking: AtomicBool,
    readiness: Readiness,
}

impl RdmaListener {
    /// Listens on the first of the addresses that it can bind, with the default options. A wildcard
    /// takes connections on every device, and port 0 picks a free port.
    ///
    /// # Errors
    ///
    /// `AddrInUse` if the port is taken, and `NotFound` if no RDMA device has the address.
    #[doc(alias = "listen", alias = "rbind", alias = "rlisten")]
    pub fn bind(manager: &Manager, address: impl ToTarget) -> io::Result<Self> {
        Self::bind_with(manager, address, &Options::new())
    }

    /// As [`bind`](Self::bind), with these options.
    ///
    /// # Errors
    ///
    /// As [`bind`](Self::bind), and `InvalidInput` for an option that is out of bounds.
    pub fn bind_with(
        manager: &Manager,
        address: impl ToTarget,
        options: &Options,
    ) -> io::Result<Self> {
        let acceptor = Acceptor::bind(manager, address, options, Content::Bytes)?;
        let (turn, is_nonblocking, readiness) = Default::default();
        Ok(Self(Arc::new(Shared { acceptor, turn, is_nonblocking, readiness })))
    }

    /// The address, with the port that was picked for port 0.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    #[doc(alias = "getsockname")]
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.0.acceptor.address)
    }

    /// Another handle on the same listener.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(self.0.clone()))
    }

    /// Waits for the next connection, and gives its peer's address too. The stream is blocking,
    /// whatever the listener is.
    ///
    /// # Errors
    ///
    /// `WouldBlock` if the listener is [nonblocking](Self::set_nonblocking) and no connection
    /// waits. It also fails once if peers were rejected because their queues could not be made, as
    /// with `OutOfMemory` under `ulimit -l`. The listener goes on.
    #[doc(alias = "raccept")]
    pub fn accept(&self) -> io::Result<(RdmaStream, SocketAddr)> {
        self.0.acceptor.check_process()?;
        let _turn = lock(&self.0.turn);
        let accept = |cx: &mut Context<'_>| self.0.acceptor.poll_accept(cx);
        let accepted = match self.0.is_nonblocking.load(Relaxed) {
            true => self.0.readiness.poll(Interest::Input, accept),
            false => block(Duration::MAX, accept),
        };
        let endpoint = accepted.ok_or(io::ErrorKind::WouldBlock)??;
        let peer = endpoint.addresses[1];
        Ok((RdmaStream::new(endpoint), peer))
    }

    /// [`accept`](Self::accept), again and again. It never ends.
    pub fn incoming(&self) -> impl Iterator<Item = io::Result<RdmaStream>> {
        std::iter::repeat_with(|| self.accept().map(|(stream, _)| stream))
    }

    /// Has an `accept` that would wait fail with `WouldBlock`.
    ///
    /// # Errors
    ///
    /// It never fails, and returns a `Result` only because a socket does.
    #[doc(alias = "O_NONBLOCK")]
    pub fn set_nonblocking(&self, is_nonblocking: bool) -> io::Result<()> {
        self.0.is_nonblocking.store(is_nonblocking, Relaxed);
        Ok(())
    }

    /// A [descriptor](Readiness) for an event loop. The listener must be
    /// [nonblocking](Self::set_nonblocking). Whenever it is readable, accept until `WouldBlock`.
    ///
    /// # Errors
    ///
    /// The first call fails if the process has no descriptor left.
    pub fn descriptor(&self) -> io::Result<BorrowedFd<'_>> {
        Ok(self.0.readiness.descriptor()?)
    }
}
