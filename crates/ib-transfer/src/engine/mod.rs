//! One connection's work: filling its lanes, reaping them, and going on when one fails.
//!
//! It has no thread and no lock. Whoever holds it makes it progress, and then does what it has
//! deferred.

mod failover;
mod jobs;
mod lane;
mod mailbox;
mod messages;
mod requests;
mod state;

pub(crate) use self::jobs::{Deferred, Job, JobId};
pub(crate) use self::lane::Lane;
pub(crate) use self::mailbox::Awaited;
pub(crate) use self::state::Engine;
pub use self::state::LaneStatus;
