//! Making a fabric fail on demand.

// Each module uses only those of earlier groups.
mod aim;
mod fault;

mod set;
mod syntax;

mod script;

mod report;
mod sharing;

mod plan;

mod injection;
mod injector;
mod outages;

pub use aim::Opcode;
pub use fault::{ConnectFault, Direction, Fault};
pub use injector::Injector;
pub use outages::Playback;
pub use report::FaultReport;
pub use script::Script;
pub use set::Faults;
pub(crate) use {
    aim::Posted, aim::check_process, aim::check_process_name, fault::Kind, outages::Outages,
};
pub(crate) use {injection::Injection, injection::READ_LATENESS};
