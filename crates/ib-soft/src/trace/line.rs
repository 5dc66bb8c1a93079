//! What the lines of every file have in common.

use std::fmt::Display;
use std::os::fd::RawFd;

use ib_verbs::Error;
use ib_verbs::abi::AsyncEventDesc;
use nix::errno::Errno;
use zerocopy::FromBytes;

use super::fields::{Record, fields};

/// Fills its second argument from the address that is its first, or leaves it as it is.
pub type Memory<'a> = &'a dyn Fn(u64, &mut [u8]);

pub(super) fn line(file: &str, fd: impl Display, text: impl Display) -> String {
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
pub(super) fn load<R: Record>(memory: Memory<'_>, address: u64, len: usize) -> R {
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
pub(super) const UNREAD: Memory<'static> = &|_, _| {};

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
