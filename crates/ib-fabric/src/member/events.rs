//! Getting events from the process that causes them to the file that the program reads.
//!
//! Whoever causes an event marks it in the object's shared record and flags the object. The owner
//! then collects it: at once if it caused the event itself, and otherwise on its responder thread.

use std::collections::{HashMap, VecDeque};
use std::fmt::Debug;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, Weak};

use ib_provider::uverbs::EventFile;
use ib_provider::{Error, Result};
use ib_sys::lock;
use ib_uverbs::abi::{AsyncEventDesc, EventType};
use nix::sys::eventfd::{EfdFlags, EventFd};
use zerocopy::IntoBytes;

use crate::limits;
use crate::port::Port;
use crate::shared::{ADAPTERS, FIRED, Header, Kind, MemberRecord, REMOVED, Tables, futex};

/// An object with events: its kind and its index.
type Source = (Kind, u32);

/// A context's asynchronous events, or a completion channel. Its eventfd is set while it has any.
#[derive(Debug)]
pub struct EventQueue {
    signal: EventFd,
    state: Mutex<Queued>,
}

#[derive(Debug, Default)]
struct Queued {
    /// A completion event is the first 8 bytes of such a record.
    events: VecDeque<(Option<Source>, AsyncEventDesc)>,
    /// How many of each object's events have been read, which its destroy reports.
    read: HashMap<Source, u32>,
}

impl EventQueue {
    /// An empty queue.
    ///
    /// # Errors
    ///
    /// `Exhausted` if the process has no descriptor left.
    pub fn new() -> Result<Arc<Self>> {
        let signal = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let signal = signal.map_err(std::io::Error::from)?;
        Ok(Arc::new(Self { signal, state: Mutex::default() }))
    }

    fn push(&self, source: Option<Source>, element: u64, event_type: EventType) {
        let mut state = lock(&self.state);
        state.events.push_back((source, AsyncEventDesc { element, event_type, reserved: 0 }));
        let _ = self.signal.write(1);
    }

    fn clear_if_empty(&self, state: &Queued) {
        if state.events.is_empty() {
            let _ = self.signal.read();
        }
    }

    /// Drops an object's unread events, and counts those that were read.
    fn forget(&self, source: Source) -> u32 {
        let mut state = lock(&self.state);
        if !state.events.is_empty() {
            state.events.retain(|(from, _)| *from != Some(source));
            self.clear_if_empty(&state);
        }
        state.read.remove(&source).unwrap_or(0)
    }
}

impl AsFd for EventQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signal.as_fd()
    }
}

impl EventFile for EventQueue {
    fn read_event(&self, out: &mut [u8]) -> Result<bool> {
        if out.len() > size_of::<AsyncEventDesc>() {
            return Err(Error::from_errno(libc::EINVAL));
        }
        let mut state = lock(&self.state);
        let Some((source, event)) = state.events.pop_front() else {
            return Ok(false);
        };
        if let Some(source) = source {
            *state.read.entry(source).or_default() += 1;
        }
        self.clear_if_empty(&state);
        out.copy_from_slice(&event.as_bytes()[..out.len()]);
        Ok(true)
    }
}

/// Where one object's events go.
#[derive(Debug)]
pub struct EventRoute {
    /// What each event carries to name the object.
    pub user_handle: u64,
    /// The queue for its asynchronous events.
    pub events: Arc<EventQueue>,
    /// The queue for a CQ's completion events.
    pub channel: Option<Arc<EventQueue>>,
    /// What copies a queue's entries, unless the program uses the fabric's ring itself.
    pub mirror: Option<Arc<dyn Mirror>>,
}

impl EventRoute {
    /// A route with no channel and no mirror.
    pub fn new(user_handle: u64, events: Arc<EventQueue>) -> Self {
        Self { user_handle, events, channel: None, mirror: None }
    }
}

/// Copies between a ring of the fabric's and one in the program's own memory, which no other
/// process can reach.
///
/// A CQ's is called after each CQE. A receive queue's is called before a message is turned away for
/// lack of a receive, before an SRQ's limit is judged, and before a flush.
pub trait Mirror: Debug + Send + Sync {
    /// Catches up. It must neither call the fabric nor wait for another process. It is not called
    /// once its queue has been destroyed.
    fn sync(&self) -> Signals;
}

/// The events that a CQ's [`Mirror`] asks for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signals {
    /// A completion event.
    pub completion: bool,
    /// `CQ_ERR`, after which the CQ takes no more CQEs.
    pub overflow: bool,
}

/// The routes of all of a process's objects and contexts.
pub(crate) struct EventRouter(Mutex<Routes>);

#[derive(Default)]
struct Routes {
    objects: HashMap<Source, EventRoute>,
    /// Each context's events, and its port.
    contexts: Vec<(Weak<EventQueue>, Port)>,
    ports: [Reported; ADAPTERS],
    removed: bool,
}

/// What the contexts of one adapter have been told of its port.
#[derive(Default)]
struct Reported {
    /// How many of the fabric's changes to it.
    changes: u32,
    is_up: bool,
}

impl EventRouter {
    pub(super) fn new(header: &Header) -> Self {
        let ports = std::array::from_fn(|adapter| {
            let changes = header.port_changes(adapter as u8);
            Reported { changes, is_up: changes.is_multiple_of(2) }
        });
        Self(Mutex::new(Routes { ports, ..Routes::default() }))
    }

    pub(crate) fn add_context(&self, events: &Arc<EventQueue>, port: Port) {
        let contexts = &mut lock(&self.0).contexts;
        contexts.retain(|(context, _)| context.strong_count() > 0);
        contexts.push((Arc::downgrade(events), port));
    }

    pub(crate) fn connect(&self, tables: &Tables, source: Source, route: EventRoute) {
        // This drops any event left from the index's last use, since there is no route yet.
        self.collect(tables, source);
        lock(&self.0).objects.insert(source, route);
    }

    /// Ends an object's events, and counts the asynchronous and the completion events read.
    pub(crate) fn disconnect(&self, source: Source) -> (u32, u32) {
        let Some(EventRoute { events, channel, .. }) = lock(&self.0).objects.remove(&source) else {
            return (0, 0);
        };
        (events.forget(source), channel.map_or(0, |channel| channel.forget(source)))
    }

    /// Queues what is marked on one of this process's objects, and says whether that exists.
    pub(super) fn collect(&self, tables: &Tables, (kind, index): Source) -> bool {
        let (routes, source) = (lock(&self.0), Some((kind, index)));
        let route = routes.objects.get(&(kind, index));
        let mirror = route.and_then(|route| route.mirror.as_deref());
        let fired = match kind {
            Kind::Cq => collect_cq(tables, index, mirror),
            Kind::Rq => {
                // Pairs with a requester's `asked`, and with its look at `served`.
                let (rq, asked) = (tables.rq(index), tables.rq(index).asked.load(Acquire));
                mirror.map(Mirror::sync);
                if rq.served.swap(asked, Release) != asked {
                    futex::wake(&rq.served);
                }
                false
            }
            Kind::Qp => false,
        };
        let events = tables.events(kind, index).take();
        let Some(route) = route else { return false };
        events.for_each(|event| route.events.push(source, route.user_handle, event));
        if let Some(channel) = route.channel.as_ref().filter(|_| fired) {
            channel.push(source, route.user_handle, EventType::default());
        }
        true
    }

    /// Tells every context of each change to its port or the device since the last call. If the
    /// device has just gone, `removed` gets the indices of the queue pairs.
    pub(super) fn collect_port_events(
        &self,
        header: &Header,
        own: &MemberRecord,
        removed: impl FnOnce(Vec<u32>),
    ) {
        let routes = &mut *lock(&self.0);
        let contexts = routes.contexts.iter().filter_map(|(it, port)| Some((it.upgrade()?, *port)));
        for (adapter, told) in (0..).zip(&mut routes.ports) {
            loop {
                let is_up =
                    told.changes.is_multiple_of(2) && own.outage_of(adapter) & !REMOVED == 0;
                if std::mem::replace(&mut told.is_up, is_up) != is_up {
                    let event = if is_up { EventType::PORT_ACTIVE } else { EventType::PORT_ERR };
                    contexts
                        .clone()
                        .filter(|(_, port)| port.adapter % limits::ADAPTERS == adapter)
                        .for_each(|(events, port)| events.push(None, port.number.into(), event));
                }
                if told.changes == header.port_changes(adapter) {
                    break;
                }
                told.changes = told.changes.wrapping_add(1);
            }
        }
        if own.outage.load(Relaxed) & REMOVED != 0 && !std::mem::replace(&mut routes.removed, true)
        {
            contexts.for_each(|(events, _)| events.push(None, 0, EventType::DEVICE_FATAL));
            removed(routes.objects.keys().filter(|it| it.0 == Kind::Qp).map(|it| it.1).collect());
        }
    }
}

/// Whether a CQ has a completion event to give.
fn collect_cq(tables: &Tables, index: u32, mirror: Option<&dyn Mirror>) -> bool {
    let (cq, signals) = (tables.cq(index), mirror.map(Mirror::sync).unwrap_or_default());
    if signals.overflow && cq.overflowed.swap(1, Relaxed) == 0 {
        tables.events(Kind::Cq, index).insert(EventType::CQ_ERR);
    }
    cq.notify.fetch_and(!FIRED, AcqRel) & FIRED != 0 || signals.completion
}
