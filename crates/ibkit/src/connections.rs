//! Listening and connecting by IP address.

use std::sync::Mutex;

use ib_cm::{Connection, Listener, Manager, Options, ToTarget, WeakManager};
use ib_verbs::{Device, Result};

use crate::Devices;
use crate::router::Router;

/// Listens for reliable connections on the kernel's devices.
///
/// It never uses the embedded device: for that, or to choose a device, see [`Devices::listen`].
///
/// # Errors
///
/// As [`Devices::listen`].
#[doc(alias = "rdma_listen", alias = "rdma_create_ep")]
pub fn listen(address: impl ToTarget) -> Result<Listener> {
    Devices::system().listen(address)
}

/// Connects to a listener, through whichever of the kernel's devices leads to it.
///
/// It never uses the embedded device: for that, or to choose a device, see [`Devices::connect`].
///
/// # Errors
///
/// As [`Devices::connect`].
#[doc(alias = "rdma_connect", alias = "rdma_create_ep")]
pub fn connect(address: impl ToTarget) -> Result<Connection> {
    Devices::system().connect(address)
}

/// A choice of devices, and the fabric if they come down to the embedded one.
type Choice = (Devices, Option<String>);

impl Devices {
    /// [`Manager::listen`] with the default options.
    ///
    /// # Errors
    ///
    /// As [`manager`](Self::manager) and [`Manager::listen`]. The usual ones are
    /// [`AddressInUse`](crate::ErrorKind::AddressInUse), and
    /// [`NotFound`](crate::ErrorKind::NotFound) for an address that is on no interface with an RDMA
    /// device.
    pub fn listen(&self, address: impl ToTarget) -> Result<Listener> {
        self.manager()?.listen(address, &Options::new())
    }

    /// [`Manager::connect`] with the default options.
    ///
    /// # Errors
    ///
    /// As [`manager`](Self::manager) and [`Manager::connect`]. The usual ones are
    /// [`Unreachable`](crate::ErrorKind::Unreachable) if no device leads to the address,
    /// [`NoListener`](crate::ErrorKind::NoListener), [`Rejected`](crate::ErrorKind::Rejected) and
    /// [`TimedOut`](crate::ErrorKind::TimedOut).
    pub fn connect(&self, address: impl ToTarget) -> Result<Connection> {
        Ok(self.manager()?.connect(address, &Options::new())?)
    }

    /// The connection manager of the [`first`](Self::first) device: the kernel's, with all of its
    /// devices that match, or the embedded device's.
    ///
    /// An equal choice gives the same manager for as long as that or one of its connections
    /// lives, so connections share their thread and their descriptors.
    ///
    /// # Errors
    ///
    /// As [`first`](Self::first). [`NotFound`](crate::ErrorKind::NotFound) (`ENODEV`) if the kernel
    /// has not loaded `rdma_ucm`, and for the embedded device whatever keeps the process from
    /// joining its fabric.
    #[doc(alias = "rdma_create_event_channel")]
    pub fn manager(&self) -> Result<Manager> {
        static MANAGERS: Mutex<Vec<(Choice, WeakManager)>> = Mutex::new(Vec::new());

        let fabric = std::env::var("IBKIT_FABRIC").ok();
        let choice = (self.clone(), fabric);
        let known = |managers: &[(Choice, WeakManager)]| {
            managers.iter().filter(|(it, _)| *it == choice).find_map(|(_, it)| it.upgrade())
        };
        // The lock is never held for long, nor waited for: a forked child may find it taken for good.
        let lock = || {
            (0..1000)
                .find_map(|_| MANAGERS.try_lock().inspect_err(|_| std::thread::yield_now()).ok())
        };
        if let Some(manager) = lock().and_then(|managers| known(&managers)) {
            return Ok(manager);
        }
        let (manager, router) = (self.new_manager()?, Router::new(self.clone()));
        manager.set_lookup_router(move |destination| router.path(destination));
        if let Some(acm) = self.acm.clone() {
            let by_ip = acm.clone();
            manager.set_router(move |from, to| by_ip.resolve(from, to).ok().map(|it| it.path));
            manager.set_gid_router(move |sgid, dgid, pkey| acm.path(sgid, dgid, pkey).ok());
        }
        let Some(mut managers) = lock() else {
            return Ok(manager);
        };
        Ok(known(&managers).unwrap_or_else(|| {
            managers.retain(|(it, _)| *it != choice);
            managers.push((choice.clone(), manager.downgrade()));
            manager
        }))
    }

    fn new_manager(&self) -> Result<Manager> {
        let first = self.first()?;
        // Under `ibkit run` libibverbs drives the embedded device too, but a fabric's manager does not.
        #[cfg(feature = "soft")]
        if is_embedded(&first) && self.provider.as_deref() != Some("rdmacore") {
            return Ok(ib_soft::Fabric::current()?.manager());
        }
        let choice = self.clone();
        let list = move || {
            let mut devices = choice.list()?;
            devices.retain(|device| is_embedded(device) == is_embedded(&first));
            Ok(devices)
        };
        let manager = Manager::kernel(list()?)?;
        manager.set_discovery(list);
        Ok(manager)
    }
}

fn is_embedded(device: &Device) -> bool {
    crate::devices::embedded().iter().any(|embedded| embedded.name() == device.name())
}
