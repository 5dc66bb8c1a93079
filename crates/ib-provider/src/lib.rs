//! What it takes to put an adapter under `ib-verbs`.
//!
//! A [`Provider`] carries out verbs on [`Handle`]s, and gives each queue an end of its own:
//! [`PostSend`], [`PostRecv`], [`Completions`] and [`ArmCq`]. One that speaks the kernel's commands
//! need only be a [`uverbs::Driver`]. The traits are `unsafe` because the safe objects lend memory
//! out again on their word.
//!
//! | An adapter that has | Uses |
//! |---|---|
//! | queues that the kernel allocates | [`uverbs::Client::map`] and [`ring`] |
//! | queues in the process's own memory | [`Mapping::for_queue`] and [`uverbs::Client::keep`] |
//! | doorbells | [`Doorbell`] and [`barrier`] |
//! | CQEs in a format of its own | [`PollCq`] |
//! | no queue in user space | [`uverbs::Client::send_commands`] and the like |
//!
//! ```
//! use ib_provider::{Completions, PollCq, Result, abi::Wc};
//!
//! /// Translates an adapter's CQEs, which here hold nothing but a `wr_id`.
//! struct Poller(std::vec::IntoIter<u64>);
//!
//! // SAFETY: it reports each CQE once.
//! unsafe impl PollCq for Poller {
//!     fn poll(&mut self, out: &mut [Wc]) -> Result<usize> {
//!         let translate = |(wc, wr_id): (&mut Wc, _)| *wc = Wc { wr_id, ..Wc::default() };
//!         Ok(out.iter_mut().zip(&mut self.0).map(translate).count())
//!     }
//! }
//!
//! let (mut cq, mut wcs) = (Completions::calls(Poller(vec![7].into_iter())), [Wc::default(); 4]);
//! assert_eq!((cq.poll(&mut wcs)?, wcs[0].wr_id), (1, 7));
//! # Ok::<(), ib_provider::Error>(())
//! ```
//!
//! [`uverbs::Driver`] shows a whole provider, and [`system`] lists the kernel's devices. Without
//! the default `std` feature, [`ring`], [`barrier`] and [`RecvRequest`] remain.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(feature = "std"), no_std, allow(rustdoc::broken_intra_doc_links))]

pub mod barrier;
mod receive;
pub mod ring;

pub use ib_types::{Gid, Guid, Lid, LinkSpeed, LinkWidth, Mtu, PKey, Psn, QKey, Qpn, Rate};
pub use ib_uverbs::{abi, codec};
pub use receive::RecvRequest;

#[cfg(feature = "std")]
mod attributes;
#[cfg(feature = "std")]
mod batch;
#[cfg(feature = "std")]
mod cq;
#[cfg(feature = "std")]
pub mod dispatcher;
#[cfg(feature = "std")]
mod doorbell;
#[cfg(feature = "std")]
mod ends;
#[cfg(feature = "std")]
mod error;
#[cfg(feature = "std")]
mod event;
#[cfg(feature = "std")]
mod failure;
#[cfg(feature = "std")]
mod handle;
#[cfg(feature = "std")]
pub mod memlock;
#[cfg(feature = "std")]
mod quirks;
#[cfg(feature = "std")]
mod request;
#[cfg(feature = "std")]
mod specs;
#[cfg(feature = "std")]
pub mod system;
#[cfg(feature = "std")]
pub mod uverbs;
#[cfg(feature = "std")]
mod verbs;

#[cfg(feature = "std")]
pub use {
    attributes::*,
    batch::{PlainRequest, SendBatch, WriteReceives, WriteSends},
    cq::{Completions, CqeBuffer, Cqes, PollCq},
    doorbell::Doorbell,
    ends::{ArmCq, Notify, PostRecv, PostSend, replace_end},
    error::{Error, ErrorKind, Result},
    event::{Event, EventSource, Events},
    failure::Failure,
    handle::{Handle, ObjectId, ObjectKind},
    ib_sys::Mapping,
    quirks::Quirks,
    request::{Binding, Operation, Refusal, SendRequest},
    specs::{CqSpec, MrSpec, NewCq, NewMr, NewQp, NewSrq, QpSpec, SrqSpec},
    verbs::Provider,
};

/// Tells the compiler that the branch which calls it is seldom taken.
#[cold]
#[inline]
pub fn rarely() {}
