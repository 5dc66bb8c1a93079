//! The resolver and its service: on a source that the test holds, on OpenSM and on the embedded
//! device.

#![cfg(feature = "std")]

mod acm;
mod opensm;
mod requests;
mod service;
