//! `ibkit run`, as a user who is not root.

#![cfg(preload)]

mod by_gid;
mod calls;
mod checkers;
mod connectx;
mod faults;
mod fifos;
mod job;
mod loading;
mod matrix;
mod middleware;
mod models;
mod native;
mod options;
mod outages;
mod perftest;
mod processes;
mod providers;
#[path = "../quantities/mod.rs"]
mod quantities;
mod rig;
mod starting;
mod stock;
