//! Accepting and rejecting.

use std::net::SocketAddr;
use std::pin::Pin;

use ib_sys::block_on;
use ib_verbs::{ProtectionDomain, Result};

use super::Connection;
use super::queues::{Queues, offer_in};
use crate::id::check_data;
use crate::link::Request;
use crate::wire::limits;

/// A request for a connection. Dropping it rejects it.
///
/// ```
/// # use {ib_cm::{ErrorKind, Options}, std::{thread, time::Duration}};
/// # let manager = ib_soft::Fabric::private()?.manager();
/// let mut listener = manager.listen("127.0.0.1:0", &Options::new())?;
/// let (address, options) = (listener.local_addr(), Options::new().private_data(b"v1"));
/// let connecting = thread::spawn(move || manager.connect(address, &options));
///
/// let request = listener.incoming(Duration::from_secs(10))?;
/// assert!(request.private_data().starts_with(b"v1"));
/// request.reject(b"use v2")?;
///
/// let failure = connecting.join().unwrap().unwrap_err();
/// assert_eq!(failure.kind(), ErrorKind::Rejected);
/// assert!(failure.into_inner().starts_with(b"use v2"));
/// # Ok::<(), ib_cm::Error>(())
/// ```
#[derive(Debug)]
pub struct Incoming {
    pub(crate) request: Request,
    pd: ProtectionDomain,
}

impl Incoming {
    pub(super) fn new(request: Request) -> Result<Self> {
        Ok(Self { pd: request.choose_pd()?, request })
    }

    /// Who asks.
    pub fn peer_addr(&self) -> SocketAddr {
        self.request.peer_addr()
    }

    /// The peer's private data, padded with zeroes to 56 bytes.
    pub fn private_data(&self) -> &[u8] {
        let data = self.request.private_data();
        offer_in(data, limits::CONNECT).map_or(data, |_| &data[..limits::CONNECT])
    }

    /// The protection domain that the connection will have.
    pub fn pd(&self) -> &ProtectionDomain {
        &self.pd
    }

    /// Gives the connection a protection domain of its own, also if the listener's options say
    /// that its connections share one.
    ///
    /// # Errors
    ///
    /// `Exhausted` if the device has no protection domain left.
    pub fn isolate(&mut self) -> Result<()> {
        self.pd = self.pd.context().create_pd()?;
        Ok(())
    }

    /// Accepts, with up to 196 bytes of private data, and waits for the peer to confirm.
    ///
    /// # Errors
    ///
    /// | Kind | Cause |
    /// |---|---|
    /// | `PrivateDataTooLong` | there are more than 196 bytes |
    /// | `InvalidInput`, `MemoryLock` | the device cannot make the queues or the receives that the options ask for |
    /// | `Disconnected`, `Rejected` | the peer has given up |
    /// | `TimedOut` | it has not confirmed within the [timeout](crate::Options::timeout) |
    #[doc(alias = "rdma_accept")]
    pub fn accept(self, private_data: &[u8]) -> Result<Connection> {
        block_on(self.start(private_data)?)
    }

    /// Rejects, with up to 148 bytes of private data.
    ///
    /// # Errors
    ///
    /// `PrivateDataTooLong` with more, and it then rejects with none. `InvalidState` if the peer
    /// has given up.
    #[doc(alias = "rdma_reject")]
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        self.request.reject(private_data)
    }

    pub(crate) fn start(self, private_data: &[u8]) -> Result<Accepting> {
        let Self { request, pd } = self;
        check_data(private_data, limits::ACCEPT).map_err(|error| error.during("accept"))?;
        let queues = Queues::new(&request, &pd, Some(request.private_data()));
        let queues = queues.map_err(|error| request.given_up(error))?;
        let (qp, options) = (queues.queues.shared_control(), request.options.clone());
        let handshake = queues.with_params(&options, private_data, |it| request.accept(qp, it))?;
        Ok(Box::pin(async move { Ok(queues.join(handshake.await?)) }))
    }
}

/// An acceptance that waits for its peer to confirm.
pub(crate) type Accepting = Pin<Box<dyn Future<Output = Result<Connection>> + Send + Sync>>;
