//! The tests of the modules in [`ON_ANY_DEVICE`] run on the embedded device, and [`kernel`] runs
//! them again on Soft-RoCE and Soft-iWARP.

mod adapters;
mod connections;
mod dispatchers;
mod entry_points;
mod faults;
mod kernel;
mod memory;
mod numbers;
mod registry;
mod rig;
mod shared_queues;
mod transfers;

const ON_ANY_DEVICE: [&str; 6] =
    ["adapters::", "connections::", "dispatchers::", "memory::", "shared_queues::", "transfers::"];
