//! The kernel ABI and the rings of NVIDIA's ConnectX adapters, which Linux drives as `mlx5`.
//!
//! A program keeps its queues in its own memory, and gives the kernel their addresses ([`abi`]). It
//! writes WQEs ([`wqe`]), rings a [`doorbell`], and reads the CQEs that the adapter writes ([`cqe`]).
//! [`ring`] does those steps, and [`provider`] builds the verbs on it.
//!
//! ```
//! use mlx5::wqe::{Ctrl, CtrlFlags, Opcode};
//! use zerocopy::IntoBytes;
//!
//! let ctrl = Ctrl::new(Opcode::SEND, 7, 0x11.into(), 2, CtrlFlags::CQ_UPDATE);
//! assert_eq!(ctrl.as_bytes()[..12], [0, 0, 7, 0x0a, 0, 0, 0x11, 2, 0, 0, 0, 8]);
//! ```
//!
//! Without the default `std` feature the layouts and the rings remain, which allocate nothing.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(feature = "std"), no_std, allow(rustdoc::broken_intra_doc_links))]

pub mod abi;
pub mod cqe;
pub mod device;
pub mod doorbell;
#[cfg(feature = "std")]
pub mod provider;
#[cfg(target_has_atomic = "64")]
pub mod ring;
pub mod wqe;

#[cfg(feature = "std")]
pub use provider::{NAME, drives, open};
