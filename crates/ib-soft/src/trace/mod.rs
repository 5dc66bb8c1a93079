//! One line for each command and each event, as strace has one for each system call:
//!
//! ```text
//! [pid 4242] uverbs0(3) CREATE_CQ(user_handle=0x55d0c8a3e2a0, cqe=16) = {cq_handle=0, cqe=16}
//! ```
//!
//! The device writes these itself while [`VARIABLE`] is set. The functions here are for a layer
//! that stands between a program and an [untraced](crate::Fabric::untraced) fabric, and shows the
//! program's own descriptors and errors. Each `outcome` is a command's: its error, or a way to read
//! the response that it has written.

mod channels;
mod cm;
mod fields;
mod sink;
mod verbs;

use std::fmt::Display;
use std::os::fd::RawFd;
use std::path::Path;

pub(crate) use channels::{TracedCm, TracedVerbs};
pub use cm::cm;
pub use fields::{Record, fields};
use ib_verbs::Error;
use ib_verbs::abi::AsyncEventDesc;
use ib_verbs::codec::Decoder;
use nix::errno::Errno;
pub use sink::emit;
use zerocopy::FromBytes;

use crate::environment::ENVIRONMENT;

/// The environment variable that names a file to append the trace to, or `-` for standard error.
pub const VARIABLE: &str = "IBKIT_TRACE";

/// Fills its second argument from the address that is its first, or leaves it as it is.
pub type Memory<'a> = &'a dyn Fn(u64, &mut [u8]);

/// What [`VARIABLE`] held when the process first asked, or first joined a fabric.
pub fn destination() -> Option<&'static Path> {
    ENVIRONMENT.trace.as_deref()
}

fn line(file: &str, fd: RawFd, text: impl Display) -> String {
    format!("[pid {}] {file}({fd}) {text}\n", std::process::id())
}

/// The line for a `call` on descriptor `fd` of `file`, with its reply or its error.
pub fn command(file: &str, fd: RawFd, call: &str, reply: Result<String, &Error>) -> String {
    let reply = reply.unwrap_or_else(|error| {
        let (errno, text) = (error.errno().map_or(Errno::EIO, Errno::from_raw), error.to_string());
        format!("-1 {errno:?} ({})", text.split(" (os error").next().unwrap_or_default())
    });
    line(file, fd, format_args!("{call} = {reply}"))
}

/// The record at `address`, with zeroes past its `len` bytes.
fn load<R: Record>(memory: Memory<'_>, address: u64, len: usize) -> R {
    let mut record = R::new_zeroed();
    memory(address, &mut record.as_mut_bytes()[..len.min(size_of::<R>())]);
    record
}

/// The response of `len` bytes at `address`, or 0 for a command without one.
pub fn reply<R: Record>(memory: Memory<'_>, address: u64, len: usize) -> String {
    match size_of::<R>() {
        0 => "0".into(),
        _ => format!("{{{}}}", fields(&load::<R>(memory, address, len))),
    }
}

/// The call, for a command that cannot be decoded.
pub fn unknown(bytes: &[u8]) -> String {
    let number = u32::read_from_prefix(bytes).map_or("?".into(), |(it, _)| format!("{it:#x}"));
    format!("command {number}({} bytes)", bytes.len())
}

/// Stands for the memory of a command that has failed, whose addresses may be wild.
const UNREAD: Memory<'static> = &|_, _| {};

/// The line for a uverbs command in the ABI version of `decoder`.
pub fn verbs(
    decoder: Decoder,
    fd: RawFd,
    bytes: &[u8],
    outcome: Result<Memory<'_>, &Error>,
) -> String {
    let request = decoder.decode(bytes).ok();
    let shown = request.and_then(|request| verbs::show(&request, outcome.unwrap_or(UNREAD)));
    let (call, reply) = shown.unwrap_or_else(|| (unknown(bytes), "0".into()));
    command("uverbs0", fd, &call, outcome.map(|_| reply))
}

/// The line for an event that has been read: a completion event's 8 bytes, or an asynchronous one.
pub fn event(fd: RawFd, bytes: &[u8]) -> String {
    match AsyncEventDesc::read_from_bytes(bytes) {
        Ok(event) => line("async", fd, format_args!("read() = {{{}}}", fields(&event))),
        Err(_) => {
            let handle = u64::read_from_bytes(bytes).unwrap_or_default();
            line("channel", fd, format_args!("read() = {{cq_handle={handle:#x}}}"))
        }
    }
}
