//! Which embedded devices a process has.

use ib_fabric::Faults;
use ib_verbs::{Error, ErrorKind, Result};

use crate::environment::ENVIRONMENT;
use crate::limits::DEVICES;
use crate::model::{Model, NAMES, Rings};

/// A model, and how many devices of it there are. They all reach each other.
///
/// ```
/// use ib_soft::{Model, Setup};
///
/// let setup = Setup { model: Model::CONNECTX, devices: Setup::parse_devices("2")? };
/// assert!(setup.models().map(|model| model.name).eq(["soft0", "soft1"]));
/// # Ok::<(), ib_soft::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setup {
    /// The first device. The others have the names, GUIDs and LIDs that follow.
    pub model: Model,
    /// From 1 to [`DEVICES`].
    pub devices: u8,
}

impl Default for Setup {
    fn default() -> Self {
        Self { model: Model::IPATH, devices: 1 }
    }
}

impl Setup {
    /// The environment variables for the [model](Rings), the [link](crate::Link) and the count.
    pub const VARIABLES: [&str; 3] = crate::environment::SETUP;

    /// What [`VARIABLES`](Self::VARIABLES) held when the process first asked, or first joined a
    /// fabric. Every [`Fabric`](crate::Fabric) starts with it.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a wrong value. The text names its variable.
    pub fn from_environment() -> Result<Self> {
        let read =
            |at: usize, default: &str| ENVIRONMENT.setup[at].clone().unwrap_or(default.into());
        let named = |at: usize| {
            move |error: Error| {
                Error::new(error.kind(), format!("{}: {error}", Self::VARIABLES[at]))
            }
        };
        let model = Model::from(read(0, "ipath").parse::<Rings>().map_err(named(0))?);
        let model = model.on(read(1, "ib").parse().map_err(named(1))?);
        Ok(Self { model, devices: Self::parse_devices(&read(2, "1")).map_err(named(2))? })
    }

    /// Reads a count of devices.
    ///
    /// # Errors
    ///
    /// `InvalidInput` unless it is a number from 1 to [`DEVICES`].
    pub fn parse_devices(text: &str) -> Result<u8> {
        text.trim().parse().ok().filter(|count| (1..=DEVICES).contains(count)).ok_or_else(|| {
            let text =
                format!("the number of devices is from 1 to {DEVICES}, not {:?}", text.trim());
            Error::new(ErrorKind::InvalidInput, text)
        })
    }

    /// Checks that `faults` can strike these devices.
    ///
    /// # Errors
    ///
    /// As [`Faults::check`], and `InvalidInput` if they [fail an adapter](Faults::fail_adapter)
    /// that is not among the devices.
    pub fn check(&self, faults: &Faults) -> Result<()> {
        faults.check()?;
        let is_missing = |index: &u8| self.models().all(|it| it.port.adapter % DEVICES != *index);
        let Some(index) = faults.failing_adapters().find(is_missing) else { return Ok(()) };
        let text = format!(
            "there is no {} to fail: it takes {} devices, and the fabric has {} (set by --devices, \
             IBKIT_DEVICES or Fabric::with_devices)",
            NAMES[usize::from(index)],
            index + 1,
            self.devices
        );
        Err(Error::new(ErrorKind::InvalidInput, text))
    }

    /// Each device's identity.
    pub fn models(&self) -> impl Iterator<Item = Model> + use<> {
        let model = self.model;
        (0..self.devices.min(DEVICES)).map(move |index| model.nth(index))
    }
}
