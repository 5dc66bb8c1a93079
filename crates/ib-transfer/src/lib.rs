//! Bulk transfers of a program's own memory, such as tensors and the pages of a cache, over one
//! adapter or several.
//!
//! ```
//! use ib_transfer::{Domain, RemoteRegion, Transfer};
//! use std::{net::TcpListener, thread, time::Duration};
//!
//! const WAIT: Duration = Duration::from_secs(10);
//! # let devices = ib_soft::Fabric::private()?.with_devices(2)?.devices();
//! let (here, there) = (Domain::open("cache", &devices)?, Domain::open("cache", &devices)?);
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let (address, accepting) = (listener.local_addr()?, there.clone());
//! let accepted = thread::spawn(move || accepting.accept(&listener));
//! let (server, client) = (here.connect(address)?, accepted.join().unwrap()?);
//!
//! // One side registers its bytes where they lie, and sends their descriptor.
//! let cache = there.region().readable().register(vec![7u8; 1 << 20])?;
//! client.send(&cache.remote().to_bytes())?;
//!
//! // The other pulls three pages into a pool of its own.
//! let cache = RemoteRegion::from_bytes(&server.recv().wait(WAIT)?)?;
//! let pool = here.region().allocate(1 << 20)?.into_pool(4096)?;
//! let pages = pool.try_take(3)?.into_iter().zip([0, 8192, 65536]);
//! let pages = server.run(Transfer::read().pages(&cache, pages), WAIT)?;
//! assert_eq!(&pages[2][..], [7; 4096]);
//! # Ok::<(), ib_transfer::Error>(())
//! ```
//!
//! | Type | Is |
//! |---|---|
//! | [`Domain`] | a name, and a protection domain on each of some adapters |
//! | [`Region`] | memory that is registered once on each of them; see [`RegionBuilder`] |
//! | [`Pool`], [`Page`] | a region in equal parts, which come back when they are dropped |
//! | [`RemoteRegion`] | what a peer needs in order to reach a region |
//! | [`Peer`] | the queue pairs that lead to another domain, and messages to it |
//! | [`Transfer`] | a list of ranges, read or written as one operation |
//!
//! A transfer owns the local memory that it names, and gives that back when the adapters are done
//! with it. Its futures need no particular runtime, and each has a blocking `wait` too.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod adapter;
mod connection;
mod domain;
mod driver;
mod engine;
mod location;
mod memory;
mod options;
mod peer;
mod pending;
mod plan;
mod remote;
mod setup;
mod transfer;
mod waiting;

#[doc(no_inline)]
pub use ib_verbs::{Device, Error, ErrorKind, Failure, QpOptions, Result};

pub use self::domain::Domain;
pub use self::engine::LaneStatus;
pub use self::location::Location;
pub use self::memory::{Destination, Page, Pool, Region, RegionBuilder, Source, kind};
pub use self::options::Options;
pub use self::peer::Peer;
pub use self::pending::{Incomplete, Outcome, Pending};
pub use self::remote::RemoteRegion;
pub use self::transfer::Transfer;
pub use self::waiting::Waiting;
