//! A connection manager and its devices.

use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, Weak};

use ib_sa::PathRecord;
use ib_types::Gid;
use ib_verbs::system::System;
use ib_verbs::{Device, Error, ErrorKind, Failure, Result};

use crate::abi::SockaddrIb;
use crate::channel::KernelChannel;
use crate::connection::Watcher;
use crate::host::Host;
use crate::wait::lock;
use crate::{Channel, Connection, EventChannel, Id, Listener, Options, Outgoing, PortSpace};

/// A connection manager, with the devices that its connections may use.
///
/// Its connections on one device share a protection domain, so a buffer fits any of them. They
/// also share one sleeping thread and a few file descriptors, and have none of their own.
///
/// A forked child gets [`ErrorKind::Forked`] from its parent's manager, and must make its own.
#[derive(Clone)]
pub struct Manager(Arc<Shared>);

struct Shared {
    host: Arc<Host>,
    watcher: Mutex<Option<Arc<Watcher>>>,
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
    /// node GUID. Nothing is opened before it is needed.
    pub fn new(
        devices: Vec<Device>,
        open: impl Fn() -> Result<Box<dyn Channel>> + Send + Sync + 'static,
    ) -> Self {
        let host = Arc::new(Host::new(devices, Box::new(open)));
        Self(Arc::new(Shared { host, watcher: Mutex::default() }))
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

    /// Its devices.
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
    pub fn listen(&self, address: impl ToSocketAddrs, options: &Options) -> Result<Listener> {
        first_success(socket_addresses(address)?, |address| Listener::new(self, address, options))
    }

    /// Connects to the first of the addresses that accepts.
    ///
    /// The failure holds the private data of the peer's rejection, and is otherwise empty.
    #[doc(alias = "rdma_connect")]
    pub fn connect(
        &self,
        address: impl ToSocketAddrs,
        options: &Options,
    ) -> Result<Connection, Failure<Vec<u8>>> {
        let bare = |error: Error| error.returning(Vec::new());
        first_success(socket_addresses(address).map_err(bare)?, |address| {
            Outgoing::new(self, address, options).map_err(bare)?.connect(&options.private_data)
        })
    }

    /// Finds the device and the path to the first of the addresses that has them, and stops short
    /// of connecting: for private data that names memory on that device.
    pub fn resolve(&self, address: impl ToSocketAddrs, options: &Options) -> Result<Outgoing> {
        first_success(socket_addresses(address)?, |address| Outgoing::new(self, address, options))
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

    /// The watcher, which starts with the first listener or connection.
    pub(crate) fn watcher(&self) -> Result<Arc<Watcher>> {
        self.host().process.check()?;
        let mut watcher = lock(&self.0.watcher);
        Ok(match &*watcher {
            Some(running) => running.clone(),
            None => watcher.insert(Arc::new(Watcher::start(self.create_channel()?)?)).clone(),
        })
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager").field("devices", &self.devices()).finish_non_exhaustive()
    }
}

/// The addresses of a name, of which there is at least one.
pub(crate) fn socket_addresses(name: impl ToSocketAddrs) -> Result<Vec<SocketAddr>> {
    found_addresses(name.to_socket_addrs())
}

pub(crate) fn found_addresses(
    found: std::io::Result<impl Iterator<Item = SocketAddr>>,
) -> Result<Vec<SocketAddr>> {
    let (kind, text) = match found.map(Vec::from_iter) {
        Ok(addresses) if !addresses.is_empty() => return Ok(addresses),
        Ok(_) => (ErrorKind::NotFound, "it has none".into()),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => {
            (ErrorKind::InvalidInput, format!("{error}; write HOST:PORT, or [IPv6]:PORT"))
        }
        Err(error) => (ErrorKind::NotFound, error.to_string()),
    };
    Err(Error::new(kind, text).during("look up the address"))
}

/// The first success, or else the error that says most: see [`keep_telling`].
fn first_success<T, E: Kinded>(
    addresses: Vec<SocketAddr>,
    mut attempt: impl FnMut(SocketAddr) -> Result<T, E>,
) -> Result<T, E> {
    let mut outcome = attempt(addresses[0]);
    for &address in &addresses[1..] {
        outcome = match outcome {
            Err(earlier) => attempt(address).map_err(|later| keep_telling(earlier, later)),
            success => return success,
        };
    }
    outcome
}

/// Of two addresses' errors, the one that got further: a name often has addresses that no device
/// reaches, or on which its server does not listen.
pub(crate) fn keep_telling<E: Kinded>(earlier: E, later: E) -> E {
    let progress = |error: &E| match error.kind() {
        ErrorKind::Unreachable => 0,
        ErrorKind::NoListener => 1,
        _ => 2,
    };
    if progress(&later) > progress(&earlier) { later } else { earlier }
}

pub(crate) trait Kinded {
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
