//! Address translation: from an IP address to the GIDs of a [`Route`], and from there to paths.
//!
//! ```
//! use ib_at::{Embedded, Options, PathQuery, Resolver, RouteQuery};
//!
//! // On adapters, this is `Resolver::system()?`.
//! let source = Embedded::new(ib_soft::Fabric::private()?.device().open()?);
//! let resolver = Resolver::new(source, Options::new())?;
//!
//! let route = resolver.resolve(RouteQuery::to("127.0.0.1".parse()?))?;
//! let paths = resolver.resolve(PathQuery::along(&route))?;
//! assert_eq!(paths[0].dgid, route.dgid);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Resolver`] caches answers, merges identical questions and keeps deadlines, in blocking,
//! callback and future forms. It asks a [`Source`]: [`Linux`] for the kernel's devices,
//! `Embedded`, with the feature of that name, for the embedded one, or your own.
//!
//! [`abi`] and [`codec`] are the commands of libibat's `/dev/infiniband/uat`, and need neither
//! `std` nor an allocator. No mainline kernel has that device; a [`Service`] stands in for it.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(feature = "std"), no_std)]
#![cfg_attr(not(feature = "std"), forbid(unsafe_code))]
#![deny(unsafe_code)]

pub mod abi;
pub mod acm;
pub mod codec;

pub use abi::{Multipath, Status};
pub use ib_sa::{self as sa, PathRecord};
pub use ib_types::{Gid, PKey};

#[cfg(feature = "std")]
pub mod ats;
#[cfg(feature = "embedded")]
mod embedded;
#[cfg(feature = "std")]
mod error;
#[cfg(feature = "std")]
mod linux;
#[cfg(feature = "std")]
mod question;
#[cfg(feature = "std")]
mod resolver;
#[cfg(feature = "std")]
mod service;
#[cfg(feature = "std")]
mod source;

#[cfg(feature = "embedded")]
pub use self::embedded::Embedded;
#[cfg(feature = "std")]
pub use self::{
    error::{Error, ErrorKind, Result},
    linux::Linux,
    question::{Lookup, PathQuery, Question, Route, RouteQuery},
    resolver::{Options, Request, RequestId, Resolver, Submitted},
    service::{Caller, Service, ThisProcess},
    source::{Job, Source},
};
