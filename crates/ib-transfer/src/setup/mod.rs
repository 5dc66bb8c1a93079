//! Connecting two domains.

mod handshake;
mod iwarp;
mod rails;
mod wire;

pub(crate) use handshake::connect;
