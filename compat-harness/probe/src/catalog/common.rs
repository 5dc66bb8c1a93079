//! What the lists of the headers share.

use zerocopy::{Immutable, IntoBytes};

/// The kernel after which a header may add what the catalogue lacks.
pub(super) const LINUX: (u8, u8) = (6, 12);

macro_rules! records {
    ($abi:ident; $($record:ty),*) => { $($abi.record::<$record>();)* };
}
pub(super) use records;

/// Writes `value` at the start of `buf`, and returns its length.
pub(super) fn put(buf: &mut [u8], value: &(impl IntoBytes + Immutable)) -> Option<usize> {
    value.write_to_prefix(buf).ok().map(|()| size_of_val(value))
}
