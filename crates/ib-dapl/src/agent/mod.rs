//! The thread that reads an adapter's events, and what it shares with the adapter's objects.

mod handshake;
mod link;
mod reports;

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::{Arc, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ib_cm::{EventChannel, Id, IdKey};
use ib_verbs::provider::spawn_service;
use ib_verbs::{Context, ObjectId};

pub(crate) use self::link::{Depths, Link, Progress};
use crate::dispatcher::Inbox;
use crate::sys::{Bell, Lock, sleep};
use crate::{DispatcherId, EventNumber, Result, Subject};

/// Stops the thread when it is dropped.
#[derive(Debug)]
pub(crate) struct Agent {
    pub(crate) board: Arc<Board>,
    thread: Option<JoinHandle<()>>,
}

/// All that concerns an adapter's connections, but not its transfers.
#[derive(Debug)]
pub(crate) struct Board {
    pub(crate) channel: EventChannel,
    address: SocketAddr,
    /// The device's port.
    port: u8,
    /// Tells the thread of a new deadline, or to stop.
    bell: Bell,
    state: Lock<State>,
}

/// Its lock is taken before that of an inbox.
#[derive(Debug, Default)]
pub(crate) struct State {
    /// By queue pair, so that nothing meant for an endpoint's earlier one reaches its new one.
    pub(crate) links: HashMap<ObjectId, Link>,
    pub(crate) services: HashMap<IdKey, Service>,
    /// The dispatchers and the shared queues.
    pub(crate) subjects: HashMap<ObjectId, Subject>,
    /// Where asynchronous events go.
    pub(crate) reports: Option<Arc<Inbox>>,
    /// The link that each connection's id belongs to.
    owners: HashMap<IdKey, ObjectId>,
    deadlines: BTreeSet<(Instant, ObjectId)>,
    collapsed: bool,
    stopping: bool,
}

#[derive(Debug)]
pub(crate) struct Service {
    pub(crate) _id: Id,
    pub(crate) qualifier: u64,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) dispatcher: DispatcherId,
}

impl Agent {
    pub(crate) fn start(
        channel: EventChannel,
        context: &Context,
        address: SocketAddr,
        port: u8,
    ) -> Result<Self> {
        let (bell, state) = (Bell::new()?, Lock::new(State::default()));
        let board = Arc::new(Board { channel, address, port, bell, state });
        let (shared, context) = (board.clone(), context.clone());
        let thread = spawn_service("ib-dapl", move || shared.run(&context))
            .map_err(|error| ib_verbs::Error::from(error).during("start the adapter's thread"))?;
        Ok(Self { board, thread: Some(thread) })
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let thread = self.thread.take();
        // A forked child has no such thread, and must not stop its parent's.
        if self.board.lock().map(|mut state| state.stopping = true).is_err() {
            return std::mem::forget((thread, self.board.clone()));
        }
        self.board.bell.ring();
        thread.map(JoinHandle::join);
    }
}

impl Board {
    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.state.lock()
    }

    /// The adapter's address, with a port.
    pub(crate) fn address_at(&self, port: u16) -> SocketAddr {
        let mut address = self.address;
        address.set_port(port);
        address
    }

    /// Takes one event of each source a turn, so that neither can starve the other or the program.
    /// A source that fails has lost its device, and is read no more.
    fn run(self: &Arc<Self>, context: &Context) {
        let (mut manager_lives, mut device_lives) = (true, true);
        while let Some(mut state) = self.lock().ok().filter(|state| !state.stopping) {
            let lived = manager_lives && device_lives;
            if manager_lives {
                let event = self.channel.next_event(Duration::ZERO);
                manager_lives = event.is_ok();
                event.into_iter().flatten().for_each(|event| state.on_manager(self, event));
            }
            if device_lives {
                let event = context.next_event(Duration::ZERO);
                device_lives = event.is_ok();
                event.into_iter().flatten().for_each(|event| state.on_device(self.port, event));
            }
            if lived && !(manager_lives && device_lives) {
                state.collapse();
            }
            let timeout = state.expire();
            drop(state);

            let sources = [(self.channel.as_fd(), manager_lives), (context.as_fd(), device_lives)];
            let sources = sources.into_iter().filter_map(|(fd, lives)| lives.then_some(fd));
            if sleep(sources.chain([self.bell.as_fd()]), timeout).is_err() {
                // The kernel is short of memory, which may pass.
                thread::sleep(Duration::from_millis(10));
            }
            self.bell.silence();
        }
    }
}

impl State {
    /// Ends the attempts to connect whose time is up, and says how long it is until the next.
    fn expire(&mut self) -> Duration {
        while let Some(&(deadline, link)) = self.deadlines.first() {
            let left = deadline.saturating_duration_since(Instant::now());
            if !left.is_zero() {
                return left;
            }
            self.deadlines.pop_first();
            self.end(link, EventNumber::CONNECTION_EVENT_TIMED_OUT, &[]);
        }
        Duration::MAX
    }
}
