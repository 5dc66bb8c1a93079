//! What the tests of RDMA programs need around them.
//!
//! | Module | Gives a test |
//! |---|---|
//! | [`needs`], [`require!`] | a counted skip where this machine lacks something |
//! | [`guest`], [`kernel`] | virtual machines with Soft-RoCE, Soft-iWARP and rdmavt devices |
//! | [`subnet`] | a simulated subnet under OpenSM |
//! | [`ibacm`] | the ibacm daemon on that subnet |
//! | [`pyverbs`] | rdma-core's Python tests |
//! | [`published`] | the source of a crate of the registry |
//! | [`built`] | a binary or an example of the workspace, up to date |
//! | [`generated`] | a check that a table in the docs is what the code generates |
//! | [`apt`], [`conda`], [`foreign`], [`cache`] | packages, other targets, and a place to keep them |

#![allow(clippy::missing_errors_doc, clippy::missing_panics_doc, reason = "either fails the run")]
#![forbid(unsafe_code)]

pub mod apt;
pub mod built;
pub mod cache;
pub mod conda;
pub mod foreign;
pub mod generated;
pub mod guest;
pub mod ibacm;
pub mod kernel;
pub mod needs;
pub mod perftest;
pub mod process;
pub mod published;
pub mod pyverbs;
pub mod subnet;
