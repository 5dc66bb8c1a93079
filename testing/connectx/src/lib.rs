//! A kernel and a ConnectX that do nothing unasked, under the mlx5 provider or stock libmlx5.
//!
//! An [`Adapter`] answers commands and remembers where the queues are. It has no thread and moves
//! no bytes: its owner takes the WQEs and writes the CQEs. So a test decides what each provider
//! sees, and a benchmark keeps the adapter's work off the clock. It shares only the layouts with
//! the embedded device's model.
//!
//! A program that puts stock libmlx5 on it must have [`interpose!`].

mod adapter;
mod commands;
mod rings;
pub mod stock;

pub use adapter::{Adapter, Side};
pub use commands::Command;
pub use rings::{Receive, Send};
