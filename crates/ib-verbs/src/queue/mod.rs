//! The safe queues. A CQ keeps the ledger of posted buffers, so a post borrows it too.

mod account;
mod attachment;
mod backlog;
mod circle;
mod completion;
mod cq;
mod deferred;
mod lane;
mod ledger;
mod note;
mod patrol;
mod qp;
mod ready;
mod recv;
mod request;
mod scratch;
mod send;
mod srq;
mod window;

pub(crate) use attachment::Attachment;
pub use completion::{Completion, Origin};
pub use cq::CompletionQueue;
pub use deferred::Deferred;
pub(crate) use qp::Cqs;
pub use qp::QueuePair;
pub use recv::RecvQueue;
pub use request::{Payload, Receive, Request};
pub use send::SendQueue;
pub use srq::SharedReceiveQueue;
pub(crate) use window::Binder;

use crate::Result;
use crate::raw::Refusal;

/// Removes the accepted requests from the front of `batch`, and counts them. As with `write`, an
/// error is reported only when nothing was accepted.
#[inline]
fn settle_batch<R>(batch: &mut Vec<R>, outcome: Result<(), Refusal>) -> Result<usize> {
    let accepted = match outcome {
        Ok(()) => batch.len(),
        Err(Refusal { accepted: 0, error }) => return Err(error),
        Err(Refusal { accepted, .. }) => accepted,
    };
    batch.drain(..accepted);
    Ok(accepted)
}
