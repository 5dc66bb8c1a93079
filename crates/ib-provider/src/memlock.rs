//! Telling when the limit on locked memory is why the device has refused something.

use ib_sys::memlock::{limit, pinned};

use crate::{Error, ErrorKind, Quirks};

const FIX: &str = "raise it with `ulimit -l`, LimitMEMLOCK= in a systemd unit, or \
                    `docker run --ulimit memlock=-1`";

/// The limit, if `error` is a bare errno that the kernel gives for passing it.
fn suspect(error: &Error) -> Option<u64> {
    match (error.errno().filter(|_| error.is_bare())?, limit()?) {
        (libc::ENOMEM, limit) | (libc::EPERM, limit @ 0) => Some(limit),
        _ => None,
    }
}

/// Explains the failure to register `len` bytes.
pub fn explain_region(error: Error, len: usize) -> Error {
    let Some(limit) = suspect(&error) else {
        return error;
    };
    let text =
        format!("{len} more bytes would pass the limit of {limit} bytes of locked memory; {FIX}");
    error.explained(ErrorKind::MemoryLock, text)
}

/// Explains the failure to make or resize queues of so many `entries` in all.
pub fn explain_queue(quirks: Quirks, error: Error, entries: u64) -> Error {
    // An adapter can also run out of queues. Its driver does not say how large it makes one, so
    // this is more than any does: a count rounded up, the largest WQEs, and some pages of 64 KiB.
    let most = entries * 2 * 1024 + (4 << 16);
    let Some(limit) = suspect(&error).filter(|_| quirks.locks_queues) else {
        return error;
    };
    let locked = match pinned() {
        Some(pinned) if pinned + most <= limit => return error,
        Some(pinned) => format!(", and {pinned} are locked already"),
        None => String::new(),
    };
    let text = format!(
        "this adapter keeps its queues in locked memory, of which the limit is {limit} \
         bytes{locked}; {FIX}"
    );
    error.explained(ErrorKind::MemoryLock, text)
}
