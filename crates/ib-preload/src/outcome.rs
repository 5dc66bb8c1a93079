//! How a call on one of our files ends.

use ib_verbs::{Error, Result};
use nix::errno::Errno;

/// What a read or a write returns, or `None` while there is no event for it.
pub(crate) type Outcome = Result<Option<usize>>;

pub(crate) fn errno(error: Error) -> Errno {
    error.errno().map_or(Errno::EIO, Errno::from_raw)
}

pub(crate) fn error(errno: Errno) -> Error {
    Error::from_errno(errno as i32)
}
