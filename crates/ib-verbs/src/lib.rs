//! RDMA verbs: the records of the Linux uverbs ABI, and the codec of its commands.

#![no_std]

#[cfg(feature = "std")]
extern crate std;

pub mod abi;
pub mod codec;
