//! InfiniBand subnet administration.

#![cfg_attr(not(feature = "std"), no_std)]
#![forbid(unsafe_code)]

pub mod abi;
mod message;
mod query;
mod record;

pub use abi::{Attribute, JoinState, Method, NodeType, Selector, Status};
pub use message::{Reply, ReplyError, Request};
pub use query::Query;
pub use record::{
    FieldError, McMemberRecord, MultiPathRecord, Name, NodeRecord, PathRecord, Record,
    ServiceRecord,
};
