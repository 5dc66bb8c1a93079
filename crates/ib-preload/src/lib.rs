//! The hooks that put unmodified RDMA programs on the embedded device.
//!
//! This crate defines `open`, `write`, `mmap` and their kin, so it belongs only in a shared object
//! for `LD_PRELOAD`, such as the one that `ibkit run` uses. To a program with that object,
//! `/dev/infiniband` has `rdma_cm`, `uat` and a `uverbsN` for each device, which sysfs describes.
//! Nothing of that is on any disk, and every other file is passed on to the C library.
//!
//! | Variable | Holds |
//! |---|---|
//! | `IBKIT_FABRIC` | the fabric's name |
//! | `IBKIT_MODEL`, `IBKIT_LINK`, `IBKIT_DEVICES` | the [`ib_soft::Setup`] |
//! | `IBKIT_FAULTS` | an [`ib_soft::Script`], which the device reads itself |
//! | `IBKIT_TRACE` | a file to which each command is appended, or `-` for standard error |
//!
//! The hooks follow the program into its children, and into libraries that it loads with
//! `RTLD_DEEPBIND`. They keep the device out of a sanitizer's sight, and out of valgrind's reports.
//!
//! The object must be linked with `--wrap` for `accept4`, `close`, `epoll_create1`, `eventfd`,
//! `memfd_create`, `recvmsg` and `socket`, by which it tells its own descriptors from the
//! program's, and for `__cxa_thread_atexit_impl`. The crate is empty except on 64-bit Linux with
//! a shared glibc.

#![cfg(all(
    target_os = "linux",
    target_env = "gnu",
    target_pointer_width = "64",
    not(target_feature = "crt-static")
))]

mod checkers;
mod child;
mod cwd;
mod dispatch;
mod fabric;
mod fd_set;
mod files;
mod hooks;
mod interpose;
mod loading;
mod memory;
mod objects;
mod outcome;
mod own;
mod provider;
mod signals;
mod stack;
mod sysfs;
mod table;
mod threads;
mod trace;
mod tree;
