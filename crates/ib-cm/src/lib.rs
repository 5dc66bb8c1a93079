//! The RDMA connection manager: connections by IP address, and the bytes that set them up.
//!
//! Without the default `std` feature only the codecs remain: no allocation and no `unsafe`.

#![cfg_attr(not(feature = "std"), no_std)]
#![cfg_attr(not(feature = "std"), forbid(unsafe_code))]
#![cfg_attr(not(feature = "std"), allow(rustdoc::broken_intra_doc_links))]

pub mod abi;
pub mod codec;

#[cfg(feature = "std")]
mod channel;
#[cfg(feature = "std")]
mod manager;

#[cfg(feature = "std")]
pub use self::{channel::Channel, manager::Manager};
