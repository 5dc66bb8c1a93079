//! The loopback rdmavt devices of the module in `testing/support/rvtlo`.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::cache;
use crate::kernel::Kernel;

const SOURCES: [(&str, &str); 4] = [
    ("Kbuild", include_str!("../../rvtlo/Kbuild")),
    ("rvtlo.h", include_str!("../../rvtlo/rvtlo.h")),
    ("device.c", include_str!("../../rvtlo/device.c")),
    ("datagram.c", include_str!("../../rvtlo/datagram.c")),
];

/// A device on the kernel's rdmavt whose QPs reach only each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Loopback {
    /// `rvt_qib`, with qib's driver id
    Qib,
    /// `rvt_hfi1`, with hfi1's driver id
    Hfi1,
    /// `rvt_qib_v1`, which reports provider ABI 1
    QibV1,
    /// `rvt_hfi1_v1`, which reports provider ABI 1
    Hfi1V1,
}

impl Loopback {
    /// Every kind. One guest can have them all.
    pub const ALL: [Self; 4] = [Self::Qib, Self::Hfi1, Self::QibV1, Self::Hfi1V1];

    /// The device's name in the guest.
    pub fn device(self) -> &'static str {
        match self {
            Self::Qib => "rvt_qib",
            Self::Hfi1 => "rvt_hfi1",
            Self::QibV1 => "rvt_qib_v1",
            Self::Hfi1V1 => "rvt_hfi1_v1",
        }
    }

    fn driver_and_abi(self) -> (&'static str, &'static str) {
        match self {
            Self::Qib => ("qib", "2"),
            Self::Hfi1 => ("hfi1", "2"),
            Self::QibV1 => ("qib", "1"),
            Self::Hfi1V1 => ("hfi1", "1"),
        }
    }
}

/// The module parameters that add `devices`.
pub(super) fn parameters(devices: impl IntoIterator<Item = Loopback>) -> [String; 2] {
    let (drivers, abis): (Vec<_>, Vec<_>) =
        devices.into_iter().map(Loopback::driver_and_abi).unzip();
    [format!("driver={}", drivers.join(",")), format!("abi={}", abis.join(","))]
}

/// The module, built for `kernel`.
pub(super) fn module(kernel: Kernel) -> Result<PathBuf> {
    let release = kernel.unpack_with_headers()?;
    let name = cache::keyed(&format!("rvtlo-{kernel}"), (&release, SOURCES));
    let dir = cache::entry(&name, |dir| {
        for (name, text) in SOURCES {
            fs::write(dir.join(name), text)?;
        }
        release.build_module(dir)
    })?;
    Ok(dir.join("rvtlo.ko").canonicalize()?)
}
