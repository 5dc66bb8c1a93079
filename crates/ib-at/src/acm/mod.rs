//! Routes and paths from ibacm, the daemon that caches them for all of a host's programs.
//!
//! [`abi`] has its messages, and needs no `std`. `Acm` asks the daemon, and `Acm::or` makes that
//! a source for a resolver.

pub mod abi;
#[cfg(feature = "std")]
mod client;
#[cfg(feature = "std")]
mod socket;
#[cfg(feature = "std")]
mod source;

#[cfg(feature = "std")]
pub use self::{
    client::{Acm, Answer},
    source::AcmFirst,
};
