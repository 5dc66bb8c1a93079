//! The verbs provider for every adapter that rdma-core drives, through the system's libibverbs.
//!
//! The library is loaded when a device first needs it, so building takes no C and no headers, and
//! a program runs without it until then. Each symbol is bound at the version whose structures are
//! declared here. A statically linked program cannot load it, and gets an error that says so.
//!
//! `ibkit::Devices` picks this provider for a device that has no native one. By hand:
//!
//! ```
//! for device in ib_rdmacore::system::System::host().devices()? {
//!     match ib_rdmacore::open(&device) {
//!         Ok(provider) => println!("{:?}", provider.query_port(1)?),
//!         Err(error) => println!("{}: {error}", device.name()),
//!     }
//! }
//! # Ok::<(), ib_rdmacore::Error>(())
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(feature = "std"), no_std)]

pub mod abi;
#[cfg(feature = "std")]
mod context;
#[cfg(feature = "std")]
mod convert;
#[cfg(feature = "std")]
mod doorbell;
#[cfg(feature = "std")]
mod events;
#[cfg(feature = "std")]
mod extended;
#[cfg(feature = "std")]
mod library;
#[cfg(feature = "std")]
mod list;
#[cfg(feature = "std")]
mod mlx5;
#[cfg(feature = "std")]
mod poller;
#[cfg(feature = "std")]
mod provider;
#[cfg(feature = "std")]
mod receiver;
#[cfg(feature = "std")]
mod sender;
#[cfg(feature = "std")]
pub mod shared;
#[cfg(feature = "std")]
mod siw;
#[cfg(feature = "std")]
mod thread_domain;
#[cfg(feature = "std")]
mod unlocked;
#[cfg(feature = "std")]
mod workarounds;

#[cfg(feature = "std")]
use ib_provider::system::KernelDevice;
#[cfg(feature = "std")]
pub use ib_provider::{self, Error, ErrorKind, Provider, Result, system};

#[cfg(feature = "std")]
use context::{DeviceList, Opened};
#[cfg(feature = "std")]
pub use {receiver::Receiver, sender::Batch, sender::Sender};

/// The provider's name.
pub const NAME: &str = "rdmacore";

/// Loads libibverbs, to learn without a device whether this provider can work. The other functions
/// do that themselves. The outcome holds for the life of the process.
///
/// # Errors
///
/// [`Unsupported`](ErrorKind::Unsupported) if the library is missing or lacks a symbol, and in a
/// statically linked or musl program. The text says what to install.
#[cfg(feature = "std")]
pub fn load() -> Result<()> {
    library::Library::get().map(drop)
}

/// Tells without opening it whether libibverbs can drive `device`.
///
/// # Errors
///
/// As [`load`] and [`KernelDevice::file`], and [`Unsupported`](ErrorKind::Unsupported) if the
/// library has no driver for the device.
#[cfg(feature = "std")]
pub fn check(device: &KernelDevice) -> Result<()> {
    DeviceList::with(device, |_, _| Ok(()))
}

/// Opens the kernel's `device` through libibverbs.
///
/// # Errors
///
/// As [`check`], and as [`DeviceFile::open`](system::DeviceFile::open) or with the library's errno
/// if that cannot open the device.
#[cfg(feature = "std")]
#[doc(alias = "ibv_open_device")]
pub fn open(device: &KernelDevice) -> Result<Box<dyn Provider>> {
    if !device.copies_on_fork() {
        // The drivers keep their queues from a child only if asked. It is too late only if C code
        // has registered memory already, and nothing can be done about that.
        static ASKED: std::sync::Once = std::sync::Once::new();
        let library = library::Library::get()?;
        // SAFETY: the call takes no argument, and no other thread of ours is in it.
        ASKED.call_once(|| _ = unsafe { (library.ibv_fork_init)() });
    }
    Ok(Box::new(provider::RdmaCore::new(Opened::new(device)?, device.clone())?))
}
