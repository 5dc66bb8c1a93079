//! Registered memory, and who owns which of its bytes.

mod builder;
pub mod kind;
mod pool;
mod region;
mod registration;
mod span;

pub use builder::RegionBuilder;
pub use pool::{Page, Pool};
pub use region::Region;
pub(crate) use registration::Registration;
pub(crate) use span::Span;
pub use span::{Destination, Source};
