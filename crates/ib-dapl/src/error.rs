//! Errors with DAT's return codes.

use std::borrow::Cow;
use std::fmt;

use ib_verbs::{ErrorKind, WcStatus};

use crate::{ReturnSubtype, ReturnType};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// `DAT_CLASS_ERROR`.
const CLASS_ERROR: u32 = 1 << 31;

/// Why a call failed: DAT's return code, and a text that names the cause.
///
/// Each function lists its own [kinds](Self::kind). Any that reaches the device may also give these:
///
/// | [`ReturnType`] | Cause |
/// |---|---|
/// | `INSUFFICIENT_RESOURCES` | memory, descriptors or the device's objects have run out |
/// | `ABORT` | the device has been removed |
/// | `INVALID_HANDLE` | the object is the parent process's |
// `unwrap` and a failing `main` show the `Debug` form, so that has the text too.
#[derive(Clone, derive_more::Debug, thiserror::Error)]
#[debug("{self}")]
#[error("{cause} (DAT_{kind:?})")]
#[doc(alias = "DAT_RETURN", alias = "dat_strerror")]
pub struct Error {
    kind: ReturnType,
    subtype: ReturnSubtype,
    cause: ib_verbs::Error,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ReturnType, text: impl Into<Cow<'static, str>>) -> Self {
        Self::from(ib_verbs::Error::new(ErrorKind::Other, text)).of(kind)
    }

    /// With `numbers` in place of the `{}`s in `text`. It does not allocate.
    #[cold]
    pub(crate) fn with_numbers(kind: ReturnType, text: &'static str, numbers: [u64; 2]) -> Self {
        Self::from(ib_verbs::Error::with_numbers(ErrorKind::Other, text, numbers)).of(kind)
    }

    pub(crate) fn of(self, kind: ReturnType) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn detailed(self, subtype: ReturnSubtype) -> Self {
        Self { subtype, ..self }
    }

    pub(crate) fn returning<T>(self, value: T) -> Failure<T> {
        Failure::new(self, value)
    }

    /// The text, without the code.
    pub(crate) fn cause(&self) -> &impl fmt::Display {
        &self.cause
    }

    /// What sort of failure it is.
    #[doc(alias = "DAT_GET_TYPE")]
    pub fn kind(&self) -> ReturnType {
        self.kind
    }

    /// The detail, if DAT has one for it.
    #[doc(alias = "DAT_GET_SUBTYPE")]
    pub fn subtype(&self) -> ReturnSubtype {
        self.subtype
    }

    /// The whole `DAT_RETURN`: the error class, the type and the subtype.
    pub fn code(&self) -> u32 {
        CLASS_ERROR | self.kind.0 | u32::from(self.subtype.0)
    }

    /// The errno, if the failure came from a lower layer.
    pub fn errno(&self) -> Option<i32> {
        self.cause.errno()
    }
}

impl From<ib_verbs::Error> for Error {
    #[cold]
    fn from(cause: ib_verbs::Error) -> Self {
        use ErrorKind::*;
        let kind = match cause.kind() {
            Full | Exhausted | MemoryLock => ReturnType::INSUFFICIENT_RESOURCES,
            TimedOut => ReturnType::TIMEOUT_EXPIRED,
            InvalidInput | PrivateDataTooLong => ReturnType::INVALID_PARAMETER,
            InvalidState | Busy | Disconnected => ReturnType::INVALID_STATE,
            Unsupported => ReturnType::MODEL_NOT_SUPPORTED,
            NotFound => ReturnType::PROVIDER_NOT_FOUND,
            PermissionDenied | Completion(WcStatus::REM_ACCESS_ERR) => {
                ReturnType::PRIVILEGES_VIOLATION
            }
            Forked => ReturnType::INVALID_HANDLE,
            AddressInUse => ReturnType::CONN_QUAL_IN_USE,
            Unreachable => ReturnType::INVALID_ADDRESS,
            Completion(WcStatus::LOC_LEN_ERR) => ReturnType::LENGTH_ERROR,
            Completion(_) | DeviceRemoved | NoListener | Rejected => ReturnType::ABORT,
            _ => ReturnType::INTERNAL_ERROR,
        };
        let subtype = match cause.kind() {
            MemoryLock => ReturnSubtype::RESOURCE_MEMORY,
            Unreachable => ReturnSubtype::INVALID_ADDRESS_UNREACHABLE,
            _ => ReturnSubtype::NO_SUBTYPE,
        };
        Self { kind, subtype, cause }
    }
}

impl<T> From<ib_verbs::Failure<T>> for Error {
    fn from(failure: ib_verbs::Failure<T>) -> Self {
        ib_verbs::Error::from(failure).into()
    }
}

/// An [`Error`] together with what the failed call had been given, so that no buffer is lost.
pub type Failure<T> = ib_verbs::Failure<T, Error>;

impl<T> From<Failure<T>> for Error {
    fn from(failure: Failure<T>) -> Self {
        failure.into_parts().0
    }
}
