//! The files that there are, and what those in sysfs say: what `drivers/infiniband/core/sysfs.c`
//! would, of an adapter that rdma-core gives to its ipath or hfi1 provider.

use ib_soft::{GID, GUID, LID};
use ib_types::PKey;
use ib_verbs::abi::PortState;
use ib_verbs::{PortAttributes, Result};

use crate::{fabric, provider};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Directory,
    Device(Device),
    Link(&'static str),
    Attribute(Attribute),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Device {
    Verbs,
    Cm,
    At,
}

#[derive(Clone, Copy)]
pub(crate) enum Attribute {
    Fixed(&'static str),
    Made(fn() -> String),
    OfPort(fn(&PortAttributes) -> String),
}

/// Nothing below these is the real file system's.
pub(crate) const ROOTS: [&str; 4] = [
    "/dev/infiniband",
    "/sys/class/infiniband",
    "/sys/class/infiniband_verbs",
    "/sys/class/misc/rdma_cm",
];

const fn fixed(text: &'static str) -> Kind {
    Kind::Attribute(Attribute::Fixed(text))
}

const fn made(text: fn() -> String) -> Kind {
    Kind::Attribute(Attribute::Made(text))
}

const fn of_port(text: fn(&PortAttributes) -> String) -> Kind {
    Kind::Attribute(Attribute::OfPort(text))
}

macro_rules! files {
    ($($directory:literal { $($name:literal => $kind:expr,)* })*) => {
        /// Every file by its whole path. The directories are those on the way.
        pub(crate) static FILES: &[(&str, Kind)] =
            &[$($((concat!($directory, "/", $name), $kind),)*)*];
    };
}

files! {
    "/dev/infiniband" {
        "rdma_cm" => Kind::Device(Device::Cm),
        "uat" => Kind::Device(Device::At),
        "uverbs0" => Kind::Device(Device::Verbs),
    }
    "/sys/class/misc/rdma_cm" {
        "abi_version" => fixed("4"),
        "dev" => made(|| Device::Cm.numbers()),
    }
    "/sys/class/infiniband_verbs" {
        "abi_version" => fixed("6"),
        "uverbs0/abi_version" => fixed("2"),
        "uverbs0/dev" => made(|| Device::Verbs.numbers()),
        "uverbs0/ibdev" => made(|| {
            // This is the first file that libibverbs reads, with or without a provider.
            provider::warn_if_missing();
            ib_soft::NAME.into()
        }),
    }
    "/sys/class/infiniband/soft0" {
        "board_id" => fixed("ibkit"),
        "device/device" => fixed("0x0010"),
        "device/driver" => Kind::Link("../../../../bus/pci/drivers/ib_qib"),
        "device/modalias" => made(provider::modalias),
        "device/numa_node" => fixed("-1"),
        "device/vendor" => fixed("0x1fc1"),
        "fw_ver" => fixed("0.0.0"),
        "hca_type" => fixed("ibkit"),
        "hw_rev" => fixed("0"),
        "node_desc" => fixed("ibkit embedded device"),
        "node_guid" => made(|| GUID.to_string()),
        "node_type" => fixed("1: CA"),
        "sys_image_guid" => made(|| GUID.to_string()),
    }
    "/sys/class/infiniband/soft0/ports/1" {
        "cap_mask" => of_port(|port| format!("{:#010x}", port.capabilities.bits())),
        "gid_attrs/types/0" => fixed("IB/RoCE v1"),
        "gids/0" => made(|| GID.to_string()),
        "lid" => made(|| format!("{LID:#x}")),
        "lid_mask_count" => of_port(|port| port.lmc.to_string()),
        "link_layer" => fixed("InfiniBand"),
        "phys_state" => of_port(|port| {
            if port.state == PortState::ACTIVE { "5: LinkUp" } else { "2: Polling" }.into()
        }),
        "pkeys/0" => made(|| PKey::DEFAULT.to_string()),
        "rate" => of_port(|port| {
            let gbps = port.rate().and_then(|rate| rate.mbps()).unwrap_or(0) / 1000;
            format!("{gbps} Gb/sec ({} {})", port.width, port.speed)
        }),
        "sm_lid" => of_port(|port| format!("{:#x}", port.sm_lid)),
        "sm_sl" => of_port(|port| port.sm_sl.to_string()),
        "state" => of_port(|port| format!("{}: {:?}", port.state.0, port.state)),
    }
}

impl Device {
    /// The first and the last are what Linux gives, or gave, these files. `rdma_cm`'s minor varies.
    pub(crate) fn number(self) -> libc::dev_t {
        match self {
            Self::Verbs => libc::makedev(231, 192),
            Self::Cm => libc::makedev(10, 58),
            Self::At => libc::makedev(231, 191),
        }
    }

    fn numbers(self) -> String {
        format!("{}:{}", libc::major(self.number()), libc::minor(self.number()))
    }
}

impl Attribute {
    /// Its line, as of now.
    pub(crate) fn text(self) -> Result<String> {
        let text = match self {
            Self::Fixed(text) => text.into(),
            Self::Made(make) => make(),
            Self::OfPort(make) => make(&fabric::join()?.device().open()?.port(ib_soft::PORT)?),
        };
        Ok(text + "\n")
    }
}
