//! The client, against OpenSM and against a script.

#![cfg(feature = "std")]

mod opensm;
mod scripted;
