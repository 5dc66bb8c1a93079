//! Choosing a device.

use ib_at::acm::Acm;
use ib_at::{Embedded, Linux, Options, Resolver};
use ib_verbs::system::{KernelDevice, System};
use ib_verbs::{Context, Device, Error, ErrorKind, GidOwner, Result};

use crate::providers;

/// Which devices a program will use. The embedded device is never used unasked.
///
/// ```
/// use ibkit::{Devices, ErrorKind};
///
/// let context = Devices::embedded().open()?;
/// assert_eq!(context.device().name(), "soft0");
///
/// let error = Devices::embedded().named("mlx5_0").open().unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::NotFound);
/// assert!(error.to_string().contains("the devices are soft0"));
/// # Ok::<(), ibkit::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Devices {
    system: bool,
    embedded: bool,
    name: Option<String>,
    pub(crate) provider: Option<String>,
    pub(crate) acm: Option<Acm>,
}

impl Devices {
    fn among(system: bool, embedded: bool) -> Self {
        Self { system, embedded, name: None, provider: None, acm: None }
    }

    /// The devices that the kernel has.
    pub fn system() -> Self {
        Self::among(true, false)
    }

    /// The embedded device, on the fabric that `IBKIT_FABRIC` names or else the default one.
    #[cfg(feature = "soft")]
    pub fn embedded() -> Self {
        Self::among(false, true)
    }

    /// The kernel's devices, and after them the embedded one. Under `ibkit run`, where it is both,
    /// it is listed once.
    #[cfg(feature = "soft")]
    pub fn system_or_embedded() -> Self {
        Self::among(true, true)
    }

    /// Only the device with this name, such as `mlx5_0` or `soft0`.
    ///
    /// A name such as `mlx5_0:1` also chooses a [port](Device::port) of the device.
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Only through the provider with this name: `rxe`, `ipath`, `mlx5` or `rdmacore`.
    ///
    /// By default a device has its native provider, and `rdmacore` only if there is none. A ConnectX
    /// has `rdmacore` where that is installed, and otherwise `mlx5`. Naming `rdmacore` puts
    /// all of the kernel's devices under libibverbs.
    pub fn through(self, provider: &str) -> Self {
        Self { provider: Some(provider.into()), ..self }
    }

    /// Has the [`resolver`](Self::resolver) and the [`manager`](Self::manager) ask this ibacm daemon
    /// for routes and paths first, as librdmacm does. What it does not answer is found as without it.
    ///
    /// By default none is asked, since the daemon keeps paths that the fabric has changed.
    pub fn with_acm(self, acm: Acm) -> Self {
        Self { acm: Some(acm), ..self }
    }

    /// All that match, those that cannot be used included: see [`Device::problem`].
    ///
    /// # Errors
    ///
    /// As [`System::devices`]. A machine without RDMA gives an empty list.
    #[doc(alias = "ibv_get_device_list")]
    pub fn list(&self) -> Result<Vec<Device>> {
        let provider = self.provider.as_deref();
        let kernel = if self.system { System::host().devices()? } else { Vec::new() };
        let embedded = if self.embedded { embedded() } else { Vec::new() };
        let names = kernel.iter().map(KernelDevice::name).chain(embedded.iter().map(Device::name));
        let (name, port) = match self.name.as_deref() {
            // The kernel allows a colon in a device's own name.
            Some(name) if names.into_iter().any(|it| it == name) => (Some(name), None),
            Some(name) => {
                split_port(name).map_or((Some(name), None), |it| (Some(it.0), Some(it.1)))
            }
            None => (None, None),
        };
        let is_named = |it: &str| name.is_none_or(|name| name == it);
        let kernel = kernel.into_iter().filter(|device| is_named(device.name()));
        let embedded = embedded.into_iter().filter(|device| {
            is_named(device.name()) && provider.is_none_or(|name| name == device.provider())
        });
        let mut devices = Vec::from_iter(kernel.filter_map(|it| providers::pair(it, provider)));
        for device in embedded {
            match devices.iter_mut().find(|it| it.name() == device.name() && is_hooked(it)) {
                Some(hooked) if hooked.problem().is_some() => *hooked = device,
                Some(_) => {}
                None => devices.push(device),
            }
        }
        Ok(match port {
            Some(port) => devices.into_iter().map(|device| on_port(device, port)).collect(),
            None => devices,
        })
    }

    /// The first usable one that matches.
    ///
    /// Among the kernel's devices, one with an active port comes first, and by preference one whose
    /// port has a GID in this network namespace. A link that is down is no reason to fall back on
    /// the embedded device, which reaches no other machine.
    ///
    /// # Errors
    ///
    /// The [problem](Device::problem) of the first that matches, if all have one.
    /// [`NotFound`](crate::ErrorKind::NotFound) if none matches, with a text that says what there
    /// is instead. Otherwise as [`list`](Self::list).
    pub fn first(&self) -> Result<Device> {
        let devices = self.list()?;
        let usable = || devices.iter().filter(|device| device.problem().is_none());
        let with_active_port = |is_good: fn(&KernelDevice, u8) -> bool| {
            usable().find(|device| {
                let Some(kernel) = device.kernel() else { return false };
                let ports = kernel.ports().unwrap_or_default();
                ports.into_iter().any(|port| kernel.is_active(port) && is_good(kernel, port))
            })
        };
        let has_gid = |kernel: &KernelDevice, port| {
            kernel.gids(port).is_ok_and(|gids| gids.iter().any(|it| it.owner == GidOwner::Local))
        };
        let is_choice = usable().filter(|device| device.kernel().is_some()).count() > 1;
        let best =
            is_choice.then(|| with_active_port(has_gid).or_else(|| with_active_port(|_, _| true)));
        if let Some(device) = best.flatten().or_else(|| usable().next()) {
            return Ok(device.clone());
        }
        match devices.first().and_then(Device::problem) {
            Some(problem) => Err(problem.clone()),
            None => Err(Error::new(ErrorKind::NotFound, self.why_none()?)),
        }
    }

    /// Opens the [`first`](Self::first).
    ///
    /// # Errors
    ///
    /// As [`first`](Self::first) and [`Device::open`].
    #[doc(alias = "ibv_open_device")]
    pub fn open(&self) -> Result<Context> {
        self.first()?.open()
    }

    /// A resolver of IP addresses: for the kernel's devices if any of them matches, and else for
    /// the embedded one.
    ///
    /// ```
    /// use ibkit::{Devices, at::RouteQuery};
    ///
    /// let route = Devices::embedded().resolver()?.resolve(RouteQuery::to([127, 0, 0, 1].into()))?;
    /// assert_eq!(&*route.device, "soft0");
    /// # Ok::<(), ibkit::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`list`](Self::list) and [`Resolver::new`], and as [`open`](Self::open) if none of the
    /// kernel's devices matches.
    pub fn resolver(&self) -> Result<Resolver> {
        self.resolver_with(Options::default())
    }

    /// As [`resolver`](Self::resolver), with other options.
    ///
    /// # Errors
    ///
    /// As [`resolver`](Self::resolver).
    pub fn resolver_with(&self, options: Options) -> Result<Resolver> {
        let kernel = Self { embedded: false, ..self.clone() };
        // Resolving opens no verbs device, so it works on those with a problem too.
        let resolver = match (kernel.list()?.iter().all(is_hooked), &self.name) {
            (true, _) => Resolver::new(Embedded::new(self.open()?), options),
            (false, Some(name)) => match self.acm.clone() {
                Some(acm) => Resolver::new(acm.or(Linux::new().only(name)).only(name), options),
                None => Resolver::new(Linux::new().only(name), options),
            },
            (false, None) => match self.acm.clone() {
                Some(acm) => Resolver::new(acm.or(Linux::new()), options),
                None => Resolver::new(Linux::new(), options),
            },
        };
        Ok(resolver?)
    }

    fn why_none(&self) -> Result<String> {
        let mut text = String::from("there is no RDMA device");
        if let Some(name) = &self.name {
            text += &format!(" named {name:?}");
        }
        if let Some(provider) = &self.provider {
            text += &format!(" with the provider {provider:?}");
            let known: Vec<_> = providers::names().collect();
            if !known.contains(&provider.as_str()) {
                text += &format!(" (this program has: {})", known.join(", "));
            }
        }
        let all = Self::among(self.system, self.embedded).list()?;
        let describe = |device: &Device| format!("{} ({})", device.name(), device.provider());
        if !all.is_empty() {
            let all: Vec<_> = all.iter().map(describe).collect();
            text += &format!("; the devices are {}", all.join(", "));
        }
        if self.system && System::host().devices()?.is_empty() {
            text += &format!("; {}", System::host().advice());
        }
        Ok(text)
    }
}

/// Splits `mlx5_0:1`, as NCCL and UCX spell a port.
fn split_port(name: &str) -> Option<(&str, u8)> {
    let (name, port) = name.rsplit_once(':')?;
    Some((name, port.parse().ok()?))
}

/// The `device` with `port` chosen. It is unusable if it has no such port.
fn on_port(device: Device, port: u8) -> Device {
    let ports = device.kernel().map_or(Ok(vec![1]), KernelDevice::ports).unwrap_or_default();
    if ports.contains(&port) || device.problem().is_some() {
        return device.with_port(port);
    }
    let text = format!("{} has no port {port}; its ports are {ports:?}", device.name());
    device.with_port(port).unusable(Error::new(ErrorKind::NotFound, text))
}

/// Whether it is an embedded device that `ibkit run` presents as the kernel's.
#[cfg(feature = "soft")]
fn is_hooked(device: &Device) -> bool {
    let guid = device.kernel().and_then(|it| it.node_guid().ok());
    let mut models = ib_soft::Setup::from_environment().unwrap_or_default().models();
    models.any(|model| Some(model.port.guid) == guid)
}

#[cfg(not(feature = "soft"))]
fn is_hooked(_: &Device) -> bool {
    false
}

pub(crate) fn embedded() -> Vec<Device> {
    #[cfg(feature = "soft")]
    return ib_soft::devices();
    #[cfg(not(feature = "soft"))]
    Vec::new()
}
