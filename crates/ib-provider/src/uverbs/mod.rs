//! Providers that speak the kernel's commands.
//!
//! A [`Channel`] takes command bytes, as a device file does. A [`Driver`] knows one family of
//! devices: the private data in their commands, and their rings. [`open`] joins the two into a
//! [`Provider`](crate::Provider), so a driver cannot tell the kernel from a stand-in.

mod channel;
mod client;
mod driver;
mod ends;
mod provider;
mod sends;

pub use channel::{Channel, EventFile};
pub use client::Client;
pub use driver::Driver;
pub use provider::open;
pub use sends::{CommandBatch, SendCommands};
