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

// It is installed among programs, so someone will run it. Nothing is relocated then, and there is
// no C library.
#[cfg(all(preload, target_arch = "x86_64"))]
std::arch::global_asm!(
    ".pushsection .text._start, \"ax\"",
    ".globl _start",
    ".hidden _start",
    "_start:",
    "mov eax, {write}; mov edi, 2; lea rsi, [rip + 2f]; lea rdx, [rip + 3f]; sub rdx, rsi; syscall",
    "mov eax, {exit}; mov edi, 2; syscall",
    r#"2: .ascii "ibkit-preload is a library, not a command; use `ibkit run -- PROGRAM`\n""#,
    "3:",
    ".popsection",
    write = const nix::libc::SYS_write,
    exit = const nix::libc::SYS_exit_group,
);
