//! Where kernel drivers depart from the rule. `docs/conformance.md` has the same table.
//!
//! A departure excuses nothing: the case that names it asserts that driver's own exact values.

use std::fmt;

use anyhow::{Context, Result};
use ibkit::Device;
use ibkit::abi::DriverId;
use ibkit::system::{KernelDevice, System};
use serde::{Deserialize, Serialize, Serializer};

/// What implements the verbs behind a device, whichever provider reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Driver {
    Embedded,
    Rxe,
    Rdmavt,
    Other,
}

/// A kernel's major and minor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Series(u32, u32);

/// What departures are keyed by.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Platform {
    pub(super) driver: Driver,
    pub(super) kernel: Series,
}

impl Platform {
    pub(super) fn of(device: &Device) -> Result<Self> {
        let name = nix::sys::utsname::uname()?;
        let release = name.release().to_string_lossy();
        let kernel = Series::of(&release)
            .with_context(|| format!("cannot read the kernel's release, {release:?}"))?;
        let driver = Driver::of(device)?;
        Ok(Self { driver, kernel })
    }
}

impl Driver {
    fn of(device: &Device) -> Result<Self> {
        if device.name() == ibkit::soft::device().name() {
            return Ok(Self::Embedded);
        }
        let all = System::host().devices()?;
        let found = all.iter().find(|it| it.name() == device.name());
        Ok(match found.map(KernelDevice::driver) {
            Some(DriverId::RXE) => Self::Rxe,
            Some(DriverId::QIB | DriverId::HFI1) => Self::Rdmavt,
            _ => Self::Other,
        })
    }
}

impl Series {
    fn of(release: &str) -> Option<Self> {
        let mut numbers = release.split(|c: char| !c.is_ascii_digit());
        let mut next = || numbers.next()?.parse().ok();
        Some(Self(next()?, next()?))
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl Serialize for Series {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The kernels that make a departure. Only 6.1 and 6.12 have been run.
#[derive(Clone, Copy)]
enum Kernels {
    All,
    /// Seen on 6.1, and gone in 6.12.
    Before6_12,
    /// Seen on 6.12, and not on 6.1.
    Since6_12,
}

macro_rules! departures {
    ($($name:ident: $($driver:ident)|+, $kernels:ident, $text:literal;)*) => {
        /// A way in which a kernel driver differs from the rule.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub(crate) enum Departure {
            $(#[doc = $text] $name,)*
        }

        impl Departure {
            #[cfg(test)]
            const ALL: &[Self] = &[$(Self::$name),*];

            fn row(self) -> (&'static [Driver], Kernels, &'static str) {
                match self {
                    $(Self::$name => (&[$(Driver::$driver),+], Kernels::$kernels, $text),)*
                }
            }
        }
    };
}

departures! {
    ShortReceiveIsOpError: Rxe, All,
        "A receive that is too small gives the sender REM_OP_ERR.";
    ReceiveFaultIsQpOpError: Rxe | Rdmavt, All,
        "A receive that is too small or has a bad key completes with LOC_QP_OP_ERR.";
    BadLkeyIsQpOpError: Rxe, Before6_12,
        "A send with a bad key, or a read on UC, completes with LOC_QP_OP_ERR.";
    LocalFaultIsFlush: Rxe, Since6_12,
        "A send that fails locally completes as flushed, without its cause.";
    NoResponderEvent: Rxe | Rdmavt, All,
        "A responder that fails raises no QP_ACCESS_ERR or QP_REQ_ERR.";
    NoCommEst: Rxe, All,
        "The first message to a queue pair in RTR raises no COMM_EST.";
    NoLastWqeEvent: Rxe, Before6_12,
        "A queue pair on an SRQ fails without QP_LAST_WQE_REACHED.";
    WindowRangeIsUnchecked: Rxe, All,
        "A window's key opens the whole region under it, whatever range was bound.";
}

impl Departure {
    pub(super) fn applies_to(self, platform: Platform) -> bool {
        let ((drivers, kernels, _), new) = (self.row(), platform.kernel >= Series(6, 12));
        drivers.contains(&platform.driver)
            && match kernels {
                Kernels::All => true,
                Kernels::Before6_12 => !new,
                Kernels::Since6_12 => new,
            }
    }

    pub(super) fn description(self) -> &'static str {
        self.row().2
    }
}

/// The name, as JSON has it.
impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_gives_its_series() {
        assert_eq!(Series::of("6.1.0-41-amd64"), Some(Series(6, 1)));
        assert_eq!(Series::of("6.12-rc3"), Some(Series(6, 12)));
        assert_eq!(Series::of("six"), None);
    }

    #[test]
    fn the_embedded_device_is_the_rule() {
        for kernel in [Series(6, 1), Series(6, 12)] {
            let driver = Driver::Embedded;
            let applies = |it: &Departure| it.applies_to(Platform { driver, kernel });
            assert!(!Departure::ALL.iter().any(applies));
        }
    }
}
