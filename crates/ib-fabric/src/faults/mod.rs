//! Making a fabric fail on demand.

mod outages;
mod plan;

pub use outages::{Outage, Playback};
pub use plan::{ConnectFault, Faults, Injector};
pub(crate) use {outages::Outages, plan::Injection, plan::READ_LATENESS};
