//! The shared object that `ibkit run` preloads. The build script links this binary as one.
//!
//! Its code must all lie in libraries, because a binary's own is compiled for an executable.

#![cfg_attr(preload, no_main)]

#[cfg(preload)]
use ib_preload as _;

#[cfg(not(preload))]
fn main() {
    eprintln!("this build of ibkit has no `run`, which needs 64-bit Linux and a shared glibc");
    std::process::exit(1);
}
