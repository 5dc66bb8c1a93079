//! The short way through a post, for requests that succeed at once.
//!
//! It takes its guards once for the whole post. It makes the same [checks](super::protection) as
//! the queued path, but never fails a request or waits for a process. At the first that it cannot
//! finish it *declines*, with `None`, and that request and the rest are queued and start again.
//! What it may have done by then can be done twice: a copy, but no atomic and no completion.

mod batch;
mod messages;
pub(super) mod route;
mod runs;
