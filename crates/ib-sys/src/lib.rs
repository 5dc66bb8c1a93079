//! What Linux offers an RDMA program: device files, sysfs, netlink, mappings, and telling a forked
//! child from its parent. It knows no verbs.
//!
//! ```
//! use std::path::Path;
//!
//! let class = Path::new("/sys/class/infiniband");
//! for name in ib_sys::sysfs::names(class)? {
//!     println!("{name} is {}", ib_sys::sysfs::text(&class.join(&name).join("node_guid"))?);
//! }
//! # Ok::<(), ib_sys::Error>(())
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod abi;
mod epoch;
mod error;
mod file;
mod fork;
mod mapping;
pub mod memlock;
pub mod netlink;
mod numa;
mod pinned;
#[cfg(feature = "preload")]
pub mod preload;
pub mod sysfs;
mod thread;
mod trace;
pub mod valgrind;
mod wait;

pub use epoch::Epoch;
pub use error::{Error, Result};
pub use file::{DeviceFile, command_error};
pub use fork::{Forked, Process, nonce};
pub use mapping::{Mapping, page_size};
pub use nix::poll::{PollFd, PollFlags};
pub use numa::numa_nodes;
pub use pinned::Pinned;
pub use thread::{
    ServiceThread, lock, lock_within, spawn_service, wake_promptly, without_cancellation,
};
#[cfg(feature = "tracing")]
pub use tracing;
pub use wait::{Deadline, block, block_on, readable, sleep_on};
