//! Refusals that several commands share.

use std::ops::RangeInclusive;

use ib_fabric::Port;
use ib_verbs::{Error, ErrorKind, Result};

/// An error of this kind, with `number` in place of the `{}` in its text.
pub(super) fn refusal(kind: ErrorKind, text: &'static str, number: u32) -> Error {
    Error::with_numbers(kind, text, [number.into(), 0])
}

pub(super) fn unknown(text: &'static str, handle: u32) -> Error {
    refusal(ErrorKind::InvalidInput, text, handle)
}

/// To a destroy, the kernel answers an unknown handle with `ENOENT`.
pub(super) fn gone(handle: u32) -> Error {
    refusal(ErrorKind::NotFound, "no such object has handle {}", handle)
}

pub(super) fn refuse_if(is_wrong: bool, text: &'static str) -> Result<()> {
    if is_wrong { Err(Error::invalid(text)) } else { Ok(()) }
}

pub(super) fn check_unused(users: u32) -> Result<()> {
    let text = "{} other objects still use it";
    if users == 0 { Ok(()) } else { Err(refusal(ErrorKind::Busy, text, users)) }
}

pub(super) fn check_size(text: &'static str, size: u32, sizes: RangeInclusive<u32>) -> Result<()> {
    let refuse = || Error::out_of_bounds(text, *sizes.end() as usize, size as usize);
    sizes.contains(&size).then_some(()).ok_or_else(refuse)
}

/// Refuses to resize a ring to less than it holds.
pub(super) fn check_capacity(held: u32, size: u32) -> Result<()> {
    check_size("{} entries cannot hold the {} that are there", held, 0..=size)
}

pub(super) fn check_port(own: Port, port: u8) -> Result<()> {
    if port == own.number { Ok(()) } else { Err(unknown("there is no port {}", port.into())) }
}
