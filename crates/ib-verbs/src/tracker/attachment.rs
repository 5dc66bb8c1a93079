//! What a send keeps besides its buffer: shared memory, or what a driver's quirk calls for.

use crate::{Result, SharedBuffer};

type Release = dyn FnOnce() -> Result<()> + Send + Sync;

/// Objects that a request needs until it has ended. Dropping it destroys them too.
pub(crate) struct Attachment {
    release: Option<Box<Release>>,
    _shared: SharedBuffer,
    /// Whether the request is the library's own, so that the program sees no completion for it.
    pub(super) hidden: bool,
}

impl Attachment {
    /// `release` runs when the request's CQE is staged. If it fails, so does the request,
    /// and its buffer is withheld.
    pub(crate) fn new(release: impl FnOnce() -> Result<()> + Send + Sync + 'static) -> Self {
        Self { release: Some(Box::new(release)), _shared: SharedBuffer::default(), hidden: false }
    }

    /// One that holds the memory that the request sends. It takes no allocation.
    pub(crate) fn sharing(shared: SharedBuffer) -> Self {
        Self { release: None, _shared: shared, hidden: false }
    }

    /// One that holds `kept` for a request of the library's own.
    pub(crate) fn hiding(kept: impl Send + Sync + 'static) -> Self {
        let release = move || {
            drop(kept);
            Ok(())
        };
        Self { hidden: true, ..Self::new(release) }
    }

    pub(crate) fn release(self) -> Result<()> {
        self.release.map_or(Ok(()), |release| release())
    }
}
