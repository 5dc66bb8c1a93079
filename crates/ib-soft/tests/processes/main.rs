//! The embedded device between real processes, none of them root.

mod adapters;
mod aims;
mod chaos;
mod connectx;
mod contention;
mod costs;
mod crashes;
mod faults;
mod forks;
mod isolation;
mod late_reads;
mod limits;
mod looped;
mod managed;
mod partitions;
mod paths;
mod reports;
mod rig;
mod scale;
mod stops;
mod successors;
mod transfers;
mod turns;
mod wire;
