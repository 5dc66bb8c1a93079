//! A connection manager and its devices.

use std::fmt;
use std::sync::Arc;

use ib_verbs::system::System;
use ib_verbs::{Device, Result};

use crate::Channel;
use crate::channel::KernelChannel;

type Opener = dyn Fn() -> Result<Box<dyn Channel>> + Send + Sync;

/// A connection manager, with the devices that its connections may use.
#[derive(Clone)]
pub struct Manager {
    open: Arc<Opener>,
    devices: Vec<Device>,
}

impl Manager {
    /// The manager whose channels `open` opens. An id's device is found among `devices` by its
    /// node GUID. Nothing is opened before it is needed.
    pub fn new(
        devices: Vec<Device>,
        open: impl Fn() -> Result<Box<dyn Channel>> + Send + Sync + 'static,
    ) -> Self {
        Self { open: Arc::new(open), devices }
    }

    /// The kernel's manager, for these of the kernel's devices.
    pub fn kernel(devices: Vec<Device>) -> Result<Self> {
        let file = System::host().rdma_cm()?;
        Ok(Self::new(devices, move || Ok(Box::new(KernelChannel::open(&file)?))))
    }

    /// Its devices.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Opens a channel for commands as bytes.
    pub fn open_raw(&self) -> Result<Box<dyn Channel>> {
        (self.open)()
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager").field("devices", &self.devices).finish_non_exhaustive()
    }
}
