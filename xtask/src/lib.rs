//! Set-up and test automation: the machinery behind `cargo xtask`, which tests can call too.

#![forbid(unsafe_code)]

pub mod apt;
pub mod cache;
pub mod conda;
pub mod foreign;
pub mod guest;
pub mod kernel;
pub mod needs;
pub mod process;
pub mod subnet;
