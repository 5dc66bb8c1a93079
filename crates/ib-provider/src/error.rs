//! The error type.

use std::borrow::Cow;
use std::time::Duration;
use std::{fmt, io};

use ib_uverbs::abi::WcStatus;
use ib_uverbs::codec;

use crate::ring::RingError;

/// The result of a verb.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong. [`Error`]'s text has the particulars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A queue has no room. Poll for completions, then post again.
    Full,
    /// A work request completed with this status.
    Completion(WcStatus),
    /// The time allowed ran out.
    TimedOut,
    /// An argument is wrong.
    InvalidInput,
    /// The queue pair's state does not allow this.
    InvalidState,
    /// The device or its provider cannot do this.
    Unsupported,
    /// There is no such device, port or table entry.
    NotFound,
    /// The object is still in use.
    Busy,
    /// Registering would pass the process's limit on locked memory.
    MemoryLock,
    /// The device or the system has run out of something.
    Exhausted,
    /// The caller lacks a permission.
    PermissionDenied,
    /// The object was inherited across `fork`.
    Forked,
    /// The device has been removed.
    DeviceRemoved,
    /// The device broke its own protocol.
    Protocol,
    /// The address or port is taken.
    AddressInUse,
    /// No RDMA device leads to the address.
    Unreachable,
    /// Nobody listens on the peer's port.
    NoListener,
    /// The peer has refused the connection.
    Rejected,
    /// The private data does not fit the message that would carry it.
    PrivateDataTooLong,
    /// The connection has ended.
    Disconnected,
    /// None of the above.
    Other,
}

/// Why a verb failed. It names the cause and keeps the errno.
///
/// Errors from posting and polling are built without allocating.
///
/// ```
/// # use ib_provider::{Error, ErrorKind};
/// let error = Error::out_of_bounds("{} bytes do not fit {}", 80, 64).during("copy");
/// assert_eq!(error.to_string(), "cannot copy: 80 bytes do not fit 64");
/// assert_eq!((error.kind(), error.errno()), (ErrorKind::InvalidInput, Some(22)));
/// assert_eq!(std::io::Error::from(error).kind(), std::io::ErrorKind::InvalidInput);
/// ```
///
/// # Commands
///
/// Any call that sends the device a command may fail in these ways, beside those that it lists.
///
/// | Kind | Errno | When |
/// |---|---|---|
/// | [`Forked`](ErrorKind::Forked) | `EACCES` | the object was made by the parent of this process |
/// | [`DeviceRemoved`](ErrorKind::DeviceRemoved) | `EIO` | the device has gone |
/// | [`Exhausted`](ErrorKind::Exhausted) | `ENOMEM`, `EMFILE` | the device or the system has no more objects, memory or descriptors |
/// | [`InvalidInput`](ErrorKind::InvalidInput) | `EINVAL` | the driver refuses an argument |
/// | [`Unsupported`](ErrorKind::Unsupported) | `EOPNOTSUPP`, `ENOSYS` | the driver lacks the verb |
/// | [`PermissionDenied`](ErrorKind::PermissionDenied) | `EACCES`, `EPERM` | it needs a privilege, or the kernel refuses it since the process's credentials have changed |
///
/// A driver may give another errno, whose kind is that of [`from_errno`](Self::from_errno).
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    errno: i32,
    operation: &'static str,
    /// A borrowed text may hold up to two `{}`, which `numbers` fill when it is printed.
    text: Cow<'static, str>,
    numbers: Option<[u64; 2]>,
}

impl Error {
    /// An error with a text that names the cause and, if there is one, the fix.
    pub fn new(kind: ErrorKind, text: impl Into<Cow<'static, str>>) -> Self {
        let errno = match kind {
            ErrorKind::Full | ErrorKind::Exhausted | ErrorKind::MemoryLock => libc::ENOMEM,
            ErrorKind::InvalidInput | ErrorKind::InvalidState => libc::EINVAL,
            ErrorKind::TimedOut => libc::ETIMEDOUT,
            ErrorKind::Unsupported => libc::EOPNOTSUPP,
            ErrorKind::NotFound => libc::ENOENT,
            ErrorKind::Busy => libc::EBUSY,
            ErrorKind::PermissionDenied | ErrorKind::Forked => libc::EACCES,
            ErrorKind::DeviceRemoved => libc::EIO,
            ErrorKind::Protocol => libc::EPROTO,
            ErrorKind::AddressInUse => libc::EADDRINUSE,
            ErrorKind::Unreachable => libc::EHOSTUNREACH,
            ErrorKind::NoListener | ErrorKind::Rejected => libc::ECONNREFUSED,
            ErrorKind::PrivateDataTooLong => libc::EINVAL,
            ErrorKind::Disconnected => libc::ECONNRESET,
            ErrorKind::Completion(_) | ErrorKind::Other => 0,
        };
        Self { kind, errno, operation: "", text: text.into(), numbers: None }
    }

    /// Like [`new`](Self::new), with `numbers` printed in place of the `{}`s in `text`.
    /// It does not allocate.
    #[cold]
    pub fn with_numbers(kind: ErrorKind, text: &'static str, numbers: [u64; 2]) -> Self {
        Self { numbers: Some(numbers), ..Self::new(kind, text) }
    }

    /// The error that a device means by `errno`.
    pub fn from_errno(errno: i32) -> Self {
        let kind = match errno {
            libc::EINVAL | libc::EFAULT | libc::ENOSPC | libc::EBADF => ErrorKind::InvalidInput,
            libc::ENOMEM | libc::EMFILE | libc::ENFILE => ErrorKind::Exhausted,
            libc::ETIMEDOUT => ErrorKind::TimedOut,
            libc::EOPNOTSUPP | libc::ENOSYS | libc::EPROTONOSUPPORT => ErrorKind::Unsupported,
            libc::ENOENT | libc::ENODEV | libc::ENODATA => ErrorKind::NotFound,
            libc::EBUSY => ErrorKind::Busy,
            libc::EPERM | libc::EACCES => ErrorKind::PermissionDenied,
            libc::EIO => ErrorKind::DeviceRemoved,
            _ => ErrorKind::Other,
        };
        Self::new(kind, "").with_errno(errno)
    }

    /// Replaces the errno that the kind implies.
    #[must_use]
    pub fn with_errno(self, errno: i32) -> Self {
        Self { errno, ..self }
    }

    /// Names what was being done, to follow "cannot": `"create a CQ"`.
    #[must_use]
    pub fn during(self, operation: &'static str) -> Self {
        Self { operation, ..self }
    }

    /// What sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The errno that the device gave, or that libibverbs would have. A failed completion has none.
    pub fn errno(&self) -> Option<i32> {
        (self.errno != 0).then_some(self.errno)
    }

    /// An [`InvalidInput`](ErrorKind::InvalidInput) error.
    #[cold]
    pub fn invalid(text: &'static str) -> Self {
        Self::new(ErrorKind::InvalidInput, text)
    }

    /// The same for a `value` past its `bound`, which fill the `{}`s of `text` in that order.
    #[cold]
    pub fn out_of_bounds(text: &'static str, value: usize, bound: usize) -> Self {
        Self::with_numbers(ErrorKind::InvalidInput, text, [value as u64, bound as u64])
    }

    /// A [`TimedOut`](ErrorKind::TimedOut) error, whose `text` has a `{}` for the milliseconds.
    #[cold]
    pub fn timed_out(text: &'static str, timeout: Duration) -> Self {
        let millis = timeout.as_millis().try_into().unwrap_or(u64::MAX);
        Self::with_numbers(ErrorKind::TimedOut, text, [millis, 0])
    }

    /// The same kind and errno under a whole new text, which usually quotes this error.
    #[must_use]
    pub fn reworded(&self, text: String) -> Self {
        Self::new(self.kind, text).with_errno(self.errno)
    }

    /// Gives a bare errno a kind and a text.
    #[must_use]
    pub fn explained(self, kind: ErrorKind, text: impl Into<Cow<'static, str>>) -> Self {
        Self { kind, text: text.into(), numbers: None, ..self }
    }

    /// Whether the device gave nothing but an errno.
    pub fn is_bare(&self) -> bool {
        self.text.is_empty()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.operation.is_empty() {
            write!(f, "cannot {}: ", self.operation)?;
        }
        if let ErrorKind::Completion(status) = self.kind {
            return write!(f, "{}{status}", self.text);
        }
        if self.is_bare() {
            let fix = match self.errno {
                libc::EMFILE => "; raise the limit on descriptors with `ulimit -n`",
                _ => "",
            };
            return write!(f, "{}{fix}", io::Error::from_raw_os_error(self.errno));
        }
        let mut rest = &*self.text;
        for number in self.numbers.iter().flatten() {
            if let Some((before, after)) = rest.split_once("{}") {
                write!(f, "{before}{number}")?;
                rest = after;
            }
        }
        f.write_str(rest)
    }
}

/// Prints the text too, because `unwrap` and a failing `main` show this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(errno) => Self::from_errno(errno),
            None => (error.downcast())
                .or_else(|error| error.downcast::<ib_sys::Error>().map(Self::from))
                .unwrap_or_else(|error| Self::new(ErrorKind::Other, error.to_string())),
        }
    }
}

impl From<ib_sys::Error> for Error {
    fn from(ib_sys::Error { errno, text }: ib_sys::Error) -> Self {
        let kind = match errno {
            libc::EAGAIN => ErrorKind::Exhausted,
            libc::EPROTO => ErrorKind::Protocol,
            _ => Self::from_errno(errno).kind,
        };
        Self::new(kind, text).with_errno(errno)
    }
}

impl From<ib_sys::Forked> for Error {
    #[cold]
    fn from(_: ib_sys::Forked) -> Self {
        Self::new(ErrorKind::Forked, ib_sys::Forked::TEXT)
    }
}

impl From<RingError> for Error {
    #[cold]
    fn from(error: RingError) -> Self {
        let kind = match error {
            RingError::Full => ErrorKind::Full,
            RingError::BadIndex(_) | RingError::BadGeometry(_) => ErrorKind::Protocol,
            RingError::TooManySges(_) => ErrorKind::InvalidInput,
        };
        let (text, number) = error.describe();
        Self::with_numbers(kind, text, [number, 0])
    }
}

impl From<codec::Error> for Error {
    #[cold]
    fn from(error: codec::Error) -> Self {
        let bare = Self::from_errno(error.errno());
        Self::new(bare.kind(), error.to_string()).with_errno(error.errno())
    }
}

impl From<ib_types::ParseError> for Error {
    fn from(error: ib_types::ParseError) -> Self {
        Self::new(ErrorKind::InvalidInput, error.to_string())
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::Full => io::ErrorKind::WouldBlock,
            ErrorKind::Protocol => io::ErrorKind::InvalidData,
            // The connection manager's errno is often not the one that a socket would give.
            ErrorKind::AddressInUse => io::ErrorKind::AddrInUse,
            ErrorKind::NoListener | ErrorKind::Rejected => io::ErrorKind::ConnectionRefused,
            ErrorKind::Unreachable => io::ErrorKind::HostUnreachable,
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            _ => error.errno().map_or(io::ErrorKind::Other, |n| Self::from_raw_os_error(n).kind()),
        };
        Self::new(kind, error)
    }
}
