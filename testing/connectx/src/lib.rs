//! The stand-in for a ConnectX of `ib-bench`, under the mlx5 provider or stock libmlx5.
//!
//! The owner of an [`Adapter`] takes the WQEs and writes the CQEs. So a test decides what each
//! provider sees, and a benchmark keeps the adapter's work off the clock.
//!
//! A program that puts stock libmlx5 on it must have [`interpose!`].

#![allow(clippy::missing_errors_doc, clippy::missing_panics_doc, reason = "either fails the run")]

pub mod stock;

use std::ops::Deref;

use ib_bench::stand_in::connectx;
pub use ib_bench::stand_in::connectx::{Command, Receive, Send};
use ib_provider::Result;

/// Whose code drives the adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The mlx5 provider.
    Native,
    /// Stock libibverbs and libmlx5, under `ib-rdmacore`.
    Stock,
}

/// A [`connectx::Adapter`] that either [`Side`] can open. Its clones are the same device.
#[derive(Clone, Debug)]
pub struct Adapter(connectx::Adapter);

impl Adapter {
    /// As [`connectx::Adapter::new`].
    pub fn new(roce: bool) -> Result<Self> {
        connectx::Adapter::new(roce).map(Self)
    }

    /// As [`connectx::Adapter::with_thread_domains`].
    pub fn with_thread_domains(self) -> Result<Self> {
        self.0.with_thread_domains().map(Self)
    }
}

impl Deref for Adapter {
    type Target = connectx::Adapter;

    fn deref(&self) -> &connectx::Adapter {
        &self.0
    }
}
