//! The adapter of the ConnectX model.
//!
//! A ConnectX's rings lie in the program's own memory, where no other process can write. So each
//! CQ and each receive queue has a ring in the fabric too, and a [`Mirror`](ib_fabric::Mirror) that
//! copies between the two. Send WQEs are fetched by the [`Watcher`]'s thread, and posted to the
//! fabric as the first model's commands are.

mod clock;
mod context;
mod cq;
mod observer;
mod pace;
mod request;
mod rq;
mod sq;
mod watcher;

pub(crate) use clock::KHZ;
pub(crate) use context::{BF_REG_SIZE, Context};
pub(crate) use cq::{CqMirror, User};
pub(crate) use observer::{Observed, Observer};
pub(crate) use request::DMAC;
pub(crate) use rq::RqMirror;
pub(crate) use sq::Sender;
pub(crate) use watcher::Watcher;
