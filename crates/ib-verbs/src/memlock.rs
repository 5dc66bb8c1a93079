//! Telling when the limit on locked memory is why the device has refused something.

use crate::{Context, Error, ErrorKind, sys};

const MEND: &str = "raise it with `ulimit -l`, LimitMEMLOCK= in a systemd unit, or \
                    `docker run --ulimit memlock=-1`";

/// The limit, if `error` is a bare errno that the kernel gives for passing it.
fn suspect(error: &Error) -> Option<u64> {
    match (error.errno().filter(|_| error.is_bare())?, sys::memlock_limit()?) {
        (libc::ENOMEM, limit) | (libc::EPERM, limit @ 0) => Some(limit),
        _ => None,
    }
}

/// Explains the failure to register `len` bytes.
pub(crate) fn explain_region(error: Error, len: usize) -> Error {
    let Some(limit) = suspect(&error) else {
        return error;
    };
    let text =
        format!("{len} more bytes would pass the limit of {limit} bytes of locked memory; {MEND}");
    error.explained(ErrorKind::MemoryLock, text)
}

/// Explains the failure to make or resize queues of so many `entries` in all.
pub(crate) fn explain_queue(context: &Context, error: Error, entries: u64) -> Error {
    // An adapter can also run out of queues. Its driver does not say how large it makes one, so
    // this is more than any does: a count rounded up, the largest WQEs, and some pages of 64 KiB.
    let most = entries * 2 * 1024 + (4 << 16);
    let Some(limit) = suspect(&error).filter(|_| context.quirks().locks_queues) else {
        return error;
    };
    let locked = match pinned() {
        Some(pinned) if pinned + most <= limit => return error,
        Some(pinned) => format!(", and {pinned} are locked already"),
        None => String::new(),
    };
    let text = format!(
        "this adapter keeps its queues in locked memory, of which the limit is {limit} \
         bytes{locked}; {MEND}"
    );
    error.explained(ErrorKind::MemoryLock, text)
}

/// The bytes that the kernel counts against the limit.
fn pinned() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:"))?;
    Some(line.strip_suffix("kB")?.trim().parse::<u64>().ok()? * 1024)
}
