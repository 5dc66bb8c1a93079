//! Why a question has no answer.

use std::sync::Arc;
use std::{fmt, io};

/// The result of resolving.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The sorts of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The question is wrong in itself.
    InvalidInput,
    /// No active RDMA port leads to the address.
    Unreachable,
    /// The network was asked, and knows no such host, record or path.
    NotFound,
    /// The deadline passed.
    TimedOut,
    /// The request was cancelled, or its resolver dropped.
    Cancelled,
    /// The resolver was inherited across `fork`.
    Forked,
    /// The system or the subnet administrator failed.
    Other,
}

/// Why a question has no answer. All who asked it get the same error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    kind: ErrorKind,
    errno: i32,
    text: Arc<str>,
}

impl Error {
    /// An error with a text that names the cause.
    pub fn new(kind: ErrorKind, text: impl fmt::Display) -> Self {
        let errno = match kind {
            ErrorKind::InvalidInput => libc::EINVAL,
            ErrorKind::Unreachable => libc::ENETUNREACH,
            ErrorKind::NotFound => libc::EHOSTUNREACH,
            ErrorKind::TimedOut => libc::ETIMEDOUT,
            ErrorKind::Cancelled => libc::EINTR,
            ErrorKind::Forked => libc::EACCES,
            ErrorKind::Other => libc::EIO,
        };
        let text = text.to_string().into();
        Self { kind, errno, text }
    }

    /// What sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The errno of the system call that failed, or else the one that fits the kind.
    pub fn errno(&self) -> i32 {
        self.errno
    }

    pub(crate) fn with_errno(self, errno: Option<i32>) -> Self {
        let errno = errno.unwrap_or(self.errno);
        Self { errno, ..self }
    }

    pub(crate) fn io(action: &str, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let text = format_args!("cannot {action}: {cause}");
        Self::new(ErrorKind::Other, text).with_errno(cause.raw_os_error())
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the request was cancelled")
    }
}

/// Makes an [`Error`] of a kind, with a formatted text.
macro_rules! error {
    ($kind:ident, $($text:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($text)*))
    };
}
pub(crate) use error;

impl From<ib_sa::Error> for Error {
    fn from(error: ib_sa::Error) -> Self {
        use ib_sa::Error::*;
        let (kind, errno) = match &error {
            Field(_) => (ErrorKind::InvalidInput, None),
            NoPort(_) | NoManager(_) => (ErrorKind::Unreachable, None),
            TimedOut { .. } => (ErrorKind::TimedOut, None),
            Sysfs(cause) => (ErrorKind::Other, Some(cause.errno)),
            Io { cause, .. } => (ErrorKind::Other, cause.raw_os_error()),
            _ if error.status() == Some(ib_sa::Status::NO_RECORDS) => (ErrorKind::NotFound, None),
            _ => (ErrorKind::Other, None),
        };
        Self::new(kind, error).with_errno(errno)
    }
}

impl From<ib_sys::Error> for Error {
    fn from(error: ib_sys::Error) -> Self {
        ib_provider::Error::from(error).into()
    }
}

impl From<ib_provider::Error> for Error {
    fn from(error: ib_provider::Error) -> Self {
        Self::new(ErrorKind::Other, &error).with_errno(error.errno())
    }
}

impl From<Error> for ib_provider::Error {
    fn from(error: Error) -> Self {
        use ib_provider::ErrorKind as Verbs;
        let kind = match error.kind {
            ErrorKind::InvalidInput => Verbs::InvalidInput,
            ErrorKind::Unreachable | ErrorKind::NotFound => Verbs::NotFound,
            ErrorKind::TimedOut => Verbs::TimedOut,
            ErrorKind::Forked => Verbs::Forked,
            ErrorKind::Cancelled | ErrorKind::Other => Verbs::Other,
        };
        Self::new(kind, error.to_string()).with_errno(error.errno)
    }
}
