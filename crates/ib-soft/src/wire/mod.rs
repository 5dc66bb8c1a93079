//! Carrying out requests. The requester does the work, in the responder's shared records.
//!
//! Three rules keep the fabric whole when a process is killed or stopped at any instruction:
//!
//! - A requester enters another member only through a [seat](visit), which says what it may be
//!   touching. The owner waits for that before it lets memory go, unless the visitor has died.
//! - A receive stays in its ring until its completion is written, and both rings then move by one
//!   [journalled](cq) decision. So an attempt can be given up at any point and made again.
//! - No wait is unbounded. An attempt that cannot go on returns, and the agent thread retries it.
//!
//! The [`Requester`] can see any request through, and alone decides what fails and how. Most never
//! enter its queue, since they succeed at once by the [express] route.

mod connected;
mod copy;
pub(crate) mod cq;
mod datagram;
pub(crate) mod errand;
mod express;
mod foreign;
mod host;
mod pin;
mod posts;
pub(crate) mod prefetch;
mod requester;
mod responder;
mod retry;
mod rings;
pub(crate) mod rq;
mod settings;
mod visit;

use std::time::Duration;

pub(crate) use host::Host;
use ib_verbs::abi::{AhAttr, SendWr, Sge, WcStatus};
pub(crate) use posts::{Post, Posts, fetches, is_atomic};
pub(crate) use requester::{HeadStart, Requester};
pub(crate) use settings::Settings;

/// How long an attempt waits for a lock or an errand before it leaves the rest to the agent.
pub(crate) const BRIEFLY: Duration = Duration::from_millis(2);
/// How long a destroy or a revoke waits for another process to finish, before it fails.
pub(crate) const PATIENTLY: Duration = Duration::from_secs(1);

/// A request as it is carried out.
struct Message<'a> {
    wr: &'a SendWr,
    sges: &'a [Sge],
    len: u32,
    /// A datagram's destination.
    ah: &'a AhAttr,
}

/// Why an attempt did not carry a request out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stop {
    /// The requester is at fault.
    Local(WcStatus),
    /// The responder refuses it.
    Remote(WcStatus),
    /// The responder's process has died.
    Dead,
    /// Something that may pass is in the way.
    Wait(Obstacle),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Obstacle {
    /// Nothing that would answer is at the address.
    Unreachable,
    /// The responder has no receive, and asks for the pause with this code.
    NoReceive(u8),
    /// A lock or a seat is taken.
    Busy,
    /// The responder's process has yet to run an errand. The attempt resumes where it stopped.
    Errand,
}

const BUSY: Stop = Stop::Wait(Obstacle::Busy);
const UNREACHABLE: Stop = Stop::Wait(Obstacle::Unreachable);

/// How far the request at the front of a send queue has got.
#[derive(Default)]
struct Progress {
    /// Bytes moved.
    done: u32,
    /// The length of the errand that is out, if one is.
    errand: Option<u32>,
    /// The visit that is kept while an errand is out.
    parked: Option<visit::Parked>,
    /// For a multicast, how many of the fabric's attachments are dealt with.
    attachments: u32,
}

impl Progress {
    /// Gives up the attempt in hand. An errand that is out still runs.
    fn abandon(&mut self, node: &crate::member::Node) {
        drop(self.parked.take().map(|parked| parked.resume(node)));
        (self.done, self.errand) = (0, None);
    }
}
