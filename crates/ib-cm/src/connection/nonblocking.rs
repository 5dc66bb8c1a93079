//! Connections and listeners in an event loop.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use ib_verbs::{Completion, Failure, Result};

use super::{Connection, Listener, Receiver, Sender};
use crate::{Connecting, Interest, Manager, Options};

impl Manager {
    /// [`connect`](Self::connect) without blocking. It takes no name, whose lookup would block.
    pub fn start_connect(
        &self,
        address: SocketAddr,
        options: &Options,
    ) -> Connecting<Result<Connection, Failure<Vec<u8>>>> {
        let (manager, options) = (self.clone(), options.clone());
        let addresses = Ok(vec![crate::link::target_address(address)]);
        Connecting::new(async move { manager.connect_to(addresses, &options).await })
    }
}

impl Listener {
    /// A [descriptor](crate::Readiness) for an event loop. Whenever it is readable, call
    /// [`try_accept`](Self::try_accept) until that gives `None`.
    ///
    /// # Errors
    ///
    /// As [`Readiness::descriptor`](crate::Readiness::descriptor).
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.readiness.descriptor()
    }

    /// [`accept`](Self::accept) without blocking.
    ///
    /// # Errors
    ///
    /// As [`accept`](Self::accept).
    pub fn try_accept(&mut self) -> Result<Option<Connection>> {
        self.readiness.clone().poll(Interest::Input, |cx| self.poll_accept(cx)).transpose()
    }
}

impl Connection {
    /// A [descriptor](crate::Readiness) for an event loop, which announces messages and the end.
    /// Whenever it is readable, call [`Receiver::try_wait`] until that gives `None`.
    ///
    /// From the first [`Sender::try_wait`] on it announces the sends' completions too, and then
    /// both must be called until they give `None`.
    ///
    /// ```
    /// fn echo(connection: &mut ib_cm::Connection) -> ib_cm::Result<()> {
    ///     while let Some(received) = connection.recv.try_wait()? {
    ///         connection.send.post(received.finish()?)?;
    ///     }
    ///     while let Some(sent) = connection.send.try_wait()? {
    ///         connection.recv.post(sent.finish()?)?;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`Readiness::descriptor`](crate::Readiness::descriptor).
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.recv.descriptor()
    }
}

impl Receiver {
    /// The [connection's descriptor](Connection::descriptor), which the halves share.
    ///
    /// # Errors
    ///
    /// As [`Readiness::descriptor`](crate::Readiness::descriptor).
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.link.readiness.descriptor()
    }

    /// [`wait`](Self::wait) without blocking. After `None`, the next completion or the end makes
    /// the [descriptor](Connection::descriptor) readable, which [`poll`](Self::poll) does not see to.
    ///
    /// # Errors
    ///
    /// As [`wait`](Self::wait), but never `TimedOut`.
    pub fn try_wait(&mut self) -> Result<Option<Completion>> {
        let link = self.link.clone();
        link.readiness.poll(Interest::Input, |cx| self.poll_wait(cx)).transpose()
    }
}

impl Sender {
    /// As [`Receiver::try_wait`], for the sends.
    ///
    /// # Errors
    ///
    /// As [`wait`](Self::wait), but never `TimedOut`.
    pub fn try_wait(&mut self) -> Result<Option<Completion>> {
        let link = self.link.clone();
        link.readiness.poll(Interest::Output, |cx| self.poll_wait(cx)).transpose()
    }
}
