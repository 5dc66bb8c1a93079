//! What an adapter's objects share with the connection manager's thread.

mod connection;
mod context;
mod state;

pub(crate) use self::connection::{Connection, Progress};
pub(crate) use self::context::CmContext;
pub(crate) use self::state::State;
