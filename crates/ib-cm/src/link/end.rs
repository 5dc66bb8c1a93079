//! One end of a connection that is still to be made.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ib_types::Qpn;
use ib_verbs::{CompletionQueue, Context, CqOptions, Error, ErrorKind, ProtectionDomain};
use ib_verbs::{QpOptions, RemoteBuffer, Result};

use crate::host::Adapter;
use crate::watcher::{Channel, CqWaker, Executor, Registration, Watched};
use crate::{Address, Manager, Options, Params, Route};

/// An id that has a device and a peer. [`Resolved`](super::Resolved) and
/// [`Request`](super::Request) dereference to it.
#[derive(Debug)]
pub struct End {
    pub(crate) watched: Watched,
    pub(crate) adapter: Arc<Adapter>,
    pub(crate) options: Options,
    pub(super) route: Route,
    /// Keeps the watcher running.
    pub(crate) manager: Manager,
}

impl End {
    pub(super) fn new(manager: &Manager, watched: Watched, options: &Options) -> Result<Self> {
        let route = watched.id().route()?;
        let adapter = watched.adapter(&route)?;
        Ok(Self { watched, adapter, options: options.clone(), route, manager: manager.clone() })
    }

    /// The addresses, the device and the path.
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// The peer's address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.route.ips()[1]
    }

    /// The manager's context on the device. The queue pair may be on any context of that device.
    pub fn context(&self) -> &Context {
        &self.adapter.context
    }

    /// The options for the queue pair: the transport, the port and the partition.
    ///
    /// # Errors
    ///
    /// As [`Id::qp_options`](crate::Id::qp_options).
    pub fn qp_options(&self) -> Result<QpOptions> {
        self.watched.id().qp_options()
    }

    /// What to tell the peer of queue pair `qpn`, with the reads and retries of the [`Options`].
    pub fn params(&self, qpn: Qpn) -> Params<'static> {
        self.options.params(qpn)
    }

    /// The [`Options::timeout`].
    pub fn timeout(&self) -> Duration {
        self.options.timeout
    }

    /// The protection domain that the [`Options`] ask for, which by default is a new one.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if [`Options::pd`] is on another device, and `Exhausted` if the device has no
    /// protection domain left.
    pub fn choose_pd(&self) -> Result<ProtectionDomain> {
        match &self.options.pd {
            Some(pd) => self.check_device(pd.context()).map(|()| pd.clone()),
            None if self.options.shared_pd => self.adapter.shared_pd(),
            None => self.context().create_pd(),
        }
    }

    /// Makes a CQ on `context` whose announcements the manager's thread reads, so that it needs no
    /// descriptor. Any number of connections may use it.
    ///
    /// # Errors
    ///
    /// As [`Context::create_cq`].
    pub fn create_cq(&self, context: &Context, entries: u32) -> Result<(CompletionQueue, CqWaker)> {
        let channel = self.channel(context)?;
        let cq = context.create_cq_with(&CqOptions::new(entries).channel(&channel.source.raw))?;
        let waker = CqWaker::new(&channel, &cq, None);
        Ok((cq, waker))
    }

    /// The manager's thread.
    pub fn executor(&self) -> Executor {
        Executor(self.watched.events.reactor.tasks.clone())
    }

    /// The manager's completion channel on `context`.
    pub(crate) fn channel(&self, context: &Context) -> Result<Arc<Registration<Channel>>> {
        self.watched.check_process()?;
        let channel = self.manager.0.channels.of(context, &self.watched.events.reactor)?;
        if context.is(self.context()) {
            self.adapter.channel.get_or_init(|| channel.clone());
        }
        Ok(channel)
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        self.context().device().is_iwarp()
    }

    /// Fails unless `context` is on this device.
    pub(crate) fn check_device(&self, context: &Context) -> Result<()> {
        let [given, needed] = [context.device(), self.context().device()];
        let is_same = match given.index().zip(needed.index()) {
            Some((given, needed)) => given == needed,
            None if context.is(self.context()) => true,
            None => context.attributes()?.node_guid == self.adapter.attributes.node_guid,
        };
        is_same.then_some(()).ok_or_else(|| {
            let (given, needed) = (given.name(), needed.name());
            let text = format!("the protection domain is on {given}, but the peer on {needed}");
            Error::new(ErrorKind::InvalidInput, text)
        })
    }
}

/// The target of an empty write, by which an iWARP connection's active side transmits first. No key
/// is checked, but some adapters take the STag 0 as special.
pub const NOWHERE: RemoteBuffer = RemoteBuffer { address: 0, rkey: 1, len: 0 };

/// Names the peer in an error, as in "cannot connect to 192.0.2.1:7471: ...".
pub fn about(error: Error, peer: impl Into<Address>, operation: &'static str) -> Error {
    let peer = peer.into();
    error.reworded(format!("cannot {operation} {peer}: {error}"))
}

/// The kernel's InfiniBand and RoCE devices take no request for a loopback address
/// (`validate_ipv4_net_dev`), though an id can be bound to one. iWARP and the embedded device do.
pub(super) fn refuses_loopback(device: &ib_verbs::Device) -> bool {
    device.index().is_some() && !device.is_iwarp()
}

pub(super) fn no_loopback(kind: ErrorKind) -> Error {
    let text = "InfiniBand and RoCE have no loopback address; use the address of the adapter's \
                own network interface, also within one machine";
    Error::new(kind, text).with_errno(libc::ENODEV)
}
