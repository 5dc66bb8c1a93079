//! A connection manager and its devices.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, Weak};

use ib_sa::PathRecord;
use ib_types::Gid;
use ib_verbs::system::System;
use ib_verbs::{Context, Device, Error, ErrorKind, Failure, Result};

use crate::abi::SockaddrIb;
use crate::channel::KernelChannel;
use crate::host::Host;
use crate::link::Hosts;
use crate::wait::{block_on, lock};
use crate::watcher::{Channels, DeviceEvents, Events, Watcher};
use crate::{Channel, Connection, EventChannel, Id, Listener, Options, Outgoing};
use crate::{PortSpace, ToTarget};

/// A connection manager, with the devices that its connections may use.
///
/// Its connections share one sleeping thread and a few file descriptors, and have none of their
/// own. Each has its own protection domain, unless its [`Options`] say otherwise.
///
/// A forked child gets [`ErrorKind::Forked`] from its parent's manager, and must make its own.
#[derive(Clone)]
pub struct Manager(Arc<Shared>);

struct Shared {
    host: Arc<Host>,
    watcher: Mutex<Option<Watcher>>,
    channels: Channels,
    hosts: Hosts,
}

/// A [`Manager`] for as long as it, or one of its listeners or connections, is held elsewhere.
#[derive(Clone, Debug, Default)]
#[doc(hidden)]
pub struct WeakManager(Weak<Shared>);

impl WeakManager {
    /// The manager, if it lives and is this process's.
    pub fn upgrade(&self) -> Option<Manager> {
        self.0.upgrade().filter(|shared| shared.host.process.is_current()).map(Manager)
    }
}

impl Manager {
    /// The manager whose channels `open` opens. An id's device is found among `devices` by its
    /// index and its node GUID. Nothing is opened before it is needed.
    pub fn new(
        devices: Vec<Device>,
        open: impl Fn() -> Result<Box<dyn Channel>> + Send + Sync + 'static,
    ) -> Self {
        let host = Arc::new(Host::new(devices, Box::new(open)));
        let (watcher, channels, hosts) = Default::default();
        Self(Arc::new(Shared { host, watcher, channels, hosts }))
    }

    /// The kernel's manager, for these of the kernel's devices.
    pub fn kernel(devices: Vec<Device>) -> Result<Self> {
        let file = System::host().rdma_cm()?;
        Ok(Self::new(devices, move || Ok(Box::new(KernelChannel::open(&file)?))))
    }

    /// Sets where InfiniBand paths are looked for first, as librdmacm asks the ibacm daemon.
    ///
    /// `router` gets the source address, if one is known, and the destination. Where it has no
    /// path the kernel asks the subnet administrator. It runs on the thread that connects.
    pub fn set_router(
        &self,
        router: impl Fn(Option<IpAddr>, IpAddr) -> Option<PathRecord> + Send + Sync + 'static,
    ) {
        *lock(&self.host().router) = Some(Arc::new(router));
    }

    /// Sets how the devices are listed again, when an address leads to one that is not among those
    /// given. After a reload of its driver, an adapter is a new device.
    pub fn set_discovery(&self, list: impl Fn() -> Result<Vec<Device>> + Send + Sync + 'static) {
        *lock(&self.host().discovery) = Some(Arc::new(list));
    }

    /// The devices that it was given.
    pub fn devices(&self) -> &[Device] {
        &self.host().devices
    }

    /// A handle that does not keep it alive.
    #[doc(hidden)]
    pub fn downgrade(&self) -> WeakManager {
        WeakManager(Arc::downgrade(&self.0))
    }

    /// Listens for reliable connections, on the first of the addresses that it can bind.
    ///
    /// A wildcard address takes connections on every device, and port 0 picks a free port.
    #[doc(alias = "rdma_listen")]
    pub fn listen(&self, address: impl ToTarget, options: &Options) -> Result<Listener> {
        let listen = |address| std::future::ready(Listener::new(self, address, options));
        block_on(first_success(address.to_target()?.addresses()?, listen))
    }

    /// Connects to the first of the addresses that accepts.
    ///
    /// The failure holds the private data of the peer's rejection, and is otherwise empty.
    #[doc(alias = "rdma_connect")]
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
        addresses: Result<Vec<SocketAddr>>,
        options: &Options,
    ) -> Result<Connection, Failure<Vec<u8>>> {
        let bare = |error: Error| error.returning(Vec::new());
        first_success(addresses.map_err(bare)?, |address| async move {
            let outgoing = Outgoing::new(self, address, options).await.map_err(bare)?;
            outgoing.establish(&options.private_data).await
        })
        .await
    }

    /// Finds the device and the path to the first of the addresses that has them, and stops short
    /// of connecting: for private data that names memory on that device.
    pub fn resolve(&self, address: impl ToTarget, options: &Options) -> Result<Outgoing> {
        let resolve = |address| Outgoing::new(self, address, options);
        block_on(first_success(address.to_target()?.addresses()?, resolve))
    }

    /// Runs `task` on the manager's thread, for as long as the manager lives and something can
    /// still wake the task. It must not block, since every connection's events wait meanwhile.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        self.events().map(|events| events.reactor.tasks.spawn(task))
    }

    /// Has the manager's thread read the asynchronous events of `context` and call `handle` with
    /// each, which must not block. An error means that the device is gone, and is the last call.
    pub fn watch_device(
        &self,
        context: &Context,
        handle: impl Fn(Result<ib_verbs::Event>) + Send + Sync + 'static,
    ) -> Result<DeviceEvents> {
        DeviceEvents::new(&self.events()?.reactor, context, Box::new(handle))
    }

    /// Opens a channel for ids that are driven by hand.
    #[doc(alias = "rdma_create_event_channel")]
    pub fn create_channel(&self) -> Result<EventChannel> {
        EventChannel::new(self.host())
    }

    /// Makes a synchronous id: one with a channel to itself, on which [`Id::complete`] waits.
    pub fn create_id(&self, space: PortSpace) -> Result<Id> {
        self.create_channel()?.create_id(space)
    }

    /// Whether ids can be bound to [`SockaddrIb`] addresses, which is found out by trying.
    #[doc(alias = "af_ib_support")]
    pub fn supports_ib_addresses(&self) -> Result<bool> {
        let any = SockaddrIb::new(Gid::ZERO, PortSpace::TCP, 0);
        Ok(self.create_id(PortSpace::IB)?.bind(any).is_ok())
    }

    /// Opens a channel for commands as bytes.
    #[doc(hidden)]
    pub fn open_raw(&self) -> Result<Box<dyn Channel>> {
        (self.host().open)()
    }

    pub(crate) fn host(&self) -> &Arc<Host> {
        &self.0.host
    }

    pub(crate) fn channels(&self) -> &Channels {
        &self.0.channels
    }

    pub(crate) fn hosts(&self) -> &Hosts {
        &self.0.hosts
    }

    /// The watcher's channel. The watcher starts with the first listener or connection.
    pub(crate) fn events(&self) -> Result<Arc<Events>> {
        self.host().process.check()?;
        let mut watcher = lock(&self.0.watcher);
        Ok(match &*watcher {
            Some(running) => running.events.clone(),
            None => watcher.insert(Watcher::start(self.create_channel()?)?).events.clone(),
        })
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager").field("devices", &self.devices()).finish_non_exhaustive()
    }
}

/// The first success, or else the error that says most: see [`keep_telling`].
async fn first_success<T, E: Kinded, F: Future<Output = Result<T, E>>>(
    addresses: Vec<SocketAddr>,
    attempt: impl Fn(SocketAddr) -> F,
) -> Result<T, E> {
    let mut outcome = attempt(addresses[0]).await;
    for &address in &addresses[1..] {
        outcome = match outcome {
            Err(earlier) => attempt(address).await.map_err(|later| keep_telling(earlier, later)),
            success => return success,
        };
    }
    outcome
}

/// Of two addresses' errors, the one that got further: a name often has addresses that no device
/// reaches, or on which its server does not listen.
fn keep_telling<E: Kinded>(earlier: E, later: E) -> E {
    let progress = |error: &E| match error.kind() {
        ErrorKind::Unreachable => 0,
        ErrorKind::NoListener => 1,
        _ => 2,
    };
    if progress(&later) > progress(&earlier) { later } else { earlier }
}

trait Kinded {
    fn kind(&self) -> ErrorKind;
}

impl Kinded for Error {
    fn kind(&self) -> ErrorKind {
        self.kind()
    }
}

impl<T> Kinded for Failure<T> {
    fn kind(&self) -> ErrorKind {
        self.kind()
    }
}
