//! The outstanding requests of one CQ, and their buffers.
//!
//! Each work queue has a ring of slots, in the order of posting, and all those slots lie in one
//! table. A `wr_id` is a slot's offset under a count of the CQ's posts. So a CQE finds its request
//! with one load, whichever queue it is of, and a stale id does not match.
//!
//! | File | Does |
//! |---|---|
//! | `slot.rs`, `table.rs` | the slots, and each queue's ring of them |
//! | `post.rs` | reserves a request's slot unless its queue or the CQ is full, and fills it |
//! | `poll.rs` | takes a request out, given its CQE. Every request of the program's leaves this way |
//! | `stage.rs` | turns any other CQE into CQEs that `poll.rs` takes, in the order of posting |
//! | `sweep.rs` | finds the queues whose requests a device may have overlooked |
//! | `tally.rs`, `counters.rs` | count failures and refusals, and work out the other counters |

mod attachment;
mod counters;
mod poll;
mod post;
mod slot;
mod stage;
mod sweep;
mod table;
mod tally;

pub(crate) use attachment::Attachment;
pub(crate) use post::{Accepted, Posting};
pub(crate) use table::{Owner, QueueId, Role, Tracker};
