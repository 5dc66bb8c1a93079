//! The `transfer` test: scattered pages through [`ibkit::transfer`], one transfer at a time.
//!
//! Each side has one region, and a message is one page of it. The leader writes its pages to the
//! follower's, or reads them from there, in the order of a [shuffle].

mod memory;
mod mover;
mod rails;
mod shuffle;
mod tunnel;

pub(super) use self::mover::{Carried, End};
pub(super) use self::rails::Rails;
