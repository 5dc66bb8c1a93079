//! InfiniBand subnet administration: the records that a subnet manager keeps of paths, multicast
//! groups, services and nodes, and a client that asks for them.
//!
//! ```no_run
//! # #[cfg(feature = "std")] {
//! use ib_sa::{Client, PathRecord, Port, Record};
//!
//! let port = Port::find(None, None)?;
//! let client = Client::open(&port)?;
//! let query = PathRecord::query().sgid(port.gid()).dgid("fe80::2:c903:a1:b2c3".parse()?);
//! for path in client.get_table(&query.numb_path(4))? {
//!     println!("LID {} to {}, MTU {}, {}", path.slid, path.dlid, path.mtu, path.rate);
//! }
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each [`Record`] has a host form with a field for every bit-field, and a wire form in [`abi`]. A
//! [`Query`] derives its component mask from the fields that were set. [`Request`] and [`Reply`]
//! turn those into MADs and back. All of that needs neither `std` nor an allocator; the `std`
//! feature adds the client, and `serde` makes the records serialisable under C's field names.
//!
//! ```
//! use ib_sa::{PathRecord, Record, Request};
//! use zerocopy::IntoBytes;
//!
//! let request = Request::get(&PathRecord::query().dlid(ib_types::Lid::new(4)))?;
//! let mad: &[u8] = request.packet().as_bytes();
//! assert_eq!((mad.len(), &mad[16..18]), (256, &[0x00, 0x35][..]));
//! # Ok::<(), ib_sa::FieldError>(())
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(feature = "std"), no_std)]
#![cfg_attr(not(feature = "std"), forbid(unsafe_code))]
#![deny(unsafe_code)]

pub mod abi;
#[cfg(feature = "std")]
mod client;
mod message;
mod query;
mod record;

pub use abi::{Attribute, JoinState, Method, NodeType, Selector, Status};
#[cfg(feature = "std")]
pub use client::{Client, Error, Options, Pending, Port, Result, Transport};
#[doc(no_inline)]
pub use ib_types::ServiceId;
pub use message::{Reply, ReplyError, Request};
pub use query::Query;
pub use record::{
    FieldError, McMemberRecord, MultiPathRecord, Name, NodeRecord, PathRecord, Record,
    ServiceRecord,
};
