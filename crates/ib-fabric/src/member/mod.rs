//! This process as a member of a fabric: its slot, its events and its timers.

mod events;
mod local;
mod timers;

pub use events::{EventQueue, EventRoute};
pub(crate) use local::{Held, event_fd};
pub use local::{Member, Service};
