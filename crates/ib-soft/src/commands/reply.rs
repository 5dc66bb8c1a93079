//! Writing responses to the addresses that commands give.

use std::{ptr, slice};

use ib_verbs::codec::{Command, Destination, Request};
use ib_verbs::{Error, Result};
use zerocopy::{Immutable, IntoBytes};

/// The memory at `destination`.
///
/// # Safety
///
/// Unless it is null or empty, the destination must be valid, and used by nothing else, for `'a`.
#[inline(always)]
pub(super) unsafe fn memory<'a>(destination: Destination) -> Result<&'a mut [u8]> {
    match destination {
        Destination { len: 0, .. } => Ok(&mut []),
        Destination { addr: 0, .. } => Err(Error::from_errno(libc::EFAULT)),
        Destination { addr, len } => {
            let start = ptr::with_exposed_provenance_mut::<u8>(addr as usize);
            // SAFETY: the caller says so.
            Ok(unsafe { slice::from_raw_parts_mut(start, len) })
        }
    }
}

/// Decodes a command, and responds with what `run` makes of it. Nothing is run unless there is
/// somewhere to respond.
///
/// # Safety
///
/// The request's response must be valid.
pub(super) unsafe fn answer<C: Command>(
    request: &Request<'_>,
    run: impl FnOnce(C) -> Result<C::Response>,
) -> Result<()> {
    // SAFETY: the caller says so.
    let out = unsafe { memory(request.response()) }?;
    Ok(request.encode_response::<C>(&run(request.command()?)?, out)?)
}

/// A command's response, and the offset at which its ring can be mapped.
pub(super) type WithRing<R> = Result<(R, u64)>;

/// As [`answer`], for a command whose response is followed by the driver's. That is cut to the
/// client's room.
///
/// # Safety
///
/// The request's response and driver response must be valid.
pub(super) unsafe fn answer_with_driver<C: Command, D: IntoBytes + Immutable>(
    request: &Request<'_>,
    run: impl FnOnce(C) -> Result<(C::Response, D)>,
) -> Result<()> {
    // SAFETY: the caller says so, and the two do not overlap.
    unsafe {
        let out = memory(request.driver_response())?;
        answer(request, |command| {
            let (response, driver) = run(command)?;
            out.iter_mut().zip(driver.as_bytes()).for_each(|(to, from)| *to = *from);
            Ok(response)
        })
    }
}
