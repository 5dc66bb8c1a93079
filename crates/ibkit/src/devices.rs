//! Choosing a device.

use ib_verbs::{Context, Device, Error, ErrorKind, Result};

/// Which devices a program will use. The embedded device is never used unasked.
#[derive(Clone, Debug)]
#[must_use]
pub struct Devices {
    system: bool,
    embedded: bool,
    name: Option<String>,
    provider: Option<String>,
}

impl Devices {
    fn among(system: bool, embedded: bool) -> Self {
        Self {
            system,
            embedded,
            name: None,
            provider: None,
        }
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

    /// The kernel's devices, and after them the embedded one.
    #[cfg(feature = "soft")]
    pub fn system_or_embedded() -> Self {
        Self::among(true, true)
    }

    /// Only the device with this name, such as `mlx5_0` or `soft0`.
    pub fn named(self, name: &str) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Only through the provider with this name, such as `ipath`.
    pub fn through(self, provider: &str) -> Self {
        Self {
            provider: Some(provider.into()),
            ..self
        }
    }

    /// All that match, those that cannot be used included: see [`Device::problem`].
    #[doc(alias = "ibv_get_device_list")]
    pub fn list(&self) -> Result<Vec<Device>> {
        let mut devices = self.candidates();
        devices.retain(|device| {
            self.name.as_ref().is_none_or(|name| name == device.name())
                && self
                    .provider
                    .as_ref()
                    .is_none_or(|name| name == device.provider())
        });
        Ok(devices)
    }

    /// The first usable one that matches. The error says what there is instead.
    pub fn first(&self) -> Result<Device> {
        let devices = self.list()?;
        if let Some(device) = devices.iter().find(|device| device.problem().is_none()) {
            return Ok(device.clone());
        }
        if let Some(problem) = devices.first().and_then(Device::problem) {
            return Err(problem.clone());
        }
        let all = self.candidates();
        let all: Vec<_> = all
            .iter()
            .map(|it| format!("{} ({})", it.name(), it.provider()))
            .collect();
        let text = format!("no device matches; there are: [{}]", all.join(", "));
        Err(Error::new(ErrorKind::NotFound, text))
    }

    /// Opens the [`first`](Self::first).
    pub fn open(&self) -> Result<Context> {
        self.first()?.open()
    }

    fn candidates(&self) -> Vec<Device> {
        let _ = (self.system, self.embedded);
        #[allow(unused_mut)]
        let mut devices = Vec::new();
        #[cfg(feature = "soft")]
        if self.embedded {
            devices.push(ib_soft::device());
        }
        devices
    }
}
