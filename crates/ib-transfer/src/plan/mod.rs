//! A transfer's ranges as work requests: neighbours merged, and split where they must be.

mod part;
mod ranges;
mod whole;

pub(crate) use part::{Chunk, Part};
pub(crate) use whole::Plan;
