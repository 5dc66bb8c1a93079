//! The safe queues. A CQ tracks the posted buffers, so a post borrows it too.

mod cq;
mod deferred;
mod destroyed;
mod direct;
mod qp;
mod recv;
mod request;
mod rules;
mod scratch;
mod send;
mod source;
mod srq;
mod sweep_timer;

pub use cq::CompletionQueue;
pub use deferred::Deferred;
pub use qp::QueuePair;
pub use recv::RecvQueue;
pub use request::{Payload, Receive, Request};
pub use send::SendQueue;
pub use srq::SharedReceiveQueue;
