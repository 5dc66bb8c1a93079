//! A connection manager and its devices.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, Weak};

use ib_sa::PathRecord;
use ib_sys::lock;
use ib_types::{Gid, PKey};
use ib_verbs::system::System;
use ib_verbs::{Context, Device, Result};

use crate::abi::SockaddrIb;
use crate::channel::KernelChannel;
use crate::host::Host;
use crate::watcher::{Channels, DeviceEvents, Events, Executor, Hosts, Reader, Watcher};
use crate::{Channel, EventChannel, Id, PortSpace};

/// A connection manager, with the devices that its connections may use.
///
/// Its connections share one sleeping thread and a few file descriptors, and have none of their
/// own. Each has its own protection domain, unless its [options](crate::Options) say otherwise.
///
/// A forked child gets `ErrorKind::Forked` from its parent's manager, and must make its own.
///
/// ```
/// use ib_cm::Options;
///
/// let manager = ib_soft::Fabric::private()?.manager();
/// let mut listener = manager.listen("127.0.0.1:0", &Options::new())?;
/// let address = listener.local_addr();
/// let server = std::thread::spawn(move || listener.accept());
/// let client = manager.connect(address, &Options::new())?;
/// assert_eq!(server.join().unwrap()?.peer_addr(), client.local_addr());
/// # Ok::<(), ib_cm::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Manager({:?})", self.devices())]
pub struct Manager(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    host: Arc<Host>,
    watcher: Mutex<Option<Watcher>>,
    pub(crate) channels: Channels,
    pub(crate) hosts: Hosts,
}

/// A [`Manager`] for as long as it, or one of its listeners or connections, is held elsewhere.
#[derive(Clone, Debug, Default)]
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
    ///
    /// # Errors
    ///
    /// Says what is missing if the kernel has no rdma_cm device, as without the module `rdma_ucm`.
    #[doc(alias = "ucma_init")]
    pub fn kernel(devices: Vec<Device>) -> Result<Self> {
        let file = System::host().rdma_cm()?;
        Ok(Self::new(devices, move || Ok(Box::new(KernelChannel::open(&file)?))))
    }

    /// Sets where InfiniBand paths are looked for first, as librdmacm asks the ibacm daemon.
    ///
    /// `router` gets the source address, if one is known, and the destination. Where it has no
    /// path, or one between other ports than the kernel has resolved the addresses to, the kernel
    /// asks the subnet administrator, as it does for a connection with a type of service.
    ///
    /// It may block. A connection calls it on a thread of its own, within its timeout; a lookup
    /// and [`Id::resolve_route`] call it on the caller's.
    pub fn set_router(
        &self,
        router: impl Fn(Option<IpAddr>, IpAddr) -> Option<PathRecord> + Send + Sync + 'static,
    ) {
        *lock(&self.host().router) = Some(Arc::new(router));
    }

    /// Sets where a [lookup](Self::lookup), or a connection [by GID](crate::Options::by_gid) to an
    /// IP address, finds a path that the [router](Self::set_router) lacks. Other connections have
    /// the kernel for that.
    pub fn set_lookup_router(
        &self,
        router: impl Fn(IpAddr) -> Option<PathRecord> + Send + Sync + 'static,
    ) {
        *lock(&self.host().lookup_router) = Some(Arc::new(router));
    }

    /// As [`set_router`](Self::set_router), for addresses by GID. `router` gets the source, which
    /// is zero in a [lookup](Self::lookup), the destination and the partition.
    pub fn set_gid_router(
        &self,
        router: impl Fn(Gid, Gid, PKey) -> Option<PathRecord> + Send + Sync + 'static,
    ) {
        *lock(&self.host().gid_router) = Some(Arc::new(router));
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

    /// A handle that does not keep it alive, for a table in which users look for one to share.
    pub fn downgrade(&self) -> WeakManager {
        WeakManager(Arc::downgrade(&self.0))
    }

    /// Runs `task` on the manager's thread, for as long as the manager lives and something can
    /// still wake the task. It must not block, since every connection's events wait meanwhile.
    ///
    /// # Errors
    ///
    /// As [`executor`](Self::executor).
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        self.executor().map(|executor| executor.spawn(task))
    }

    /// The manager's thread, which this starts if nothing has yet.
    ///
    /// # Errors
    ///
    /// As [`create_channel`](Self::create_channel), or the thread or its descriptors cannot be
    /// made.
    pub fn executor(&self) -> Result<Executor> {
        self.events().map(|events| Executor(events.reactor.tasks.clone()))
    }

    /// Has the manager's thread read the asynchronous events of `context` and call `handle` with
    /// each, which must not block. An error means that the device is gone, and is the last call.
    ///
    /// # Errors
    ///
    /// As [`executor`](Self::executor).
    pub fn watch_device(
        &self,
        context: &Context,
        handle: impl Fn(Result<ib_verbs::Event>) + Send + Sync + 'static,
    ) -> Result<DeviceEvents> {
        let reader = Reader { context: context.clone(), handle: Box::new(handle) };
        Ok(DeviceEvents { _registration: self.events()?.reactor.register(reader.into())? })
    }

    /// Opens a channel for ids that are driven by hand.
    ///
    /// # Errors
    ///
    /// `Forked` in a child of `fork`, or why the device file does not open, such as `EACCES` or
    /// `EMFILE`.
    #[doc(alias = "rdma_create_event_channel")]
    pub fn create_channel(&self) -> Result<EventChannel> {
        EventChannel::new(self.host())
    }

    /// Makes a synchronous id: one with a channel to itself, on which [`Id::complete`] waits.
    ///
    /// # Errors
    ///
    /// As [`create_channel`](Self::create_channel) and [`EventChannel::create_id`].
    #[doc(alias = "rdma_create_id")]
    pub fn create_id(&self, space: PortSpace) -> Result<Id> {
        self.create_channel()?.create_id(space)
    }

    /// Whether ids can be bound to [`SockaddrIb`] addresses, which is found out by trying. Only
    /// InfiniBand can then connect by them.
    ///
    /// # Errors
    ///
    /// As [`create_id`](Self::create_id). A refused bind is `false`.
    #[doc(alias = "af_ib_support")]
    pub fn supports_ib_addresses(&self) -> Result<bool> {
        let any = SockaddrIb::new(Gid::ZERO, PortSpace::TCP, 0);
        Ok(self.create_id(PortSpace::IB)?.bind(any).is_ok())
    }

    /// Opens a channel for commands as bytes, which [`codec`](crate::codec) makes. Its ids are
    /// unknown to the manager.
    ///
    /// # Errors
    ///
    /// Why the device file does not open, such as `EACCES` or `EMFILE`.
    pub fn open_raw(&self) -> Result<Box<dyn Channel>> {
        (self.host().open)()
    }

    pub(crate) fn host(&self) -> &Arc<Host> {
        &self.0.host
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
