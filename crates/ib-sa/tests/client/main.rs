//! The client, against OpenSM, a kernel and a script.

#![cfg(feature = "std")]

mod kernel;
mod opensm;
mod scripted;
mod topology;
