//! Matching the kernel's devices to providers.

use std::sync::Arc;

use ib_provider::Provider;
use ib_provider::uverbs::Channel;
use ib_verbs::abi::DriverId;
use ib_verbs::system::KernelDevice;
use ib_verbs::{Device, Error, ErrorKind, Result};

type Open = unsafe fn(Arc<dyn Channel>) -> Result<Box<dyn Provider>>;

/// A provider that speaks to the kernel itself.
struct Native {
    name: &'static str,
    drives: fn(DriverId) -> bool,
    open: Open,
    /// Whether it has been run only on a model, so that libibverbs comes first where that works.
    defers: bool,
}

const NATIVE: &[Native] = &[
    #[cfg(feature = "rxe")]
    Native { name: ib_rxe::NAME, drives: ib_rxe::drives, open: ib_rxe::open, defers: false },
    #[cfg(feature = "ipath")]
    Native { name: ipath::NAME, drives: ipath::drives, open: ipath::open, defers: false },
    #[cfg(feature = "mlx5")]
    Native { name: mlx5::NAME, drives: mlx5::drives, open: mlx5::open, defers: true },
];

/// The names of the providers for the kernel's devices in this build.
pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    let fallback: &[&str] = &[
        #[cfg(feature = "rdmacore")]
        ib_rdmacore::NAME,
    ];
    NATIVE.iter().map(|it| it.name).chain(fallback.iter().copied())
}

/// The `device` under its native provider, or else libibverbs, unless another is `wanted`.
pub(crate) fn pair(device: KernelDevice, wanted: Option<&str>) -> Option<Device> {
    let is_wanted = |name| wanted.is_none_or(|wanted| wanted == name);
    let fits = |native: &&Native| is_wanted(native.name) && (native.drives)(device.driver());
    let library = || {
        #[cfg(feature = "rdmacore")]
        if is_wanted(ib_rdmacore::NAME) {
            let paired = Device::of_kernel(&device, ib_rdmacore::NAME, ib_rdmacore::open);
            let unknown = paired.problem().is_none().then(|| ib_rdmacore::check(&device).err());
            return Some(unknown.flatten().into_iter().fold(paired, Device::unusable));
        }
        None::<Device>
    };
    if let Some(&Native { name, open, defers, .. }) = NATIVE.iter().find(fits) {
        let usable = defers.then(library).flatten().filter(|it| it.problem().is_none());
        // SAFETY: the channel is fresh, goes nowhere else, and has the driver just matched.
        let native = || Device::of_kernel(&device, name, move |it| unsafe { open(it.open()?) });
        return Some(usable.unwrap_or_else(native));
    } else if let Some(paired) = library() {
        return Some(paired);
    }
    wanted.is_none().then(|| {
        let text = format!(
            "this program has no provider for the {:?} driver; build it with ibkit's \
             `rdmacore` feature",
            device.driver()
        );
        let problem = Error::new(ErrorKind::Unsupported, text);
        let reason = problem.clone();
        Device::of_kernel(&device, "none", move |_| Err(reason.clone())).unusable(problem)
    })
}
