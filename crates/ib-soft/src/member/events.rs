//! Getting events from the process that causes them to the file that the program reads.
//!
//! Whoever causes an event marks it in the object's shared record and flags the object. The owner
//! then collects it: at once if it caused the event itself, and otherwise on its responder thread.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use ib_provider::uverbs::EventFile;
use ib_verbs::abi::{AsyncEventDesc, EventType};
use ib_verbs::{Error, Result};
use nix::sys::eventfd::{EfdFlags, EventFd};
use zerocopy::IntoBytes;

use super::{Node, lock};
use crate::shared::records::{Hub, Kind, PORT_DOWN};
use crate::wire::cq::FIRED;
use crate::{PORT, limits};

/// An object with events: its kind and its index.
type Source = (Kind, u32);

/// A context's asynchronous events, or a completion channel. Its eventfd is set while it has any.
pub(crate) struct EventQueue {
    signal: EventFd,
    state: Mutex<Queued>,
}

#[derive(Default)]
struct Queued {
    /// A completion event is the first 8 bytes of such a record.
    events: VecDeque<(Option<Source>, AsyncEventDesc)>,
    /// How many of each object's events have been read, which its destroy reports.
    read: HashMap<Source, u32>,
}

impl EventQueue {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let signal = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let signal = signal.map_err(|errno| Error::from_errno(errno as i32))?;
        Ok(Arc::new(Self { signal, state: Mutex::default() }))
    }

    fn push(&self, source: Option<Source>, element: u64, event_type: EventType) {
        let mut state = lock(&self.state);
        state.events.push_back((source, AsyncEventDesc { element, event_type, reserved: 0 }));
        let _ = self.signal.write(1);
    }

    fn settle(&self, state: &Queued) {
        if state.events.is_empty() {
            let _ = self.signal.read();
        }
    }

    /// Drops an object's unread events, and counts those that were read.
    fn forget(&self, source: Source) -> u32 {
        let mut state = lock(&self.state);
        if !state.events.is_empty() {
            state.events.retain(|(from, _)| *from != Some(source));
            self.settle(&state);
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
        self.settle(&state);
        out.copy_from_slice(&event.as_bytes()[..out.len()]);
        Ok(true)
    }
}

/// Where one object's events go.
pub(crate) struct Route {
    pub(crate) user_handle: u64,
    pub(crate) events: Arc<EventQueue>,
    pub(crate) channel: Option<Arc<EventQueue>>,
}

/// The routes of all of a process's objects and contexts.
pub(crate) struct Switchboard(Mutex<Routes>);

struct Routes {
    objects: HashMap<Source, Route>,
    contexts: Vec<Weak<EventQueue>>,
    port_changes: u32,
    /// What the contexts were last told of the port.
    is_up: bool,
    removed: bool,
}

impl Switchboard {
    pub(super) fn new(hub: &Hub) -> Self {
        let port_changes = hub.port_changes.load(Relaxed);
        Self(Mutex::new(Routes {
            objects: HashMap::new(),
            contexts: Vec::new(),
            port_changes,
            is_up: port_changes.is_multiple_of(2),
            removed: false,
        }))
    }

    pub(crate) fn add_context(&self, events: &Arc<EventQueue>) {
        let contexts = &mut lock(&self.0).contexts;
        contexts.retain(|context| context.strong_count() > 0);
        contexts.push(Arc::downgrade(events));
    }

    pub(crate) fn connect(&self, source: Source, route: Route) {
        lock(&self.0).objects.insert(source, route);
    }

    /// Ends an object's events, and counts the asynchronous and the completion events read.
    pub(crate) fn disconnect(&self, source: Source) -> (u32, u32) {
        let Some(Route { events, channel, .. }) = lock(&self.0).objects.remove(&source) else {
            return (0, 0);
        };
        (events.forget(source), channel.map_or(0, |channel| channel.forget(source)))
    }
}

impl Node {
    /// Queues what is marked on one of this process's objects.
    pub(crate) fn collect(&self, kind: Kind, index: u32) {
        let (tables, source) = (self.tables(), Some((kind, index)));
        let routes = lock(&self.switchboard.0);
        let events = tables.events(kind, index).take();
        let fired =
            kind == Kind::Cq && tables.cq(index).notify.fetch_and(!FIRED, AcqRel) & FIRED != 0;
        let Some(route) = routes.objects.get(&(kind, index)) else {
            return;
        };
        events.for_each(|event| route.events.push(source, route.user_handle, event));
        if let Some(channel) = route.channel.as_ref().filter(|_| fired) {
            channel.push(source, route.user_handle, EventType::default());
        }
        if kind == Kind::Qp {
            self.agenda.add(index, Instant::now());
        }
    }

    /// Tells every context of each change to the port or the device since the last call.
    pub(crate) fn collect_port_events(&self) {
        let mut routes = lock(&self.switchboard.0);
        let announce = |routes: &Routes, element: u8, event| {
            let contexts = routes.contexts.iter().filter_map(Weak::upgrade);
            contexts.for_each(|events| events.push(None, element.into(), event));
        };
        loop {
            let is_up = routes.port_changes.is_multiple_of(2)
                && self.record().outage.load(Relaxed) < PORT_DOWN;
            if std::mem::replace(&mut routes.is_up, is_up) != is_up {
                let event = if is_up { EventType::PORT_ACTIVE } else { EventType::PORT_ERR };
                announce(&routes, PORT, event);
            }
            if routes.port_changes == self.space.hub().port_changes.load(Relaxed) {
                break;
            }
            routes.port_changes = routes.port_changes.wrapping_add(1);
        }
        if self.is_removed() && !std::mem::replace(&mut routes.removed, true) {
            announce(&routes, 0, EventType::DEVICE_FATAL);
            self.cm.remove_device(self);
            let qps =
                (0..limits::QUEUE_PAIRS).filter(|&qp| routes.objects.contains_key(&(Kind::Qp, qp)));
            qps.for_each(|qp| self.agenda.add(qp, Instant::now()));
        }
    }
}
