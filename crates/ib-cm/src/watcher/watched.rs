//! The watcher's event channel, and the ids on it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use ib_sys::{lock, spawn_service};
use ib_types::Gid;
use ib_verbs::{Error, QpControl, Result};

use super::id_state::IdState;
use super::reactor::{Reactor, Source};
use crate::abi::SockaddrIb;
use crate::host::{Adapter, DeviceKey};
use crate::{Address, Event, EventChannel, EventKind, Id, IdKey, PortSpace, Route};

/// Hands each event to its id's state.
#[derive(Debug)]
pub(crate) struct Events {
    pub(crate) reactor: Arc<Reactor>,
    pub(super) channel: EventChannel,
    states: Mutex<HashMap<IdKey, Arc<IdState>>>,
    /// An id on each device that the manager has open, there only to hear of its removal. Drivers
    /// that cannot disassociate a context, such as rxe and siw, wait until it has been closed.
    monitors: Mutex<HashMap<DeviceKey, Id>>,
}

impl Events {
    pub(super) fn new(channel: EventChannel, reactor: Arc<Reactor>) -> Result<Arc<Self>> {
        let (states, monitors) = Default::default();
        let events = Arc::new(Self { reactor, channel, states, monitors });
        events.reactor.add(&events)?;
        Ok(events)
    }

    /// Nobody would hear of a disconnection any more, so everything ends now.
    pub(super) fn end_all(&self, error: &Error) {
        let states: Vec<_> = lock(&self.states).values().cloned().collect();
        states.iter().for_each(|state| state.end(error.clone()));
    }

    /// Whether a device that has been removed can come back.
    pub(crate) fn has_discovery(&self) -> bool {
        lock(&self.channel.host().discovery).is_some()
    }

    fn monitor(&self, route: &Route) -> Option<()> {
        let (key, source) = (route.device_key()?, route.source?);
        if let Entry::Vacant(place) = lock(&self.monitors).entry(key) {
            let id = self.channel.create_id(PortSpace::UDP).ok()?;
            let address = match source {
                Address::Ip(_) => source.with_port(0),
                Address::Ib(it) => datagram_address(it.sib_addr, it.sib_pkey.get()),
            };
            id.bind(address).ok()?;
            let bound = id.route().ok().filter(|it| it.device_key() == Some(key))?;
            id.adapter(&bound).ok()?;
            place.insert(id);
        }
        Some(())
    }
}

/// A GID with port 0, for an id in the UDP port space.
pub(super) fn datagram_address(gid: Gid, pkey: u16) -> Address {
    SockaddrIb { sib_pkey: pkey.into(), ..SockaddrIb::new(gid, PortSpace::UDP, 0) }.into()
}

impl Source for Events {
    fn fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    fn read(&self) -> Result<()> {
        let event = self.channel.next_event(Duration::ZERO).inspect_err(|it| self.end_all(it))?;
        let Some(event) = event else { return Ok(()) };
        if event.kind() == EventKind::DEVICE_REMOVAL {
            lock(&self.monitors).retain(|_, id| id.key() != event.id());
        }
        let state = lock(&self.states).get(&event.id()).cloned();
        if let Some(state) = state {
            state.deliver(event);
        }
        Ok(())
    }
}

/// An id whose events the watcher reads.
#[derive(Debug)]
pub(crate) struct Watched {
    /// Always there until the drop.
    id: Option<Arc<Id>>,
    pub(crate) state: Arc<IdState>,
    pub(crate) events: Arc<Events>,
}

impl Watched {
    pub(crate) fn create(events: &Arc<Events>, space: PortSpace) -> Result<Self> {
        Ok(Self::adopt(events, events.channel.create_id(space)?))
    }

    /// Watches an id of the watcher's channel that has had no event yet.
    pub(crate) fn adopt(events: &Arc<Events>, id: Id) -> Self {
        let state = Arc::new(IdState::new(&events.reactor.tasks));
        lock(&events.states).insert(id.key(), state.clone());
        Self { id: Some(Arc::new(id)), state, events: events.clone() }
    }

    pub(crate) fn id(&self) -> &Arc<Id> {
        self.id.as_ref().expect("the id is taken only by the drop")
    }

    /// As [`Id::adapter`]. The manager lets go of the device when that is removed, even if no
    /// connection is on it by then.
    pub(crate) fn adapter(&self, route: &Route) -> Result<Arc<Adapter>> {
        let adapter = self.id().adapter(route)?;
        if adapter.context.device().index().is_some() {
            self.events.monitor(route);
        }
        Ok(adapter)
    }

    /// Has the watcher flush `qp` at the end.
    pub(crate) fn attach(&self, qp: Arc<QpControl>) -> Result<()> {
        self.check_process().map(|()| self.state.attach(self.id().clone(), qp))
    }

    /// Fails in a forked child, which has no watcher and must not touch the locks.
    pub(crate) fn check_process(&self) -> Result<()> {
        Ok(self.events.channel.host().process.check()?)
    }

    /// The next event that is no failure, and after the last of those the reason for the end.
    pub(crate) fn poll_event(&self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        self.check_process()?;
        self.state.poll_event(cx)
    }

    /// Waits for an event of this kind, and passes over any other that is no failure.
    pub(crate) async fn expect(&self, kind: EventKind) -> Result<()> {
        while std::future::poll_fn(|cx| self.poll_event(cx)).await?.kind() != kind {}
        Ok(())
    }

    /// The private data of the peer's rejection, or nothing.
    pub(crate) fn take_rejection(&self) -> Vec<u8> {
        self.check_process().map(|()| self.state.take_rejection()).unwrap_or_default()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if self.check_process().is_err() {
            return;
        }
        lock(&self.events.states).remove(&self.id().key());
        // The watcher may hold the state a moment longer, but must not keep the id alive.
        if self.state.detach() {
            // Destroying it waits for the peer's answer or the driver's timeout (`destroy_cm_id`).
            let id = self.id.take();
            let _ = spawn_service("ib-cm-withdraw", move || drop(id));
        }
    }
}
