//! Memory for a device to reach.

use ib_sys::Mapping;

/// Whole pages that hold a pattern at first. Their bytes are only ever copied, never borrowed.
pub(crate) struct Arena {
    mapping: Mapping,
    len: usize,
}

impl Arena {
    /// `salt` makes the pattern differ from another arena's.
    pub(crate) fn new(len: usize, salt: u8) -> Self {
        let mapping = Mapping::anonymous(len).expect("memory for an arena");
        let pattern = Vec::from_iter((0..251).map(|n| n ^ salt)).repeat(len / 251 + 1);
        // SAFETY: both have at least `len` bytes, and the mapping is fresh.
        unsafe { mapping.start().as_ptr().copy_from(pattern.as_ptr(), len) };
        Self { mapping, len }
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.mapping.start().as_ptr()
    }

    pub(crate) fn address(&self) -> u64 {
        self.start().expose_provenance() as u64
    }

    /// What it holds. No transfer may be under way.
    pub(crate) fn snapshot(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        // SAFETY: both have `len` bytes, and the vector is another allocation.
        unsafe { self.start().copy_to(bytes.as_mut_ptr(), self.len) };
        bytes
    }
}
