//! What the embedded device holds. Past a limit, a call fails at once and names it.
//!
//! These are the fabric's limits, and those of the default [`Model`].

pub use ib_fabric::limits::*;

use crate::model::Model;

/// Devices in one process.
pub const DEVICES: u8 = crate::model::NAMES.len() as u8;
/// Protection domains in one context.
pub const PROTECTION_DOMAINS: u32 = Model::IPATH.protection_domains;
/// Address handles in one context.
pub const ADDRESS_HANDLES: u32 = Model::IPATH.address_handles;
/// Requests in one send or receive queue.
pub const QUEUE_DEPTH: u32 = Model::IPATH.queue_depth;
/// Scatter entries in one request.
pub const SGES: u32 = Model::IPATH.sges as u32;
/// Bytes of inline data in one request.
pub const INLINE_BYTES: u32 = Model::IPATH.inline_bytes;
/// Reads and atomics under way on one queue pair.
pub const READ_DEPTH: u32 = Model::IPATH.read_depth as u32;
/// Bytes in one message.
pub const MESSAGE_BYTES: u32 = Model::IPATH.port.max_message;
