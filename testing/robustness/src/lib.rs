//! What tries to break ibkit: the bodies of the [`fuzz`] targets, and a [`model`] that holds the
//! embedded device to rdmavt. `docs/robustness.md` has the commands.

#![allow(clippy::missing_errors_doc, clippy::missing_panics_doc, reason = "either fails the run")]

mod arena;
pub mod fuzz;
pub mod model;
