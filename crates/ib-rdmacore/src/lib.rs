//! The verbs provider for every adapter that rdma-core drives, through the system's libibverbs.
//!
//! The library is loaded when a device first needs it, so building takes no C and no headers, and
//! a program runs without it until then. Each symbol is bound at the version whose structures are
//! declared here. A statically linked program cannot load it, and gets an error that says so.
//!
//! `ibkit::Devices` picks this provider for a device that has no native one. By hand:
//!
//! ```
//! for device in ib_verbs::system::System::host().devices()? {
//!     match ib_rdmacore::device(&device).open() {
//!         Ok(context) => println!("{:?}", context.port(1)?),
//!         Err(error) => println!("{}: {error}", device.name()),
//!     }
//! }
//! # Ok::<(), ib_verbs::Error>(())
//! ```

#[doc(hidden)]
pub mod abi;
mod context;
mod convert;
mod doorbell;
mod ends;
mod habits;
mod library;
mod mlx5;
mod provider;

use ib_verbs::Device;
use ib_verbs::system::KernelDevice;

use context::{DeviceList, Opened};

/// The provider's name.
pub const NAME: &str = "rdmacore";

/// The kernel's `device` as libibverbs drives it. It is [unusable](Device::problem) if the library
/// is missing or has no driver for it.
pub fn device(device: &KernelDevice) -> Device {
    let unknown = || DeviceList::with(device, |_, _| Ok(())).err();
    if let Some(problem) = device.problem().cloned().or_else(unknown) {
        return Device::unusable(device.name(), NAME, problem).found_as(device);
    }
    let kernel = device.clone();
    Device::new(device.name(), NAME, move || {
        if !kernel.copies_on_fork() {
            // The drivers keep their queues from a child only if asked. It is too late only if C
            // code has registered memory already, and nothing can be done about that.
            static ASKED: std::sync::Once = std::sync::Once::new();
            let library = library::Library::get()?;
            // SAFETY: the call takes no argument, and no other thread of ours is in it.
            ASKED.call_once(|| _ = unsafe { (library.ibv_fork_init)() });
        }
        Ok(Box::new(provider::RdmaCore::new(Opened::new(&kernel)?, kernel.clone())?))
    })
    .found_as(device)
}
