//! `ibkit run`, as a user who is not root.

#![cfg(preload)]

mod calls;
mod fifos;
mod native;
mod options;
mod outages;
mod providers;
mod rig;
mod starting;
mod stock;
