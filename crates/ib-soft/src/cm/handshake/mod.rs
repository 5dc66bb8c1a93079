//! Connecting and disconnecting, as the InfiniBand CM does it.

mod answers;
mod arrivals;
mod request;
mod stages;
