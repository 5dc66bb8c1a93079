//! Records together with their component masks.

/// A record and the set of its fields that count, which is its *component mask*.
///
/// Each field has a setter that also marks it, so the mask cannot disagree with the record.
///
/// ```
/// use ib_sa::{Lid, Mtu, PathRecord, Record, Selector};
///
/// let query = PathRecord::query().dlid(Lid::new(4)).mtu(Selector::EXACTLY, Mtu::MTU_2048);
/// assert_eq!(query.mask(), 1 << 4 | 1 << 16 | 1 << 17);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Query<R> {
    record: R,
    mask: u64,
}

impl<R> Query<R> {
    /// A query whose mask is given outright, as in a request that has been received.
    pub fn with_mask(record: R, mask: u64) -> Self {
        Self { record, mask }
    }

    /// The record. Fields that were not set are zero.
    pub fn record(&self) -> &R {
        &self.record
    }

    /// The component mask, in host order.
    #[doc(alias = "comp_mask")]
    pub fn mask(&self) -> u64 {
        self.mask
    }

    pub(crate) fn set(mut self, bits: u64, change: impl FnOnce(&mut R)) -> Self {
        change(&mut self.record);
        self.mask |= bits;
        self
    }
}
