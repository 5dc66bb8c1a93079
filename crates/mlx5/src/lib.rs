//! The kernel ABI and the rings of NVIDIA's ConnectX adapters, which Linux drives as `mlx5`.
//!
//! A program keeps its queues in its own memory, and gives the kernel their addresses ([`abi`]). It
//! writes WQEs ([`wqe`]), rings a [`doorbell`], and reads the CQEs that the adapter writes ([`cqe`]).
//! [`ring`] does those steps, and [`provider`] builds the verbs on it. [`device`] has the adapter's
//! ends, and [`PlainMemory`] joins the two without one.
//!
//! ```
//! use mlx5::wqe::{Ctrl, CtrlFlags, Opcode};
//!
//! let ctrl = Ctrl::new(Opcode::SEND, 7, 0x11.into(), 2, CtrlFlags::CQ_UPDATE);
//! assert_eq!(ctrl.opmod_idx_opcode.to_bytes(), [0, 0, 7, 0x0a]);
//! assert_eq!(ctrl.qpn_ds.to_bytes(), [0, 0, 0x11, 2]);
//! ```
//!
//! Without the default `std` feature the layouts and the rings remain, which allocate nothing.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(feature = "std"), no_std, allow(rustdoc::broken_intra_doc_links))]

pub mod abi;
pub mod cqe;
pub mod device;
pub mod doorbell;
#[cfg(target_has_atomic = "64")]
mod plain;
#[cfg(feature = "std")]
pub mod provider;
#[cfg(target_has_atomic = "64")]
pub mod ring;
pub mod wqe;

#[cfg(feature = "std")]
#[doc(no_inline)]
pub use ib_provider::{Error, ErrorKind, Provider, Result, uverbs::Channel};
#[doc(no_inline)]
pub use ib_types::{Gid, Lid, QKey, Qpn, Rate};
#[doc(no_inline)]
pub use ib_uverbs::abi::{AhAttr, DriverId, QpType, Sge, WcStatus};
#[cfg(target_has_atomic = "64")]
pub use plain::PlainMemory;
#[cfg(feature = "std")]
pub use provider::{NAME, drives, open};
