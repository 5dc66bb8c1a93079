//! An RDMA fabric in shared memory, between the processes of one user on one machine: membership,
//! protection checks, the RC, UC and UD transports, and faults on demand.
//!
//! It knows no adapter. A model of one, such as `ib-soft`'s, gives it a [`RingFormat`] and turns
//! commands or WQEs into calls on a [`Node`]. Here `Toy` is the format in `examples/toy_adapter`, which
//! goes on to connect the queue pair and to write through it.
//!
//! ```
#![doc = include_str!("node/doctest_node.txt")]
//! let node = Node::<Toy>::join("example", || Ok(Playback::default()))?;
//! let events = EventQueue::new()?;
//! let cq = Queue::completions(&node, SHAPE, EventRoute::new(1, events.clone()))?;
//!
//! let spec = QpSpec::new(Port::default(), abi::QpType::RC, cq.index());
//! let qp = QueuePair::new(&node, spec, Receives::Own(SHAPE), EventRoute::new(2, events))?;
//! assert_eq!(qp.state(), abi::QpState::RESET);
//! # Ok::<(), ib_fabric::Error>(())
//! ```
//!
//! Other users cannot join a fabric, but its own processes trust each other: each can reach the
//! others' buffers.

// Each module uses only those of earlier groups.
mod format;
pub mod limits;
mod port;

mod shared;

mod member;

mod faults;
pub mod ports;

mod transport;

mod node;

pub use faults::{
    ConnectFault, Direction, Fault, FaultReport, Faults, Injector, Opcode, Playback, Script,
};
pub use format::{CqWriter, Cqe, DeviceEnd, RingFormat, RqReader, Shape};
#[doc(no_inline)]
pub use ib_provider::{Error, ErrorKind, Mapping, RecvRequest, Refusal, Result, ring::Cursor};
#[doc(no_inline)]
pub use ib_types::{Gid, Guid, Lid, Mtu, Qpn};
#[doc(no_inline)]
pub use ib_uverbs::abi;
pub use member::{
    EventQueue, EventRoute, Member, Mirror, Reader, ReadersTurns, Service, Signals, Turns,
};
pub use node::handle::{Node, patiently};
pub use node::memory::{Block, Region};
pub use node::partition::Partition;
pub use node::qp::{QueuePair, Receives};
pub use node::queue::Queue;
pub use port::{AddressVector, Port};
pub use shared::{MemberId, Uninherited, is_accessible, page_size};
pub use transport::prefetch::prefetch_write_target;
pub use transport::request::{Bind, Posts, decided};
pub use transport::requester::PathCounts;
pub use transport::settings::QpSpec;
