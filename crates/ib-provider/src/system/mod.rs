//! The kernel's RDMA devices: finding them, and opening their device files.
//!
//! Sysfs lists the devices, and RDMA netlink adds each one's index and driver id. A device that
//! cannot be opened is listed all the same, with the reason.
//!
//! ```
//! for device in ib_provider::system::System::host().devices()? {
//!     match device.problem() {
//!         None => println!("{} is driven by {:?}", device.name(), device.driver()),
//!         Some(problem) => println!("{}: {problem}", device.name()),
//!     }
//! }
//! # Ok::<(), ib_provider::Error>(())
//! ```

mod channel;
mod counters;
mod device;
mod gids;
mod hardware;
mod interfaces;
mod invoke;
mod roots;
mod status;

pub use counters::{Change, PortCounter, PortCounters};
pub use device::KernelDevice;
pub use hardware::{Hardware, PcieLink};
pub use ib_sys::DeviceFile;
pub use invoke::invoke;
pub use roots::System;
pub use status::PortStatus;
