//! The embedded device between real processes, none of them root.

mod contention;
mod crashes;
mod faults;
mod forks;
mod isolation;
mod rig;
mod scale;
mod stops;
mod transfers;
