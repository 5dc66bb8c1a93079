//! The kernel's half of rdma_cm: ids, ports, and the exchange that sets a connection up.
//!
//! Ports are entries in the fabric's file. Messages go over one socket for each pair of processes,
//! so a peer's death shows as a hang-up and nothing has to poll for it.

mod addressing;
mod by_gid;
mod exchange;
mod file;
mod handshake;
mod ids;
mod links;
mod message;
mod multicast;
mod queries;
mod service;
mod service_records;

pub(crate) use file::CmFile;
