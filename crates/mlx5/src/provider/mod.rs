//! The verbs provider, and the ends that it gives its queues.
//!
//! [`open`] hands these ends out behind `ib-provider`'s traits. A caller that knows
//! their types can call them directly, as `ib-verbs` does, and then a post or a poll is inlined.
//!
//! | File | Does |
//! |---|---|
//! | `driver.rs` | the commands, with the driver's data |
//! | `sizes.rs`, `records.rs`, `uars.rs` | the queues' sizes, their doorbell records and their registers |
//! | `sender.rs`, `umr.rs`, `receiver.rs` | post requests, and know when a queue is full |
//! | `poller.rs` | turns CQEs into completions |
//! | `tags.rs`, `directory.rs` | lead from a CQE to its request's id |
//! | `cq.rs` | what other threads do to a CQ: arm it, and add and remove its work queues |

mod cq;
mod directory;
mod driver;
mod poller;
mod receiver;
mod records;
mod sender;
mod sizes;
mod tags;
mod uars;
mod umr;

pub use driver::{NAME, drives, open};
pub use poller::{Cursor, Poller};
pub use receiver::Receiver;
pub use sender::{Batch, Sender};
