//! An embedded InfiniBand device: RDMA between the processes of one user on one machine, with no
//! hardware, root, daemon or kernel module.
//!
//! ```
//! use ib_soft::Fabric;
//!
//! let fabric = Fabric::private()?;
//! let context = fabric.device().open()?;
//! assert_eq!(context.device().name(), "soft0");
//! assert_eq!(context.port(1)?.state, ib_verbs::abi::PortState::ACTIVE);
//! # Ok::<(), ib_verbs::Error>(())
//! ```
//!
//! It is the kernel's half of uverbs in user space. It takes the command bytes that the kernel
//! would, and the [`ipath`] provider drives it through the same rings as on hardware. It has RC, UC
//! and UD, with sends, writes, reads and atomics, shared receive queues, events and multicast. Its
//! [connection manager](Fabric::manager) answers for the machine's own IP addresses.
//!
//! It is strict about keys, bounds, rights, states, packet numbers and MTUs, and [`Faults`] make it
//! fail on demand. A peer that dies causes an error, one that is stopped blocks no call, and
//! nothing is left once the last process has gone.
//!
//! Two environment variables, which `ibkit run` sets, apply to every fabric that the process joins:
//! [`IBKIT_FAULTS`](Script::VARIABLE) and [`IBKIT_TRACE`](trace::VARIABLE).
//!
//! Other users cannot join a fabric, but its own processes trust each other: each can reach the
//! others' buffers.

mod cm;
mod commands;
mod environment;
mod fabric;
mod faults;
pub mod limits;
mod member;
mod outages;
mod script;
mod shared;
pub mod trace;
mod wire;

pub use fabric::{Fabric, device};
pub use faults::Faults;
use ib_types::{Gid, Guid, Lid, Mtu};
pub use script::Script;

/// The device's name.
pub const NAME: &str = "soft0";

/// The number of its one port, which is the same port in every process.
pub const PORT: u8 = 1;
/// The port's LID.
pub const LID: Lid = Lid::new(1);
/// The GUID of the device and of its port: a locally administered one.
pub const GUID: Guid = Guid::new(0x0269_626b_6974_0001);
/// The port's only GID.
pub const GID: Gid = Gid::link_local(GUID);
const MTU: Mtu = Mtu::MTU_4096;
