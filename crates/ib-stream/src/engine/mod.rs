//! The queues under the connections, and the protocol that runs on them.
//!
//! Each module uses only those before it: `queues`, `inbox`, `sleepers`, `connection`, `set`,
//! `poller`, `endpoint`, `messages`, `sets`.

mod connection;
mod endpoint;
mod inbox;
mod messages;
mod poller;
mod queues;
mod set;
mod sets;
mod sleepers;

pub(crate) use self::endpoint::{Endpoint, Wait};
pub(crate) use self::inbox::Frame;
pub(crate) use self::messages::Lent;
pub(crate) use self::poller::{Poller, SPIN};
pub(crate) use self::sets::Sets;
