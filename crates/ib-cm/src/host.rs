//! What ids and connections share: the way to open channels, and the open devices.

use std::collections::HashMap;
use std::fmt::Debug;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, OnceLock};

use ib_sa::PathRecord;
use ib_sys::{Process, lock};
use ib_types::{Gid, Guid, PKey};
use ib_verbs::{Context, Device, DeviceAttributes, Error, ErrorKind, ProtectionDomain, Result};

use crate::Channel;
use crate::abi::SockaddrIb;

pub(crate) type Opener = dyn Fn() -> Result<Box<dyn Channel>> + Send + Sync;
pub(crate) type Router = dyn Fn(Option<IpAddr>, IpAddr) -> Option<PathRecord> + Send + Sync;
pub(crate) type LookupRouter = dyn Fn(IpAddr) -> Option<PathRecord> + Send + Sync;
pub(crate) type GidRouter = dyn Fn(Gid, Gid, PKey) -> Option<PathRecord> + Send + Sync;
pub(crate) type Discovery = dyn Fn() -> Result<Vec<Device>> + Send + Sync;

pub(crate) struct Host {
    pub(crate) open: Box<Opener>,
    pub(crate) router: Mutex<Option<Arc<Router>>>,
    pub(crate) lookup_router: Mutex<Option<Arc<LookupRouter>>>,
    pub(crate) gid_router: Mutex<Option<Arc<GidRouter>>>,
    pub(crate) discovery: Mutex<Option<Arc<Discovery>>>,
    pub(crate) devices: Vec<Device>,
    pub(crate) process: Process,
    adapters: Mutex<HashMap<DeviceKey, Arc<Adapter>>>,
    /// The device of each id that has needed one, by the id's key.
    users: Mutex<HashMap<u64, DeviceKey>>,
}

/// How the kernel names an id's device. Two devices can have one GUID, but not one index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DeviceKey {
    pub(crate) guid: Guid,
    pub(crate) index: Option<u32>,
}

/// A device that some id has needed.
#[derive(Debug)]
pub(crate) struct Adapter {
    pub(crate) context: Context,
    pub(crate) attributes: DeviceAttributes,
    /// Keeps the context's completion channel between one connection and the next.
    pub(crate) channel: OnceLock<Arc<dyn Debug + Send + Sync>>,
    shared_pd: Mutex<Option<ProtectionDomain>>,
}

impl Adapter {
    /// The protection domain of those who ask to share one.
    pub(crate) fn shared_pd(&self) -> Result<ProtectionDomain> {
        let mut shared = lock(&self.shared_pd);
        match &*shared {
            Some(pd) => Ok(pd.clone()),
            None => Ok(shared.insert(self.context.create_pd()?).clone()),
        }
    }
}

impl Host {
    pub(crate) fn new(devices: Vec<Device>, open: Box<Opener>) -> Self {
        let (router, lookup_router, gid_router, discovery, adapters, users) = Default::default();
        Self {
            open,
            router,
            lookup_router,
            gid_router,
            discovery,
            devices,
            process: Process::current(),
            adapters,
            users,
        }
    }

    /// Whether a connection has a router to ask.
    pub(crate) fn has_router(&self) -> bool {
        self.process.is_current()
            && (lock(&self.router).is_some() || lock(&self.gid_router).is_some())
    }

    /// The path that the router knows, if there is a router.
    pub(crate) fn route(&self, from: Option<IpAddr>, to: IpAddr) -> Option<PathRecord> {
        self.process.check().ok()?;
        let router = lock(&self.router).clone();
        let last = lock(&self.lookup_router).clone().filter(|_| from.is_none());
        router.and_then(|router| router(from, to)).or_else(|| last?(to))
    }

    /// The path that the router for GIDs knows, if there is one.
    pub(crate) fn route_by_gid(&self, from: Gid, to: SockaddrIb) -> Option<PathRecord> {
        self.process.check().ok()?;
        let router = lock(&self.gid_router).clone()?;
        router(from, to.sib_addr, PKey::new(to.sib_pkey.get()))
    }

    /// The devices that there are now, which differ from the first after a driver's reload.
    pub(crate) fn current_devices(&self) -> Vec<Device> {
        let discovery = self.process.is_current().then(|| lock(&self.discovery).clone());
        discovery.flatten().and_then(|list| list().ok()).unwrap_or_else(|| self.devices.clone())
    }

    /// The device of the id `user`, whose address is `source`.
    pub(crate) fn adapter(
        &self,
        user: u64,
        key: DeviceKey,
        source: Option<IpAddr>,
    ) -> Result<Arc<Adapter>> {
        self.process.check()?;
        lock(&self.users).insert(user, key);
        let mut adapters = lock(&self.adapters);
        if let Some(adapter) = adapters.get(&key) {
            return Ok(adapter.clone());
        }
        let adapter = open(&self.devices, key, source)
            .or_else(|_| open(&self.current_devices(), key, source))?;
        Ok(adapters.entry(key).or_insert(Arc::new(adapter)).clone())
    }

    /// Forgets an id. The removal of one of the kernel's devices would go unheard without an id on
    /// it, so that is closed with its last id, unless its shared protection domain must last.
    pub(crate) fn release(&self, user: u64) {
        if !self.process.is_current() {
            return;
        }
        let mut users = lock(&self.users);
        let Some(key) = users.remove(&user).filter(|key| users.values().all(|it| it != key)) else {
            return;
        };
        let is_spare =
            |it: &Adapter| it.context.device().index().is_some() && lock(&it.shared_pd).is_none();
        lock(&self.adapters).retain(|at, adapter| *at != key || !is_spare(adapter));
    }

    /// Closes the device of an id that has heard of its removal.
    pub(crate) fn evict(&self, user: u64) {
        let key = lock(&self.users).remove(&user);
        let adapter = key.and_then(|key| lock(&self.adapters).remove(&key));
        drop(adapter);
    }
}

fn open(devices: &[Device], key: DeviceKey, source: Option<IpAddr>) -> Result<Adapter> {
    let may_be = |it: &&Device| it.index().zip(key.index).is_none_or(|(own, wanted)| own == wanted);
    let (mut matches, mut problem) = (Vec::new(), None);
    for device in devices.iter().filter(may_be) {
        match device.open().and_then(|context| Ok((context.attributes()?, context))) {
            Ok((attributes, context)) if attributes.node_guid == key.guid => {
                let (channel, shared_pd) = Default::default();
                matches.push(Adapter { context, attributes, channel, shared_pd });
            }
            Ok(_) => {}
            Err(error) => problem = problem.or(Some(error)),
        }
    }
    // Where netlink or an old kernel gives no index, the address tells RoCE devices apart.
    let has_source = |it: &Adapter| {
        let gids = (1..=it.attributes.ports).flat_map(|port| it.context.gids(port)).flatten();
        gids.map(|entry| entry.gid.to_ip()).any(|ip| Some(ip) == source)
    };
    if matches.len() > 1 {
        matches.sort_by_cached_key(|it| !has_source(it));
    }
    matches.into_iter().next().ok_or_else(|| {
        problem.unwrap_or_else(|| {
            let names = Vec::from_iter(devices.iter().map(Device::name)).join(", ");
            let text = format!(
                "the address belongs to the device with node GUID {}, which is not among those \
                 chosen ({})",
                key.guid,
                if names.is_empty() { "none" } else { &names }
            );
            Error::new(ErrorKind::NotFound, text).with_errno(libc::ENODEV)
        })
    })
}
