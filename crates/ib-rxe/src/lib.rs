//! The verbs provider for Soft-RoCE, the kernel's `rxe` driver.
//!
//! Sends, receives and completions all pass through rings that the kernel maps into the process.
//! A poll or a receive makes no system call, and a batch of sends makes one, as its doorbell.
//! The provider has inline data, and memory windows of both types.
//!
//! `ibkit::Devices` picks it for you. By hand:
//!
//! ```
//! for device in ib_verbs::system::System::host().devices()? {
//!     if ib_rxe::drives(device.driver()) && device.problem().is_none() {
//!         let name = device.name().to_owned();
//!         // SAFETY: the channel is fresh, and its driver is rxe.
//!         let open = move || unsafe { ib_rxe::open(device.open()?) };
//!         println!("{:?}", ib_verbs::Device::new(&name, ib_rxe::NAME, open).open()?.port(1)?);
//!     }
//! }
//! # Ok::<(), ib_verbs::Error>(())
//! ```

pub mod abi;
mod driver;
mod recv;
mod ring;
mod send;

pub use driver::{NAME, drives, open};
