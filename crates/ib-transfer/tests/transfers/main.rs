//! Transfers between two domains on the embedded device.

mod connecting;
mod descriptors;
mod endings;
mod failover;
mod memory;
mod messages;
mod pools;
mod ranges;
mod rig;
