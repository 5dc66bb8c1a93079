//! The error type.

use std::borrow::Cow;
use std::{fmt, io};

/// The result of a call to the system.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An errno, with a text that names the cause if more is known than the errno says.
///
/// ```
/// let error = ib_sys::sysfs::text("/sys/no/such/file".as_ref()).unwrap_err();
/// assert!(error.text.starts_with("cannot read /sys/no/such/file"));
/// assert_eq!(std::io::Error::from(error).kind(), std::io::ErrorKind::NotFound);
/// ```
#[derive(Clone, Debug)]
pub struct Error {
    /// The errno.
    pub errno: i32,
    /// The cause and the fix. It may be empty.
    pub text: Cow<'static, str>,
}

impl Error {
    /// An errno with its explanation.
    pub fn new(errno: i32, text: impl Into<Cow<'static, str>>) -> Self {
        Self { errno, text: text.into() }
    }

    /// The errno of `error`, with `text`. An error that has none is about a file's contents.
    pub(crate) fn explaining(error: &io::Error, text: String) -> Self {
        Self::new(error.raw_os_error().unwrap_or(libc::EPROTO), text)
    }
}

impl From<nix::Error> for Error {
    fn from(errno: nix::Error) -> Self {
        Self::new(errno as i32, "")
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let bare = Self::from_raw_os_error(error.errno);
        if error.text.is_empty() { bare } else { Self::new(bare.kind(), error) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.text {
            "" => io::Error::from_raw_os_error(self.errno).fmt(f),
            text => f.write_str(text),
        }
    }
}

impl std::error::Error for Error {}
