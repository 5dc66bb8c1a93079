//! InfiniBand and RoCE packets, parsed from bytes: for people who read captures.
//!
//! A [`Packet`] has the headers of native InfiniBand, RoCE v1 or RoCE v2, and borrows its payload.
//! If that is a management datagram, [`Mad`] reads it, down to a message of the connection manager
//! or the records of the subnet administrator.
//!
//! ```
//! use ib_packet::{LinkType, Packet};
//!
//! // An LRH from LID 1 to LID 4, the BTH of an RC send, four bytes of payload, and the two CRCs.
//! let bytes = b"\0\x02\0\x04\0\x07\0\x01\x04\0\xff\xff\0\0\0\x11\0\0\0\x09ping\0\0\0\0\0\0";
//! let packet = Packet::parse(LinkType::INFINIBAND, bytes)?.expect("it has a BTH");
//! assert_eq!((packet.bth.dest_qpn.get(), packet.payload), (17, &b"ping"[..]));
//! # Ok::<(), ib_packet::Error>(())
//! ```
//!
//! This reads the connection manager's messages in a file, the sample in the package:
//!
//! ```
//! # #[cfg(feature = "std")] {
//! use ib_packet::Capture;
//!
//! let mut capture = Capture::open("examples/rping.pcap")?;
//! let mut names = Vec::new();
//! while let Some(frame) = capture.next_frame()? {
//!     let Some(packet) = frame.packet()? else { continue };
//!     let Some(mad) = packet.mad()? else { continue };
//!     names.extend(mad.cm()?.map(|message| message.name()));
//! }
//! assert_eq!(names[..3], ["REQ", "REP", "RTU"]);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each step gives `None` for what is something else, such as a frame of TCP, and an [`Error`] that
//! names the header for what is cut short or malformed. No checksum is verified.
//!
//! Parsing needs neither `std` nor an allocator. The default feature `std` adds the reader of files.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(feature = "std"), no_std)]
#![forbid(unsafe_code)]

mod admin;
#[cfg(feature = "std")]
mod capture;
mod error;
mod headers;
mod link;
mod mad;
mod opcode;
mod packet;

pub use admin::SaMessage;
#[cfg(feature = "std")]
pub use capture::{Capture, Frame};
pub use error::{Error, Header, Result};
pub use headers::{Aeth, AtomicEth, Bth, Deth, Feth, Lrh, Reth};
#[doc(no_inline)]
pub use ib_sa as sa;
#[doc(no_inline)]
pub use ib_types::{Gid, Grh, Guid, Lid, Mtu, PKey, Psn, QKey, Qpn, Rate, ServiceId};
#[doc(no_inline)]
pub use ib_ucma::abi::{RejectReason, SidrStatus};
#[doc(no_inline)]
pub use ib_ucma::wire as cm;
pub use link::LinkType;
pub use mad::{Class, Mad};
pub use opcode::{Opcode, Operation, Transport};
pub use packet::{Network, Packet};
