//! `libibat.so.1`. The build script links this binary as a shared object.
//!
//! Its code must all lie in libraries, because a binary's own is compiled for an executable.

#![no_main]

use libibat as _;
