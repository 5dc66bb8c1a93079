//! Comparisons with C that run only on this machine: of crates that need `std`, and with headers
//! that a [`compat_harness::Check`] cannot read, such as the kernel's internal ones.

#![cfg(target_env = "gnu")]

mod acm;
mod c;
mod cm_messages;
mod connectx;
mod libc;
mod libibat;
mod linux;
mod rdma_core;
mod sa_fields;
