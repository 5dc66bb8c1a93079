//! Carrying out work requests. The requester does the work, in the responder's shared records.
//!
//! Three rules keep the fabric whole when a process is killed or stopped at any instruction:
//!
//! - A requester enters another member only under a [guard], whose hazard slot says what it may be
//!   touching. The owner waits for that before it lets memory go, unless the requester has died.
//! - A receive stays in its ring until its completion is written, and both rings then move by one
//!   [journalled](cq) decision. So an attempt can be given up at any point and made again.
//! - No wait is unbounded. An attempt that cannot go on returns, and the timer thread retries it.
//!
//! The [requester] can see any request through, and alone decides what fails and how. Most never
//! enter its queue, since they succeed at once on the [fast] path. Both make the checks of
//! [protection].

// Each module uses only those of earlier groups, or of its own.
mod outcome;
pub(crate) mod prefetch;
pub(crate) mod request;
pub(crate) mod settings;
pub(crate) mod view;

pub(crate) mod cq;
mod guard;
pub(crate) mod protection;
pub(crate) mod rq;

mod foreign;
mod operation;
mod pin;
pub(crate) mod proxy;
mod responder;
mod transfer;

mod connected;
mod datagram;
mod fast;
mod retry;

mod flight;
mod send_queue;
mod window;

pub(crate) mod requester;
