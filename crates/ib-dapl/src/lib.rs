//! uDAPL in safe Rust: adapters, endpoints and event dispatchers over any RDMA device.
//!
//! Whatever happens, from a request for a connection to the end of a transfer, is an [`Event`] on a
//! [`Dispatcher`]. The peer may be any program on Linux's DAPL with its `cma` provider.
//!
//! ```
//! use ib_dapl::{Adapter, EndpointAttributes};
//! use std::time::Duration;
//!
//! const WAIT: Duration = Duration::from_secs(10);
//!
//! // With hardware: `ibkit::Devices::system().manager()?`, and an interface such as "ib0".
//! let adapter = Adapter::open(&ib_soft::Fabric::private()?.manager(), "lo")?;
//! let zone = adapter.create_zone()?;
//!
//! // The server posts a receive, and listens on a free qualifier.
//! let mut server_events = adapter.create_dispatcher(16)?;
//! let server = zone.create_endpoint(&EndpointAttributes::new(), &mut server_events)?;
//! server.post_recv(&mut server_events, zone.allocate(64)?, 1)?;
//! let service = adapter.listen(0, &server_events)?;
//!
//! // The client connects, and sends once it has been accepted.
//! let mut client_events = adapter.create_dispatcher(16)?;
//! let client = zone.create_endpoint(&EndpointAttributes::new(), &mut client_events)?;
//! client.connect(adapter.address(), service.qualifier(), b"", WAIT)?;
//! server_events.wait(WAIT)?.into_request()?.accept(&server, b"")?;
//! client_events.wait(WAIT)?.into_established()?;
//! client.post(&mut client_events, zone.register(b"hello".into())?, 2)?;
//!
//! // A post takes a buffer and a cookie, and its completion gives both back.
//! server_events.wait(WAIT)?.into_established()?;
//! let received = server_events.wait(WAIT)?.into_completion()?;
//! assert_eq!(received.cookie(), 1);
//! assert_eq!(&received.finish()?[..], b"hello");
//! client.disconnect(&mut client_events, WAIT)?;
//! # Ok::<(), ib_dapl::Error>(())
//! ```
//!
//! # DAT's objects
//!
//! | DAT | Here | Made by |
//! |---|---|---|
//! | `dat.conf` | [`Registry`] | [`Registry::load`] |
//! | IA | [`Adapter`] | [`Adapter::open`] |
//! | PZ | [`Zone`] | [`Adapter::create_zone`] |
//! | LMR | [`Buffer`] to post, [`Region`] for peers | [`Zone::allocate`], [`Zone::expose`] |
//! | RMR | [`Window`] | [`Region::create_window`] |
//! | EVD | [`Dispatcher`] | [`Adapter::create_dispatcher`] |
//! | CNO | [`Notifier`] | [`Notifier::new`] |
//! | EP | [`Endpoint`] | [`Zone::create_endpoint`] |
//! | SRQ | [`SharedQueue`] | [`Zone::create_shared_queue`] |
//! | PSP, CR | [`ServicePoint`], [`ConnectionRequest`] | [`Adapter::listen`] |
//!
//! Each call has its C name as a doc alias. A drop frees an object, and any order will do.
//!
//! # Threads
//!
//! A post borrows its dispatcher as `&mut`, so neither it nor the completion takes a lock. To send
//! and receive on two threads, share the endpoint and give it [two dispatchers](Dispatchers).
//!
//! The connection manager's thread carries connections forward whatever the program is doing.

#![forbid(unsafe_code)]

mod adapter;
mod cm;
mod codes;
mod dispatcher;
mod endpoint;
mod error;
mod event;
mod event_queue;
mod ids;
mod lock;
mod region;
mod registry;
mod request;
mod service;
mod shared_queue;
mod transfer;
mod window;
mod zone;

#[doc(no_inline)]
pub use ib_cm::Manager;
#[doc(no_inline)]
pub use ib_verbs::{Buffer, EventType, Payload, RemoteBuffer};

pub use self::{
    adapter::{Adapter, AdapterAttributes, AdapterInfo},
    codes::{CompletionFlags, EndpointState, EventNumber, Operation, Privileges},
    codes::{ReturnSubtype, ReturnType, Status},
    dispatcher::{Dispatcher, Notifier},
    endpoint::{Dispatchers, Endpoint, EndpointAttributes},
    error::{Error, Failure, Result},
    event::{AsyncEvent, ConnectionEvent, Event, Subject},
    event_queue::Waker,
    ids::{DispatcherId, EndpointId, SharedQueueId},
    region::Region,
    registry::{Entry, Registry},
    request::ConnectionRequest,
    service::ServicePoint,
    shared_queue::SharedQueue,
    transfer::{Completion, Transfer},
    window::Window,
    zone::Zone,
};
