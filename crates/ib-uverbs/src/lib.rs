//! The Linux uverbs ABI, from either side: records, commands and the queue pair state table.
//!
//! It is `no_std`, and has neither allocation nor `unsafe`. It makes no system call: write the
//! bytes to a device file yourself, or use `ib-verbs`, which re-exports these modules.
//!
//! ```
//! use ib_uverbs::abi::DeallocPd;
//! use ib_uverbs::codec::{AbiVersion, Decoder, Encoder, Extras};
//!
//! let (command, mut bytes) = (DeallocPd { pd_handle: 7 }, [0; 64]);
//! let bytes = Encoder::new(AbiVersion::V6).encode(&mut bytes, &command, &Extras::default())?;
//! let request = Decoder::new(AbiVersion::V6).decode(bytes)?;
//! assert_eq!(request.command::<DeallocPd>()?.pd_handle, 7);
//! # Ok::<(), ib_uverbs::codec::Error>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

pub mod abi;
pub mod codec;
pub mod state;

#[doc(no_inline)]
pub use ib_types::{Gid, Guid, Lid, LinkSpeed, LinkWidth, Mtu, PKey, Psn, QKey, Qpn, Rate};
