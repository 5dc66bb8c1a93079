//! Our files once they are open.

pub(crate) mod at;
pub(crate) mod cm;
pub(crate) mod directory;
pub(crate) mod events;
pub(crate) mod opening;
pub(crate) mod verbs;
