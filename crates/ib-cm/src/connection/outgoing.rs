//! Connecting.

use std::future::poll_fn;

use ib_sys::block_on;
use ib_verbs::{Buffer, Error, Failure, ProtectionDomain, Request, Result};

use super::Connection;
use super::queues::Queues;
use super::sender::Queue;
use crate::id::check_data;
use crate::link::{NOWHERE, Resolved, about};
use crate::target::first_success;
use crate::wait::before;
use crate::wire::limits;
use crate::{Address, Manager, Options, Route, ToTarget};

/// The way to a listener, from [`Manager::resolve`].
///
/// ```
/// # use {ib_cm::{ErrorKind, Options}, std::{thread, time::Duration}};
/// # let manager = ib_soft::Fabric::private()?.manager();
/// # let mut listener = manager.listen("127.0.0.1:0", &Options::new())?;
/// # let address = listener.local_addr();
/// # let accepting = thread::spawn(move || listener.accept());
/// // The request itself carries the key to the client's inbox.
/// let outgoing = manager.resolve(address, &Options::new())?;
/// let inbox = outgoing.pd().buffer(4096)?.expose_writable()?;
/// let client = outgoing.connect(&inbox.remote().to_bytes())?;
///
/// let server = accepting.join().unwrap()?;
/// assert_eq!(ib_cm::RemoteBuffer::from_bytes(server.private_data())?, inbox.remote());
/// # Ok::<(), ib_cm::Error>(())
/// ```
#[derive(Debug)]
pub struct Outgoing {
    resolved: Resolved,
    pd: ProtectionDomain,
}

impl Manager {
    /// Connects to the first of the addresses that accepts.
    ///
    /// The failure holds the private data of the peer's rejection, and is otherwise empty.
    ///
    /// # Errors
    ///
    /// Those of [`resolve`](Self::resolve) and of [`Outgoing::connect`]. Of several addresses, it
    /// reports the one that got furthest.
    #[doc(alias = "rdma_connect", alias = "rdma_create_ep")]
    pub fn connect(
        &self,
        address: impl ToTarget,
        options: &Options,
    ) -> Result<Connection, Failure<Vec<u8>>> {
        let addresses = address.to_target().and_then(|target| target.addresses());
        block_on(self.connect_to(addresses, options))
    }

    /// What threads and futures share of [`connect`](Self::connect).
    pub(crate) async fn connect_to(
        &self,
        addresses: Result<Vec<Address>>,
        options: &Options,
    ) -> Result<Connection, Failure<Vec<u8>>> {
        let bare = |error: Error| error.returning(Vec::new());
        first_success(addresses.map_err(bare)?, Failure::kind, |address| async move {
            let outgoing = Outgoing::new(self, address, options).await.map_err(bare)?;
            outgoing.establish(&options.private_data).await
        })
        .await
    }

    /// Finds the device and the path to the first of the addresses that has them, and stops short
    /// of connecting: for private data that names memory on that device.
    ///
    /// # Errors
    ///
    /// | Kind | Cause |
    /// |---|---|
    /// | `InvalidInput` | the address has no port, or [`Options::pd`] is on another device |
    /// | `NotFound` | the name has no address, or the address leads to a device that the manager lacks |
    /// | `Unreachable` | no RDMA device or no path leads there, or the port stays down (`ENETDOWN`) |
    /// | `TimedOut` | no neighbour has answered, or the [timeout](Options::timeout) has passed |
    #[doc(alias = "rdma_resolve_addr", alias = "rdma_resolve_route")]
    pub fn resolve(&self, address: impl ToTarget, options: &Options) -> Result<Outgoing> {
        let resolve = |address| Outgoing::new(self, address, options);
        block_on(first_success(address.to_target()?.addresses()?, Error::kind, resolve))
    }
}

impl Outgoing {
    async fn new(manager: &Manager, address: Address, options: &Options) -> Result<Self> {
        let resolved = Resolved::new(manager, address, options).await?;
        let pd = resolved.choose_pd().map_err(|error| about(error, address, "reach"))?;
        Ok(Self { resolved, pd })
    }

    /// The protection domain that the connection will have.
    pub fn pd(&self) -> &ProtectionDomain {
        &self.pd
    }

    /// The addresses, the device and the path.
    pub fn route(&self) -> &Route {
        self.resolved.route()
    }

    /// Connects, with up to 56 bytes of private data.
    ///
    /// The failure holds the private data of the peer's rejection, and is otherwise empty.
    ///
    /// # Errors
    ///
    /// | Kind | Cause |
    /// |---|---|
    /// | `PrivateDataTooLong` | there are more than 56 bytes |
    /// | `InvalidInput`, `MemoryLock` | the device cannot make the queues or the receives that the options ask for |
    /// | `NoListener` | nobody listens on the port; some iWARP drivers give `Rejected` |
    /// | `Rejected` | the peer has refused |
    /// | `TimedOut` | it has not answered within the [timeout](Options::timeout) |
    /// | `Unreachable`, `Disconnected` | the exchange has failed on its way, or the peer has left during it |
    #[doc(alias = "rdma_connect")]
    pub fn connect(self, private_data: &[u8]) -> Result<Connection, Failure<Vec<u8>>> {
        block_on(self.establish(private_data))
    }

    async fn establish(self, data: &[u8]) -> Result<Connection, Failure<Vec<u8>>> {
        let bare = |error: Error| error.returning(Vec::new());
        let Self { resolved, pd } = self;
        check_data(data, limits::CONNECT).map_err(|error| bare(error.during("connect")))?;
        let queues = Queues::new(&resolved, &pd, None).map_err(bare)?;
        let (qp, options) = (queues.queues.shared_control(), resolved.options.clone());
        let handshake = queues.with_params(&options, data, |params| resolved.connect(qp, params));
        let mut connection = queues.join(handshake.map_err(bare)?.await?);

        // MPA lets the passive side transmit only once the active side has (RFC 5044, 7.1.2), and
        // not every adapter sees to that.
        if connection.is_iwarp && matches!(connection.send.queue, Queue::Direct(_)) {
            // If this fails the connection has ended, which it tells once its messages are read.
            if connection.send.post_awaited(Request::write(Buffer::default(), NOWHERE)).is_ok() {
                let limit = connection.watched.events.reactor.tasks.sleep(options.timeout);
                let written = before(limit, poll_fn(|cx| connection.send.poll_wait(cx))).await;
                if written.is_none() {
                    let text = "the first write did not complete within {} ms";
                    return Err(bare(Error::timed_out(text, options.timeout)));
                }
            }
        }
        Ok(connection)
    }
}
