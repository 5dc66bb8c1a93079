//! This process as a member of a fabric: its slot, its events and its timers.

mod events;
mod local;
mod partition;
mod timers;
mod turns;

pub use events::{EventQueue, EventRoute, Mirror, Signals};
pub(crate) use local::{Held, WindowState, event_fd};
pub use local::{Member, Service};
pub use turns::{Reader, ReadersTurns, Turns};
