//! The identifiers and link attributes of InfiniBand and RoCE.
//!
//! Each type reads back what it prints, and reads what `ibstat`, `ibv_devinfo`, sysfs, perftest,
//! `saquery` and OpenSM print. Text that could be either of two values is an error that says so.
//!
//! ```
//! use ib_types::{Gid, Guid, Mtu, Rate};
//!
//! let port: Guid = "0x0002c90300a1b2c3".parse()?;
//! assert_eq!(Gid::link_local(port).to_string(), "fe80:0000:0000:0000:0002:c903:00a1:b2c3");
//! assert_eq!("4096 (5)".parse::<Mtu>()?.bytes(), Some(4096));
//! assert_eq!("100 Gb/sec (4X EDR)".parse::<Rate>()?, Rate::GBPS_100);
//! # Ok::<(), ib_types::ParseError>(())
//! ```
//!
//! All of them have the [`zerocopy`] traits, so they can be fields of ABI records, which
//! [`record!`] declares. [`Gid`], [`Guid`] and [`ServiceId`] are stored in network order, the
//! others in host order.
//!
//! The crate needs neither `std` nor an allocator. With the `serde` feature, [`Lid`], [`PKey`],
//! [`QKey`], [`Qpn`] and [`Psn`] serialise as numbers, and the others as their text in
//! human-readable formats. There every type also reads its text, and all but [`Gid`], [`Guid`] and
//! [`ServiceId`] a number: `4096` is an MTU, and `2.5` a rate.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![no_std]
#![forbid(unsafe_code)]

mod declare;
mod gid;
mod grh;
pub mod layout;
mod link;
mod link_text;
mod number;
mod port;
#[cfg(feature = "serde")]
mod serde_impls;
pub mod text;
mod words;

pub use gid::Gid;
pub use grh::Grh;
pub use link::{LinkSpeed, LinkWidth, Mtu, Rate};
pub use number::{Guid, Lid, PKey, Psn, QKey, Qpn, ServiceId};
pub use port::{LinkLayer, PhysState, PortState};
pub use text::ParseError;

/// The crate whose [`Flags`](bitflags::Flags) trait the types of [`flags!`] implement.
pub use bitflags;
