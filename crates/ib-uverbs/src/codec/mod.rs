//! The bytes of uverbs `write()` commands, from both sides: an [`Encoder`] for clients and a
//! [`Decoder`] for devices.
//!
//! Both speak every [`AbiVersion`] in terms of today's records. Neither allocates, panics or
//! follows an address.
//!
//! ```
//! use ib_uverbs::abi::{CreateCq, CreateCqResp};
//! use ib_uverbs::codec::{AbiVersion, Decoder, Encoder, Extras, Opcode};
//!
//! // The client.
//! let encoder = Encoder::new(AbiVersion::V6);
//! let create = CreateCq { cqe: 64, comp_channel: -1, ..CreateCq::default() };
//! let (mut buf, mut response) = ([0; 64], [0; 8]);
//! let extras = Extras { response: response.as_mut_ptr() as u64, ..Extras::default() };
//! let bytes = encoder.encode(&mut buf, &create, &extras)?;
//!
//! // The device.
//! let request = Decoder::new(AbiVersion::V6).decode(bytes)?;
//! assert_eq!(request.opcode(), Opcode::CreateCq);
//! let cqe = request.command::<CreateCq>()?.cqe;
//! request.encode_response::<CreateCq>(&CreateCqResp { cq_handle: 7, cqe }, &mut response)?;
//!
//! // The client again.
//! let (created, _driver_bytes) = encoder.decode_response(&create, &response)?;
//! assert_eq!(created.cq_handle, 7);
//! # Ok::<(), ib_uverbs::codec::Error>(())
//! ```

mod command;
mod decode;
mod encode;
mod error;
mod tail;
mod translate;
mod version;

pub use command::{Command, Opcode};
pub use decode::{Decoder, Destination, Request};
pub use encode::{Encoder, Extras};
pub use error::Error;
pub use tail::{Array, FlowSpecs, WorkRequest, WorkRequests};
pub use version::AbiVersion;

use crate::abi::{CmdHdr, ExCmdHdr};

/// The length of the longest plain command, which its header counts in 16 bits of 4-byte words.
pub const MAX_COMMAND_LEN: usize = 4 * u16::MAX as usize;

const HEADER_LEN: usize = size_of::<CmdHdr>();
const EX_HEADERS_LEN: usize = HEADER_LEN + size_of::<ExCmdHdr>();

/// Copies as much of `from` as fits to the start of `to`.
#[inline]
fn copy_prefix(to: &mut [u8], from: &[u8]) {
    let len = to.len().min(from.len());
    to[..len].copy_from_slice(&from[..len]);
}

/// Reads a record from bytes that may be too few, in which case the rest is zero, or too many.
#[inline]
fn read_padded<T: zerocopy::FromBytes + zerocopy::IntoBytes>(bytes: &[u8]) -> T {
    T::read_from_prefix(bytes).map(|(record, _)| record).unwrap_or_else(|_| {
        let mut record = T::new_zeroed();
        copy_prefix(record.as_mut_bytes(), bytes);
        record
    })
}
