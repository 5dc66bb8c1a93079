//! `ibkit::transfer` between processes and on the kernel's devices. Its tests on the embedded
//! device are in `ib-transfer`.

mod example;
mod guests;
mod locked;
mod one_host;
mod rig;
mod two_hosts;
