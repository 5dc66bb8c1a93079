//! What a model of an adapter holds: the membership with its threads, and the objects made on it.

pub(crate) mod handle;
pub(crate) mod memory;
pub(crate) mod partition;
mod post;
pub(crate) mod qp;
pub(crate) mod queue;
mod registry;
mod rendezvous;
mod runtime;
