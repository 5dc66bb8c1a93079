//! What can go wrong in asking.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ib_types::Gid;

use crate::{FieldError, ReplyError, Status};

/// The result of asking the administrator.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request has no answer.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request cannot be encoded.
    #[error(transparent)]
    Field(#[from] FieldError),
    /// The reply is a refusal, or is malformed.
    #[error(transparent)]
    Reply(#[from] ReplyError),
    /// There is no such port, or it cannot send MADs. The text says what to do.
    #[error("{0}")]
    NoPort(String),
    /// No subnet manager has set up the port that is named.
    #[error("no subnet manager has set up {0}; check its cable, and that one such as opensm runs")]
    NoManager(String),
    /// The deadline passed.
    #[error(
        "the subnet administrator did not answer within {after:?} \
         (requests sent: {attempts}, stray replies ignored: {strays})"
    )]
    #[non_exhaustive]
    TimedOut {
        /// The time that was allowed.
        after: Duration,
        /// How often the request was sent.
        attempts: u8,
        /// How many MADs came meanwhile that answer no request.
        strays: u64,
    },
    /// A group that this client has not joined was not left, since that would end another's
    /// membership. [`Client::delete`](crate::Client::delete) ends it regardless.
    #[error("the port stays in the group {mgid}, which {user} may be using")]
    #[non_exhaustive]
    InUse {
        /// The group.
        mgid: Gid,
        /// Who else has joined it, or may have.
        user: &'static str,
    },
    /// Sysfs could not be read.
    #[error(transparent)]
    Sysfs(#[from] ib_sys::Error),
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: String,
        /// The failure, with its errno.
        cause: Arc<io::Error>,
    },
}

impl Error {
    /// The failure of `action`, which completes the words "cannot ...".
    pub fn io(action: impl Into<String>, cause: io::Error) -> Self {
        Self::Io { action: action.into(), cause: Arc::new(cause) }
    }

    pub(super) fn is_errno(&self, errno: i32) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.raw_os_error() == Some(errno))
    }

    /// The status with which the administrator refused, if it did.
    pub fn status(&self) -> Option<Status> {
        match self {
            Self::Reply(ReplyError::Refused(status)) => Some(*status),
            _ => None,
        }
    }
}
