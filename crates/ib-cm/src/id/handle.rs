//! An id's life: its creation, its channel and its end.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use ib_verbs::{Error, ErrorKind, ProtectionDomain, QpType, Result};

use super::channel::EventChannel;
use super::params::Depths;
use crate::abi::*;
use crate::codec::Command;

/// Names an [`Id`] in events. It is never reused, so an event that outlives its id matches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IdKey(pub(super) u64);

impl IdKey {
    /// The low byte is the transport, which decides how an event is read.
    pub(super) fn fresh(kind: QpType) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed) << 8 | u64::from(kind.0))
    }

    pub(super) fn kind(self) -> QpType {
        QpType(self.0 as u8)
    }
}

/// One end of a connection, a listener, or a user of datagrams: to RDMA what a socket is to TCP.
///
/// No call waits, but for a [router](crate::Manager::set_router). Those that start something end in an [`Event`](crate::Event) on the id's channel,
/// and a call out of order fails with [`ErrorKind::InvalidState`].
///
/// | Side | Calls, and the events between them |
/// |---|---|
/// | listening | `bind`, `listen`; `CONNECT_REQUEST`; on its new id `ready`, `accept`; `ESTABLISHED` |
/// | connecting | `resolve_address`; `ADDR_RESOLVED`; `resolve_route`; `ROUTE_RESOLVED`; `connect`; `CONNECT_RESPONSE`; `ready`, `establish` |
/// | connecting on iWARP | the same until `connect`; `ESTABLISHED` |
/// | datagram lookup | as connecting, until `connect`; `ESTABLISHED` with a [`Destination`](crate::Destination) |
/// | either, at the end | `shut_down`, `disconnect`; `DISCONNECTED`, which the other side answers likewise |
///
/// Dropping an id never waits for its events. It disconnects or rejects as the state demands.
///
/// ```
/// use ib_cm::{Address, EventKind, PortSpace};
///
/// let (manager, limit) = (ib_soft::Fabric::private()?.manager(), std::time::Duration::from_secs(5));
/// let id = manager.create_id(PortSpace::TCP)?;
/// id.resolve_address(None, "127.0.0.1:7471".parse::<Address>().unwrap(), limit)?;
/// assert_eq!(id.complete(limit)?.kind(), EventKind::ADDR_RESOLVED);
/// id.resolve_route(limit)?;
/// assert_eq!(id.complete(limit)?.kind(), EventKind::ROUTE_RESOLVED);
/// assert!(id.route()?.path.is_some());
/// # Ok::<(), ib_cm::Error>(())
/// ```
///
/// # Errors
///
/// Any call gives `Forked` in a child of `fork`, and `ENXIO` once the id's device has been removed.
#[derive(Debug)]
#[doc(alias = "rdma_cm_id")]
pub struct Id {
    pub(super) channel: EventChannel,
    pub(super) handle: u32,
    pub(super) key: IdKey,
    pub(super) groups: Vec<(Address, u32)>,
    /// What the request that it came in allows, as its event has it.
    pub(super) request: Option<Depths>,
    pub(super) pd: OnceLock<ProtectionDomain>,
    pub(super) has_tos: AtomicBool,
}

impl EventChannel {
    /// Makes an id: for datagrams in the UDP and IPoIB port spaces, and otherwise for reliable
    /// connections.
    ///
    /// # Errors
    ///
    /// `Forked` in a child of `fork`, `ENOMEM`, and `EINVAL` for an unknown port space.
    #[doc(alias = "rdma_create_id")]
    pub fn create_id(&self, space: PortSpace) -> Result<Id> {
        let datagrams = matches!(space, PortSpace::UDP | PortSpace::IPOIB);
        self.create(space, if datagrams { QpType::UD } else { QpType::RC })
    }

    /// Makes an id in [`PortSpace::IB`], the only one that has a choice of transport.
    ///
    /// # Errors
    ///
    /// As [`create_id`](Self::create_id).
    #[doc(alias = "rdma_create_id2")]
    pub fn create_ib_id(&self, kind: QpType) -> Result<Id> {
        self.create(PortSpace::IB, kind)
    }

    fn create(&self, ps: PortSpace, qp_type: QpType) -> Result<Id> {
        let key = IdKey::fresh(qp_type);
        let created: Result<CreateIdResp> = self.ask(|response| {
            Command::CreateId(CreateId { uid: key.0, response, ps, qp_type, reserved: [0; 5] })
        });
        Ok(Id::new(self, created.map_err(|error| error.during("create an id"))?.id, key))
    }
}

impl Id {
    pub(super) fn new(channel: &EventChannel, handle: u32, key: IdKey) -> Self {
        let (groups, request, pd, has_tos) = Default::default();
        Self { channel: channel.clone(), handle, key, groups, request, pd, has_tos }
    }

    /// What its events name it by.
    pub fn key(&self) -> IdKey {
        self.key
    }

    /// Where its events go.
    pub fn channel(&self) -> &EventChannel {
        &self.channel
    }

    /// Moves it, with its unread events, to another channel of the same manager.
    ///
    /// # Errors
    ///
    /// `EINVAL` or `ENOENT` if `channel` is another device's, such as the embedded one's for an id
    /// of the kernel.
    #[doc(alias = "rdma_migrate_id")]
    pub fn migrate(&mut self, channel: &EventChannel) -> Result<()> {
        let (id, fd) = (self.handle, self.channel.as_fd().as_raw_fd() as u32);
        let moved: Result<MigrateResp> =
            channel.ask(|response| Command::MigrateId(MigrateId { response, id, fd }));
        moved.map_err(|error| error.during("move the id"))?;
        self.channel = channel.clone();
        Ok(())
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        let id = self.handle;
        let destroy = |response| Command::DestroyId(DestroyId { response, id, reserved: 0 });
        let _: Result<DestroyIdResp> = self.channel.ask(destroy);
        self.channel.host().release(self.key.0);
    }
}

/// With its arguments checked, a command that the kernel finds invalid has come out of `order`.
pub(super) fn out_of_order(error: Error, operation: &'static str, order: &'static str) -> Error {
    match error.errno() {
        Some(libc::EINVAL) => Error::new(ErrorKind::InvalidState, order),
        _ => error,
    }
    .during(operation)
}
