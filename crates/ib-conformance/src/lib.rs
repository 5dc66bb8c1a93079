#![doc = include_str!("../README.md")]

mod cases;
mod departures;
mod fixture;
mod isolate;
pub mod preflight;
mod report;
mod subject;
mod suite;
mod verdict;

pub use departures::Departure;
#[doc(no_inline)]
pub use ib_soft::{Fabric, Model};
#[doc(no_inline)]
pub use ib_verbs::Device;
pub use report::{CaseResult, Report, Status};
pub use subject::Driver;
pub use suite::{Suite, case_names};
