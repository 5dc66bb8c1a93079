//! The RDMA connection manager's bytes, from either side: the commands of Linux's `rdma_cm` device
//! (the kernel's `ucma.c`) in [`abi`] and [`codec`], and the messages between hosts in [`wire`].
//!
//! It makes no system call: write the bytes to the device file yourself, or use `ib-cm`, which
//! re-exports these modules.
//!
//! ```
//! use ib_ucma::abi::{CreateId, CreateIdResp, PortSpace};
//! use ib_ucma::codec::{Command, MAX_COMMAND_LEN, Request};
//!
//! // The client.
//! let create = CreateId { uid: 1, response: 0x1000, ps: PortSpace::TCP, ..CreateId::default() };
//! let mut buf = [0; MAX_COMMAND_LEN];
//! let bytes = Command::CreateId(create).encode(&mut buf);
//!
//! // The device.
//! let request = Request::decode(bytes)?;
//! assert_eq!(request.command, Command::CreateId(create));
//! assert_eq!(request.response(&CreateIdResp { id: 7 }), (0x1000, &7_u32.to_ne_bytes()[..]));
//! # Ok::<(), ib_ucma::codec::Error>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

pub mod abi;
pub mod codec;
pub mod wire;

#[doc(no_inline)]
pub use ib_types::{Gid, Guid, Lid, Mtu, PKey, Psn, QKey, Qpn, Rate, ServiceId};
