//! Event dispatchers.

mod evd;
mod gather;
mod notifier;
mod wait;
mod work_queues;

pub use self::evd::Dispatcher;
pub(crate) use self::evd::wrong_dispatcher;
pub use self::notifier::Notifier;
pub(crate) use self::work_queues::{Special, WorkQueues};
