//! The resource limits behind a failure to start a process or a thread.

use std::io;

use anyhow::Error;
use nix::errno::Errno;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

/// The error, with the limit that causes it and the way to raise that.
pub(crate) fn explain(error: io::Error) -> Error {
    let (resource, what, flag) = match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EAGAIN) => (Resource::RLIMIT_NPROC, "processes and threads", 'u'),
        Some(Errno::EMFILE) => (Resource::RLIMIT_NOFILE, "open descriptors", 'n'),
        _ => return error.into(),
    };
    Error::new(error).context(match getrlimit(resource) {
        Ok((limit, _)) if limit != RLIM_INFINITY => {
            format!("the limit on {what} is {limit}; raise it with `ulimit -{flag}`")
        }
        _ => format!("the system or the control group allows no more {what}"),
    })
}
