//! InfiniBand subnet administration: the records that a subnet manager keeps of paths, multicast
//! groups, services, nodes, ports, links and managers, and a client that asks for them.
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
//! feature adds the client, and `serde` reads and writes the records under C's field names.
//!
//! ```
//! use ib_sa::{Lid, PathRecord, Record, Request};
//!
//! let request = Request::get(&PathRecord::query().dlid(Lid::new(4)))?;
//! let mad = request.as_bytes();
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

pub use abi::{Attribute, JoinState, Method, NodeType, Selector, SmState, Status};
#[cfg(feature = "std")]
pub use client::{Client, Error, Options, Pending, Port, Result, Transport};
#[doc(no_inline)]
pub use ib_types::{
    Gid, Guid, Lid, LinkSpeed, LinkWidth, Mtu, PKey, ParseError, PhysState, PortState, QKey, Rate,
    ServiceId,
};
pub use message::{Reply, ReplyError, Request};
pub use query::Query;
pub use record::{
    FieldError, LinkRecord, McMemberRecord, MultiPathRecord, Name, NodeRecord, PathRecord,
    PortInfoRecord, Record, ServiceRecord, SmInfoRecord,
};
