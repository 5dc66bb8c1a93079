//! What tries to break ibkit: the bodies of the [`fuzz`] targets, and a [`model`] that holds the
//! embedded device to rdmavt. `docs/robustness.md` has the commands.

mod arena;
pub mod fuzz;
pub mod model;
