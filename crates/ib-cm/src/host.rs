//! What ids and connections share: the way to open channels, and the open devices.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use ib_sa::PathRecord;
use ib_types::Guid;
use ib_verbs::provider::Process;
use ib_verbs::{Device, DeviceAttributes, Error, ErrorKind, ProtectionDomain, Result};

use crate::Channel;
use crate::wait::lock;

pub(crate) type Opener = dyn Fn() -> Result<Box<dyn Channel>> + Send + Sync;
pub(crate) type Router = dyn Fn(Option<IpAddr>, IpAddr) -> Option<PathRecord> + Send + Sync;

pub(crate) struct Host {
    pub(crate) open: Box<Opener>,
    pub(crate) router: Mutex<Option<Arc<Router>>>,
    pub(crate) devices: Vec<Device>,
    pub(crate) process: Process,
    adapters: Mutex<Vec<Adapter>>,
}

/// A device that some id has needed.
#[derive(Clone, Debug)]
pub(crate) struct Adapter {
    pub(crate) pd: ProtectionDomain,
    pub(crate) attributes: DeviceAttributes,
}

impl Host {
    pub(crate) fn new(devices: Vec<Device>, open: Box<Opener>) -> Self {
        let (router, adapters) = Default::default();
        Self { open, router, devices, process: Process::current(), adapters }
    }

    pub(crate) fn has_router(&self) -> bool {
        self.process.is_current() && lock(&self.router).is_some()
    }

    /// The path that the router knows, if there is a router.
    pub(crate) fn route(&self, from: Option<IpAddr>, to: IpAddr) -> Option<PathRecord> {
        self.process.check().ok()?;
        let router = lock(&self.router).clone()?;
        router(from, to)
    }

    /// The device with this node GUID, which stays open from its first use on.
    pub(crate) fn adapter(&self, guid: Guid) -> Result<Adapter> {
        self.process.check()?;
        let mut adapters = lock(&self.adapters);
        if let Some(adapter) = adapters.iter().find(|it| it.attributes.node_guid == guid) {
            return Ok(adapter.clone());
        }
        let (mut others, mut problem) = (Vec::new(), None);
        for device in &self.devices {
            match device.open().and_then(|context| Ok((context.attributes()?, context))) {
                Ok((attributes, context)) if attributes.node_guid == guid => {
                    let adapter = Adapter { pd: context.create_pd()?, attributes };
                    adapters.push(adapter.clone());
                    return Ok(adapter);
                }
                Ok(_) => others.push(device.name()),
                Err(error) => problem = problem.or(Some(error)),
            }
        }
        Err(problem.unwrap_or_else(|| {
            let others = if others.is_empty() { "none".into() } else { others.join(", ") };
            let text = format!(
                "the address belongs to the device with node GUID {guid}, which is not among \
                 those chosen ({others})"
            );
            Error::new(ErrorKind::NotFound, text).with_errno(libc::ENODEV)
        }))
    }
}
