//! `ibkit run`, as a user who is not root.

#![cfg(preload)]

mod calls;
mod options;
mod rig;
mod starting;
mod stock;
