//! Connections for queue pairs that the caller makes, on InfiniBand, RoCE and iWARP alike.
//!
//! [`Connection`](crate::Connection) and uDAPL's endpoints are built on this. Use it for a queue
//! pair that has a shared CQ or SRQ, or is on the raw layer.
//!
//! | Side | Steps |
//! |---|---|
//! | active | [`Resolved::new`], [`Resolved::connect`], the [`Handshake`] |
//! | passive | [`Service::bind`], [`Service::wait`], [`Request::accept`], the [`Handshake`] |
//!
//! ```
//! use ib_cm::link::Resolved;
//! use ib_cm::{Options, Params};
//!
//! # let manager = ib_soft::Fabric::private()?.manager();
//! # let mut listener = manager.listen("127.0.0.1:0", &Options::new())?;
//! # let address = listener.local_addr();
//! # let accepting = std::thread::spawn(move || listener.accept());
//! let peer = Resolved::wait(&manager, address, &Options::new())?;
//! let mut cq = peer.context().create_cq(128)?;
//! let qp = peer.context().create_pd()?.create_qp(&peer.qp_options()?, &mut cq)?;
//! let link = peer.connect(qp.shared_control(), &Params::new(qp.number()))?.wait()?;
//! assert_eq!(link.peer_addr(), address);
//! # accepting.join().unwrap()?;
//! # Ok::<(), ib_cm::Error>(())
//! ```
//!
//! The futures need no runtime, since the manager's thread wakes them and keeps their time. Of the
//! [`Options`](crate::Options), those that size the queues play no part here.

mod by_gid;
mod end;
mod established;
mod handshake;
mod request;
mod resolve;
mod service;

pub use self::end::{End, NOWHERE, about};
pub use self::established::Link;
pub use self::handshake::Handshake;
pub(crate) use self::handshake::padded;
pub use self::request::Request;
pub use self::resolve::Resolved;
pub use self::service::Service;
pub use crate::id::check_data;
pub use crate::target::{first_success, target_address};
pub use crate::watcher::{CqWaker, Executor, Timer};
