//! An embedded InfiniBand device: RDMA between the processes of one user on one machine, with no
//! hardware, root, daemon or kernel module.
//!
//! ```
//! use ib_soft::Fabric;
//!
//! let fabric = Fabric::private()?;
//! let context = fabric.device().open()?;
//! assert_eq!(context.device().name(), "soft0");
//! assert_eq!(context.port(1)?.state, ib_soft::verbs::PortState::ACTIVE);
//! # Ok::<(), ib_soft::Error>(())
//! ```
//!
//! It is the kernel's half of uverbs over [`ib_fabric`]. It takes the command bytes that the kernel
//! would, and the [`ipath`] or the [`mlx5`] provider drives it through the same rings as on hardware,
//! as its [`Model`] says. It has RC, UC and UD, with sends, writes, reads and atomics, shared receive queues, events and multicast. Its
//! [connection manager](Fabric::manager) answers for the machine's own IP addresses.
//!
//! It is strict about keys, bounds, rights, states, packet numbers and MTUs, and [`Faults`] make it
//! fail on demand. A peer that dies causes an error, one that is stopped blocks no call, and
//! nothing is left once the last process has gone.
//!
//! Two environment variables, which `ibkit run` sets, apply to every fabric that the process joins:
//! [`IBKIT_FAULTS`](Script::VARIABLE) and [`IBKIT_TRACE`](trace::VARIABLE). Three more
//! choose its [`Setup`].
//!
//! Other users cannot join a fabric, but its own processes trust each other: each can reach the
//! others' buffers.

mod append;
mod cm;
mod commands;
mod connectx;
mod environment;
mod fabric;
mod gids;
pub mod limits;
mod model;
mod rings;
mod service_entry;
mod setup;
pub mod trace;

pub use fabric::{Fabric, device, devices};
#[doc(no_inline)]
pub use ib_cm::Manager;
pub use ib_fabric::{
    Direction, Fault, FaultReport, Faults, Opcode, Partition, PathCounts, Port, Script,
};
#[doc(no_inline)]
pub use ib_verbs::{self as verbs, Device, Error, ErrorKind, Result, WcStatus};
pub use model::{GUID, Link, Model, Rings};
pub use service_entry::ServiceEntry;
pub use setup::Setup;

/// The default device's name.
pub const NAME: &str = Model::IPATH.name;
/// The number of its one port, which is the same port in every process.
pub const PORT: u8 = Model::IPATH.port.number;
/// The port's LID, on InfiniBand.
pub const LID: ib_types::Lid = Model::IPATH.port.lid;
/// The port's first GID, and on InfiniBand its only one.
pub const GID: ib_types::Gid = Model::IPATH.port.gid;
