//! Reports on ibkit's records, from the target that it is built for, to `compat-harness`.
//!
//! `cargo xtask probe` builds it with `--cfg freestanding`: it then needs only `core` and the C
//! library, which is far quicker where the standard library must be built from source.

#![allow(unexpected_cfgs, reason = "`freestanding` is set by the build that wants it")]
#![cfg_attr(freestanding, no_std)]
#![no_main]

use core::ffi::c_int;

use compat_probe::{Abi, catalog, stream::Port};

unsafe extern "C" {
    safe fn getchar() -> c_int;
    safe fn putchar(byte: c_int) -> c_int;
    #[cfg(freestanding)]
    safe fn abort() -> !;
}

// SAFETY: with `no_main`, nothing else defines the symbol.
#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    let mut failed = false;
    let send = &mut |bytes: &[u8]| failed |= bytes.iter().any(|byte| putchar((*byte).into()) < 0);
    let receive = &mut || getchar().try_into().unwrap_or(0);
    catalog::all(&mut Abi::new(Port { send, receive }));
    failed.into()
}

#[cfg(freestanding)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    abort()
}

/// A prebuilt `core` refers to this, though nothing unwinds.
#[cfg(freestanding)]
// SAFETY: only `std` defines the symbol, and it is not linked.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}
