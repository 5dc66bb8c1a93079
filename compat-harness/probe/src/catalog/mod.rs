//! Everything that ibkit declares of C's. A new record takes one name in its header's list.

mod addresses;
mod cm;
mod commands;
mod legacy;
mod libibverbs;
mod rxe;
mod uverbs;

use zerocopy::{Immutable, IntoBytes};

use crate::Abi;

/// The kernel after which a header may add what the catalogue lacks.
const LINUX: (u8, u8) = (6, 12);

/// The whole catalogue.
pub fn all(abi: &mut Abi<'_>) {
    kernel(abi);
    libibverbs::verbs(abi);
}

/// The part that needs only the kernel's headers.
pub fn kernel(abi: &mut Abi<'_>) {
    uverbs::user_verbs(abi);
    uverbs::ioctl(abi);
    uverbs::rdmavt(abi);
    rxe::rxe(abi);
    cm::user_cm(abi);
    legacy::uverbs(abi);
    legacy::ipath(abi);
    addresses::kernel(abi);
}

macro_rules! records {
    ($abi:ident; $($record:ty),*) => { $($abi.record::<$record>();)* };
}
use records;

/// Writes `value` at the start of `buf`, and returns its length.
fn put(buf: &mut [u8], value: &(impl IntoBytes + Immutable)) -> Option<usize> {
    value.write_to_prefix(buf).ok().map(|()| size_of_val(value))
}
