//! This process as a member of a fabric: its slot, its events and its timers.

pub(crate) mod events;
pub(crate) mod local;
pub(crate) mod timers;
