//! A device that can be opened.

use std::fmt;
use std::sync::Arc;

use ib_provider::system::KernelDevice;
use ib_provider::{Error, Provider, Result};

type Opener = dyn Fn() -> Result<Box<dyn Provider>> + Send + Sync;

/// An RDMA device, together with the provider that drives it.
///
/// This crate knows no provider: get devices from `ibkit` or `ib-soft`, or [pair](Self::of_kernel)
/// one of the kernel's with a provider's `open`.
///
/// ```
/// let device = ib_soft::Fabric::private()?.device();
/// assert_eq!((device.name(), device.provider()), ("soft0", "ipath"));
/// assert!(device.problem().is_none());
/// assert_eq!(device.open()?.attributes()?.ports, 1);
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ibv_device")]
pub struct Device {
    name: Arc<str>,
    provider: &'static str,
    pub(crate) opener: Result<Arc<Opener>>,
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
        Self { name: name.into(), provider, opener: Ok(Arc::new(open)), kernel: None, port: None }
    }

    /// One of the kernel's devices, which `open` opens unless it has a
    /// [problem](KernelDevice::problem).
    pub fn of_kernel(
        kernel: &KernelDevice,
        provider: &'static str,
        open: impl Fn(&KernelDevice) -> Result<Box<dyn Provider>> + Send + Sync + 'static,
    ) -> Self {
        let own = kernel.clone();
        let device = Self::new(kernel.name(), provider, move || open(&own)).found_as(kernel);
        kernel.problem().cloned().into_iter().fold(device, Self::unusable)
    }

    /// Says which of the kernel's devices it is, which gives it an [`index`](Self::index) and a
    /// [transport](Self::is_iwarp).
    #[must_use]
    pub fn found_as(self, kernel: &KernelDevice) -> Self {
        Self { kernel: Some(Arc::new(kernel.clone())), ..self }
    }

    /// Marks it as one that cannot be used, for `reason` unless it has a problem already.
    #[must_use]
    pub fn unusable(self, reason: Error) -> Self {
        Self { opener: self.opener.and(Err(reason)), ..self }
    }

    /// Makes `port` the [default port](crate::Context::default_port) of its contexts, up or down.
    #[must_use]
    pub fn with_port(self, port: u8) -> Self {
        Self { port: Some(port), ..self }
    }

    /// The port that was chosen with it, as by the name `mlx5_0:1`.
    pub fn port(&self) -> Option<u8> {
        self.port
    }

    /// The kernel's description of it, if it is one of the kernel's.
    pub fn kernel(&self) -> Option<&KernelDevice> {
        self.kernel.as_deref()
    }

    /// The kernel's number for it. Unlike a GUID or a name, no other device has or had the same.
    #[doc(alias = "ibv_get_device_index")]
    pub fn index(&self) -> Option<u32> {
        self.kernel()?.index()
    }

    /// Whether it speaks iWARP, which has only reliable connections, and makes them only through
    /// the connection manager.
    #[doc(alias = "ibv_transport_type")]
    pub fn is_iwarp(&self) -> bool {
        self.kernel().is_some_and(KernelDevice::is_iwarp)
    }

    /// The name, such as `mlx5_0` or `soft0`.
    #[doc(alias = "ibv_get_device_name")]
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
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({} through {})", self.name, self.provider)
    }
}
