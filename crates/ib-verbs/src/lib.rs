//! RDMA verbs that are safe to post: owned buffers, queues that cannot overflow, and the
//! Linux uverbs ABI underneath.
//!
//! ```
//! use ib_verbs::{QpOptions, Request};
//! use std::time::Duration;
//!
//! let patience = Duration::from_secs(5);
//! let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
//! let mut alice = pd.create_connection(&QpOptions::rc())?;
//! let mut bob = pd.create_connection(&QpOptions::rc())?;
//! alice.connect(&bob.address()?)?;
//! bob.connect(&alice.address()?)?;
//!
//! // A post takes the buffer, and its completion gives it back.
//! bob.recv.post(pd.buffer(64)?)?;
//! alice.send.post(pd.register(b"hello".to_vec())?)?;
//! let hello = alice.send.wait(patience)?.finish()?;
//! assert_eq!(&bob.recv.wait(patience)?.finish()?[..], b"hello");
//!
//! // Memory that a peer may write lends no `&[u8]` until that access is revoked.
//! let inbox = pd.buffer(5)?.expose_writable()?;
//! alice.send.post(Request::write(hello, inbox.remote()))?;
//! alice.send.wait(patience)?.finish()?;
//! assert_eq!(&inbox.revoke()?[..], b"hello");
//! # Ok::<(), ib_verbs::Error>(())
//! ```
//!
//! # What safe code can rely on
//!
//! - **Buffers move.** A post moves a [`Buffer`] in. Its [`Completion`], a flush included, moves it
//!   back out, and a refused post hands it back in a [`Failure`]. `mem::forget` only leaks.
//! - **No queue overflows.** A post that could overflow the send queue, the receive queue or
//!   the CQ is refused as [`ErrorKind::Full`] before the device sees it.
//! - **Posts and polls are cheap.** They allocate nothing, take no lock and touch no reference
//!   count. That is why they take `&mut`: to share a queue between threads, put it in a mutex.
//!   Only a [`SharedBuffer`] is counted, and a refused request [keeps](Request::into_owned) what it
//!   had borrowed.
//! - **Memory is local by default.** Peers reach only [`RemoteReadable`] and [`RemoteWritable`].
//! - **Any drop order is safe.** Memory is freed once the device is done with it; if that cannot
//!   be established, it leaks.
//! - **A forked child is kept out.** Inherited objects give [`ErrorKind::Forked`], their drops do
//!   nothing, and opening the device afresh works. Whoever forks must keep the child from reading
//!   an inherited buffer that the parent goes on using: on the embedded device it may change.
//!
//! An object is destroyed by its drop, so `ibv_destroy_qp` and its like have no function here. For
//! any other name of libibverbs, search these pages.
//!
//! # Layers
//!
//! | Module | Holds |
//! |---|---|
//! | the root | the safe objects, from [`Device`] down |
//! | [`raw`] | the same by address and key, for GPU memory and foreign allocators |
//! | `ibv`, with the feature `rdmacore` | the terms on which objects are shared with C code |
//! | [`system`] | the kernel's devices and their files |
//! | [`abi`], [`codec`], [`state`] | the kernel's records, its commands and its state table, from `ib-uverbs` |
//!
//! Without the default `std` feature only the last row remains: no allocation and no `unsafe`.
//! To write a provider, see `ib-provider`.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(feature = "std"), no_std)]
#![cfg_attr(not(feature = "std"), forbid(unsafe_code))]
#![cfg_attr(not(feature = "std"), allow(rustdoc::broken_intra_doc_links))]

pub use ib_types::{Gid, Guid, Lid, LinkSpeed, LinkWidth, Mtu, PKey, Psn, QKey, Qpn, Rate};
pub use ib_uverbs::abi::{
    Access, EventType, LinkLayer, MwType, PhysState, PortState, QpState, QpType, WcOpcode, WcStatus,
};
pub use ib_uverbs::{abi, codec, state};

#[cfg(feature = "std")]
mod channel;
#[cfg(feature = "std")]
mod completion;
#[cfg(feature = "std")]
mod connection;
#[cfg(feature = "std")]
mod context;
#[cfg(feature = "std")]
mod control;
#[cfg(feature = "std")]
mod counters;
#[cfg(feature = "std")]
mod device;
#[cfg(feature = "rdmacore")]
pub mod ibv;
#[cfg(feature = "std")]
mod memory;
#[cfg(feature = "std")]
mod object;
#[cfg(feature = "std")]
mod options;
#[cfg(feature = "std")]
mod paths;
#[cfg(feature = "std")]
mod pd;
#[cfg(feature = "std")]
mod queue;
#[cfg(feature = "std")]
pub mod raw;
#[cfg(feature = "std")]
mod tracker;
#[cfg(feature = "std")]
mod window;

#[cfg(feature = "std")]
pub use ib_provider::{
    Capacity, DeviceAttributes, Error, ErrorKind, Event, EventSource, Failure, GidEntry, GidKind,
    GidOwner, GlobalRoute, Grh, Notify, ObjectId, Origin, Path, PortAttributes, QpAddress,
    QpChange, QpStatus, Quirks, RemoteBuffer, Result, SrqStatus, system,
};

#[cfg(feature = "std")]
pub use self::{
    channel::CompletionChannel,
    completion::Completion,
    connection::{Connection, Receiver, Sender},
    context::Context,
    control::QpControl,
    counters::{Counters, QueueCounters},
    device::Device,
    memory::{Buffer, ExposedBytes, Grant, SharedBuffer},
    memory::{RemoteReadable, RemoteWritable, WindowMemory},
    options::QpOptions,
    pd::{AddressHandle, ProtectionDomain},
    queue::{CompletionQueue, Deferred, Payload, Receive, Request},
    queue::{QueuePair, RecvQueue, SendQueue, SharedReceiveQueue},
    raw::cq::CqOptions,
    window::Window,
};
