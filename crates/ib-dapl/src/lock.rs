//! A lock that knows of forks.

use std::sync::{Mutex, MutexGuard};

use ib_sys::{Process, lock};

use crate::Result;

/// A mutex that a forked child cannot take, since a thread that it lacks may be holding it.
#[derive(Debug)]
pub(crate) struct Lock<T> {
    mutex: Mutex<T>,
    process: Process,
}

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { mutex: Mutex::new(value), process: Process::current() }
    }

    /// No code of the user's runs under these locks, so a panic elsewhere spoils nothing.
    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, T>> {
        self.process.check().map_err(ib_verbs::Error::from)?;
        Ok(lock(&self.mutex))
    }
}
