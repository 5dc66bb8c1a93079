//! The wrapper that hands a value back with an error.

use std::ops::Deref;
use std::{fmt, io};

use crate::{Error, ErrorKind};

/// An error together with what the failed call had been given, so that no buffer is lost.
///
/// It dereferences to the error. `?` turns it into the plain error and drops the value.
///
/// ```
/// # use ib_provider::{Error, ErrorKind};
/// let failure = Error::new(ErrorKind::Full, "the queue is full").returning(vec![1, 2, 3]);
/// assert_eq!(failure.kind(), ErrorKind::Full);
/// assert_eq!(failure.into_inner(), [1, 2, 3]);
/// ```
pub struct Failure<T, E = Error> {
    error: E,
    value: T,
}

impl Error {
    /// Joins it to a value that goes back to the caller.
    pub fn returning<T>(self, value: T) -> Failure<T> {
        Failure::new(self, value)
    }
}

impl<T> Failure<T> {
    /// What sort of error it was.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }
}

impl<T, E> Failure<T, E> {
    /// Joins `error` to a value that goes back to the caller.
    pub fn new(error: E, value: T) -> Self {
        Self { error, value }
    }

    /// Why the call failed.
    pub fn error(&self) -> &E {
        &self.error
    }

    /// Takes the value back.
    pub fn into_inner(self) -> T {
        self.value
    }

    /// Takes both the error and the value.
    pub fn into_parts(self) -> (E, T) {
        (self.error, self.value)
    }

    /// The same failure with the error type of a layer above.
    #[cold]
    pub fn convert<E2>(failure: Failure<T, E2>) -> Self
    where
        E: From<E2>,
    {
        failure.map(|value| value)
    }

    /// The same failure for a layer above, with what `wrap` makes of the value.
    #[cold]
    pub fn map<U, F: From<E>>(self, wrap: impl FnOnce(T) -> U) -> Failure<U, F> {
        Failure::new(self.error.into(), wrap(self.value))
    }
}

impl<T, E> Deref for Failure<T, E> {
    type Target = E;

    fn deref(&self) -> &E {
        &self.error
    }
}

impl<T, E: fmt::Display> fmt::Display for Failure<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T, E: fmt::Debug> fmt::Debug for Failure<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T, E: std::error::Error> std::error::Error for Failure<T, E> {}

impl<T> From<Failure<T>> for Error {
    fn from(failure: Failure<T>) -> Self {
        failure.error
    }
}

impl<T> From<Failure<T>> for io::Error {
    fn from(failure: Failure<T>) -> Self {
        failure.error.into()
    }
}
