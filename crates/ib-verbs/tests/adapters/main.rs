//! Adapters and kernels that are not at hand, played by the embedded device and made-up sysfs trees.

#![cfg(feature = "std")]

mod channels;
mod discovery;
mod forks;
mod hardware;
mod paths;
mod ports;
mod stand_in;
mod tree;
