//! A device that can be opened.

use std::fmt;
use std::sync::Arc;

use crate::provider::Provider;
use crate::system::KernelDevice;
use crate::{Context, Error, Result};

type Opener = dyn Fn() -> Result<Box<dyn Provider>> + Send + Sync;

/// An RDMA device, together with the provider that drives it.
///
/// This crate knows no provider: get devices from `ibkit`, or from a provider's own crate.
#[derive(Clone)]
#[doc(alias = "ibv_device")]
pub struct Device {
    name: Arc<str>,
    provider: &'static str,
    opener: Result<Arc<Opener>>,
    kernel: Option<Arc<KernelDevice>>,
    port: Option<u8>,
}

impl Device {
    /// A device that `open` opens, for a provider to offer.
    pub fn new(
        name: &str,
        provider: &'static str,
        open: impl Fn() -> Result<Box<dyn Provider>> + Send + Sync + 'static,
    ) -> Self {
        Self::with(name, provider, Ok(Arc::new(open)))
    }

    /// A device that exists but cannot be used, for the reason given.
    pub fn unusable(name: &str, provider: &'static str, reason: Error) -> Self {
        Self::with(name, provider, Err(reason))
    }

    fn with(name: &str, provider: &'static str, opener: Result<Arc<Opener>>) -> Self {
        Self { name: name.into(), provider, opener, kernel: None, port: None }
    }

    /// Says which of the kernel's devices it is, which gives it an [`index`](Self::index) and a
    /// [transport](Self::is_iwarp).
    #[must_use]
    pub fn found_as(self, kernel: &KernelDevice) -> Self {
        Self { kernel: Some(Arc::new(kernel.clone())), ..self }
    }

    /// Makes `port` the [default port](Context::default_port) of its contexts, up or down.
    #[must_use]
    pub fn with_port(self, port: u8) -> Self {
        Self { port: Some(port), ..self }
    }

    /// The port that was chosen with it, as by the name `mlx5_0:1`.
    pub fn port(&self) -> Option<u8> {
        self.port
    }

    /// The kernel's description of it, if it was [found as](Self::found_as) one of the kernel's.
    pub fn kernel(&self) -> Option<&KernelDevice> {
        self.kernel.as_deref()
    }

    /// The kernel's number for it. Unlike a GUID or a name, no other device has or had the same.
    pub fn index(&self) -> Option<u32> {
        self.kernel()?.index()
    }

    /// Whether it speaks iWARP, which has only reliable connections, and makes them only through
    /// the connection manager.
    pub fn is_iwarp(&self) -> bool {
        self.kernel().is_some_and(KernelDevice::is_iwarp)
    }

    /// The name, such as `mlx5_0` or `soft0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The provider's name, such as `ipath`.
    pub fn provider(&self) -> &'static str {
        self.provider
    }

    /// Why the device cannot be used, if that is known without opening it.
    pub fn problem(&self) -> Option<&Error> {
        self.opener.as_ref().err()
    }

    /// Opens the device.
    #[doc(alias = "ibv_open_device")]
    pub fn open(&self) -> Result<Context> {
        let provider = self.opener.clone().and_then(|open| open());
        Ok(Context::new(self.clone(), provider.map_err(|error| error.during("open the device"))?))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({} through {})", self.name, self.provider)
    }
}
