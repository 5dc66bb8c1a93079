//! What an adapter's objects share with the connection manager's thread.

mod connections;
mod link;
mod reports;

use std::collections::HashMap;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::{Arc, MutexGuard};
use std::task::{Context, Poll};

use ib_cm::{DeviceEvents, Manager};
use ib_verbs::ObjectId;

pub(crate) use self::link::{Depths, Link, Progress};
use crate::dispatcher::Inbox;
use crate::sys::Lock;
use crate::{DispatcherId, Result, Subject};

/// All that concerns an adapter's connections, but not its transfers.
#[derive(Debug)]
pub(crate) struct Board {
    pub(crate) manager: Manager,
    address: SocketAddr,
    state: Lock<State>,
}

/// Its lock is taken before that of an inbox.
#[derive(Debug, Default)]
pub(crate) struct State {
    /// By queue pair, so that nothing meant for an endpoint's earlier one reaches its new one.
    pub(crate) links: HashMap<ObjectId, Link>,
    /// By port.
    pub(crate) services: HashMap<u16, Service>,
    /// The dispatchers and the shared queues.
    pub(crate) subjects: HashMap<ObjectId, Subject>,
    /// Where asynchronous events go.
    pub(crate) reports: Option<Arc<Inbox>>,
    collapsed: bool,
}

#[derive(Debug)]
pub(crate) struct Service {
    pub(crate) listener: ib_cm::link::Service,
    pub(crate) qualifier: u64,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) dispatcher: DispatcherId,
}

impl Board {
    pub(crate) fn new(manager: &Manager, address: SocketAddr) -> Arc<Self> {
        Arc::new(Self { manager: manager.clone(), address, state: Lock::new(State::default()) })
    }

    /// Has the manager's thread read the events of `context`, on whose `port` the adapter is.
    pub(crate) fn watch(
        self: &Arc<Self>,
        context: &ib_verbs::Context,
        port: u8,
    ) -> Result<DeviceEvents> {
        let board = Arc::downgrade(self);
        Ok(self.manager.watch_device(context, move |event| {
            let Some(board) = board.upgrade() else { return };
            match (board.lock(), event) {
                (Ok(mut state), Ok(event)) => state.on_device(port, event),
                (Ok(mut state), Err(_)) => state.collapse(),
                (Err(_), _) => {}
            }
        })?)
    }

    /// Has the manager's thread call `poll` under the lock, now and whenever that is woken.
    pub(crate) fn drive(
        self: &Arc<Self>,
        poll: impl Fn(&Arc<Self>, &mut State, &mut Context<'_>) -> Poll<()> + Send + 'static,
    ) -> Result<()> {
        let board = Arc::downgrade(self);
        Ok(self.manager.spawn(poll_fn(move |cx| {
            let Some(board) = board.upgrade() else { return Poll::Ready(()) };
            board.lock().map_or(Poll::Ready(()), |mut state| poll(&board, &mut state, cx))
        }))?)
    }

    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.state.lock()
    }

    /// The adapter's address, with a port.
    pub(crate) fn address_at(&self, port: u16) -> SocketAddr {
        let mut address = self.address;
        address.set_port(port);
        address
    }
}
