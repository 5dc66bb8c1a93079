//! The system calls that the objects make themselves.

mod calm;
mod fork;
mod mapping;
mod pinned;
mod thread;
mod wait;

pub(crate) use calm::{Calm, disturb};
pub use fork::Process;
pub use mapping::Mapping;
pub(crate) use pinned::Pinned;
pub use thread::spawn_service;
pub(crate) use wait::{Deadline, readable};

/// A ring's head or tail. `tests/model` compiles the rings with one that loom can watch.
pub(crate) type SharedIndex = std::sync::atomic::AtomicU32;

/// The soft limit on locked memory in bytes, unless there is none.
pub(crate) fn memlock_limit() -> Option<u64> {
    use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    #[allow(clippy::useless_conversion, reason = "rlim_t has 32 bits on some targets")]
    (limit != RLIM_INFINITY).then_some(limit.into())
}
