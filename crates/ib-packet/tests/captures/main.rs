//! Captures, decoded by this crate and by tshark.

mod bad;
mod build;
mod fields;
mod ibsim;
mod links;
mod rxe;
mod tables;
mod tshark;
