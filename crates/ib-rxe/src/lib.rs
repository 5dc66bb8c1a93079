//! The verbs provider for Soft-RoCE, the kernel's `rxe` driver.
//!
//! Sends, receives and completions all pass through rings that the kernel maps into the process.
//! A poll or a receive makes no system call, and a batch of sends makes one, as its doorbell.
//! The provider has inline data, and memory windows of both types.
//!
//! `ibkit::Devices` picks it for you. By hand:
//!
//! ```
//! for device in ib_rxe::system::System::host().devices()? {
//!     if ib_rxe::drives(device.driver()) && device.problem().is_none() {
//!         // SAFETY: the channel is fresh, and its driver is rxe.
//!         let provider = unsafe { ib_rxe::open(device.open()?) }?;
//!         println!("{:?}", provider.query_port(1)?);
//!     }
//! }
//! # Ok::<(), ib_rxe::Error>(())
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(feature = "std"), no_std)]

pub mod abi;
#[cfg(feature = "std")]
mod driver;
#[cfg(feature = "std")]
mod recv;
#[cfg(feature = "std")]
mod ring;
#[cfg(feature = "std")]
mod send;

#[cfg(feature = "std")]
pub use driver::{NAME, drives, open};
#[cfg(feature = "std")]
pub use ib_provider::{self, Error, ErrorKind, Provider, Result, system};
