//! The layer underneath: addresses and keys, for GPU memory and foreign allocators.
//!
//! These objects destroy themselves in a safe order, and give errors in a forked child, as the safe
//! ones do. But they track no requests: the caller keeps posted memory valid, leaves room in the
//! completion queue, and matches completions to requests by id.
//!
//! ```
//! use ib_verbs::abi::{Access, Wc};
//! use ib_verbs::raw::{self, Operation, RecvRequest, SendRequest};
//! use ib_verbs::{CqOptions, QpOptions};
//!
//! let context = ib_soft::Fabric::private()?.device().open()?;
//! let pd = context.create_pd()?;
//! let mut memory = *b"ping....";
//! let mut cq = raw::CompletionQueue::new(&context, &CqOptions::new(2))?;
//! let mut qp = raw::QueuePair::new(&pd, &QpOptions::rc(), &cq, &cq, None)?;
//! qp.start()?;
//! qp.connect(&qp.address()?)?;
//!
//! // SAFETY: `memory` outlives the region, and is left alone until both requests have completed.
//! unsafe {
//!     let region = raw::MemoryRegion::new(&pd, memory.as_mut_ptr(), 8, Access::LOCAL_WRITE)?;
//!     qp.recv.post(&[RecvRequest { id: 1, sges: &[region.sge(4, 4)] }])?;
//!     qp.send.post(&[SendRequest::new(2, Operation::Send, &[region.sge(0, 4)])])?;
//!     let mut left = 2;
//!     while left > 0 {
//!         left -= cq.poll(&mut [Wc::default()])?;
//!     }
//!     region.deregister()?;
//! }
//! assert_eq!(&memory, b"pingping");
//! # Ok::<(), ib_verbs::Error>(())
//! ```

mod check;
pub(crate) mod cq;
mod ends;
mod owner;
mod qp;
mod recv;
mod region;
mod send;
mod srq;
mod window;

pub(crate) use check::check_sge_count;
pub use cq::CompletionQueue;
pub(crate) use ends::{CqEnd, RecvEnd, SendEnd, with_recv_end, with_send_end};
pub use ib_provider::{
    Binding, Handle, Mapping, Operation, PlainRequest, RecvRequest, Refusal, SendRequest,
};
pub use owner::Owner;
pub use qp::QueuePair;
pub use recv::RecvQueue;
pub use region::MemoryRegion;
pub(crate) use send::Limits;
pub use send::SendQueue;
pub use srq::SharedReceiveQueue;
pub use window::MemoryWindow;
