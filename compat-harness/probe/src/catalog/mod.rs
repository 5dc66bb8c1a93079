//! Everything that ibkit declares of C's. A new record takes one name in its header's list.

mod addresses;
mod cm;
mod commands;
mod common;
mod connectx;
mod legacy;
mod libibverbs;
mod rdmacore;
mod rxe;
mod uverbs;

use crate::Abi;

/// The whole catalogue.
pub fn all(abi: &mut Abi<'_>) {
    kernel(abi);
    libibverbs::verbs(abi);
    rdmacore::verbs(abi);
    connectx::rings(abi);
}

/// The part that needs only the kernel's headers.
pub fn kernel(abi: &mut Abi<'_>) {
    uverbs::user_verbs(abi);
    uverbs::ioctl(abi);
    uverbs::rdmavt(abi);
    rxe::rxe(abi);
    connectx::commands(abi);
    cm::user_cm(abi);
    legacy::uverbs(abi);
    legacy::ipath(abi);
    addresses::kernel(abi);
}
