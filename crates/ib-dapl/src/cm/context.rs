//! Connecting, accepting and listening, which the connection manager's thread carries forward.

use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, MutexGuard};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use ib_cm::link::{self, Request, Resolved};
use ib_cm::{DeviceEvents, Manager, Options};
use ib_verbs::{ErrorKind, ObjectId};

use super::connection::{Attempt, Stage};
use super::state::{Service, State};
use crate::event_queue::EventQueue;
use crate::lock::Lock;
use crate::request::{Pending, Refusal, ServicePoints, port_of};
use crate::{ConnectionRequest, DispatcherId, EndpointState, Error, Event, EventNumber};
use crate::{Result, ReturnType, Subject};

/// All that concerns an adapter's connections, but not its transfers.
#[derive(Debug)]
pub(crate) struct CmContext {
    manager: Manager,
    /// With port 0, and the scope of a link-local address.
    address: SocketAddr,
    state: Lock<State>,
}

impl CmContext {
    pub(crate) fn new(manager: &Manager, address: SocketAddr) -> Arc<Self> {
        Arc::new(Self { manager: manager.clone(), address, state: Lock::new(State::default()) })
    }

    /// Has the manager's thread read the events of `context`, on whose `port` the adapter is.
    pub(crate) fn watch(
        self: &Arc<Self>,
        context: &ib_verbs::Context,
        port: u8,
    ) -> Result<DeviceEvents> {
        let cm = Arc::downgrade(self);
        Ok(self.manager.watch_device(context, move |event| {
            let Some(cm) = cm.upgrade() else { return };
            match (cm.lock(), event) {
                (Ok(mut state), Ok(event)) => state.on_device(port, event),
                (Ok(mut state), Err(_)) => state.fail_device(),
                (Err(_), _) => {}
            }
        })?)
    }

    /// Has the manager's thread call `poll` under the lock, now and whenever that is woken.
    fn drive(
        self: &Arc<Self>,
        poll: impl Fn(&Arc<Self>, &mut State, &mut Context<'_>) -> Poll<()> + Send + 'static,
    ) -> Result<()> {
        let cm = Arc::downgrade(self);
        Ok(self.manager.spawn(poll_fn(move |cx| {
            let Some(cm) = cm.upgrade() else { return Poll::Ready(()) };
            cm.lock().map_or(Poll::Ready(()), |mut state| poll(&cm, &mut state, cx))
        }))?)
    }

    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.state.lock()
    }

    /// The adapter's address, with a port.
    fn address_at(&self, port: u16) -> SocketAddr {
        let mut address = self.address;
        address.set_port(port);
        address
    }

    /// Starts to connect an unconnected endpoint.
    pub(crate) fn connect(
        self: &Arc<Self>,
        state: &mut State,
        key: ObjectId,
        (address, port): (IpAddr, u16),
        private_data: &[u8],
        timeout: Duration,
    ) -> Result<()> {
        // This keeps the scope of a link-local address.
        let mut destination = self.address_at(port);
        destination.set_ip(address);
        let options = Options::new().source(self.address).timeout(timeout);
        self.follow(key)?;

        let connection = state.connection(key);
        let (manager, qp) = (self.manager.clone(), connection.qp.clone());
        let (params, data) = (connection.params, private_data.to_vec());
        let handshake = Box::pin(async move {
            let resolved = Resolved::new(&manager, destination, &options).await;
            let asked = resolved.and_then(|peer| peer.connect(qp, &params.with_data(&data)));
            asked.map_err(|error| error.returning(Vec::new()))?.await
        });
        connection.stage = Stage::Active(Attempt { handshake, start: Instant::now(), timeout });
        connection.progress.enter(EndpointState::ACTIVE_CONNECTION_PENDING);
        Ok(())
    }

    /// Starts to accept on an unconnected endpoint. A failure is an event.
    pub(crate) fn accept(
        self: &Arc<Self>,
        state: &mut State,
        key: ObjectId,
        request: Request,
        private_data: &[u8],
    ) {
        let connection = state.connection(key);
        connection.progress.enter(EndpointState::PASSIVE_CONNECTION_PENDING);
        match request.accept(connection.qp.clone(), &connection.params.with_data(private_data)) {
            Ok(handshake) if self.follow(key).is_ok() => {
                connection.stage = Stage::Passive(Box::new(handshake));
            }
            Err(error) if error.kind() == ErrorKind::DeviceRemoved => {
                state.end(key, EventNumber::CONNECTION_EVENT_BROKEN, &[]);
            }
            _ => state.end(key, EventNumber::CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR, &[]),
        }
    }

    /// Has the manager's thread follow a connection to its end. The caller holds the lock.
    fn follow(self: &Arc<Self>, key: ObjectId) -> Result<()> {
        self.drive(move |_, state, cx| {
            if let Some(connection) = state.connections.get_mut(&key) {
                let (number, private_data) = ready!(connection.poll(cx));
                state.end(key, number, &private_data);
            }
            Poll::Ready(())
        })
    }

    /// Adds a service point whose requests go to `events`, and gives its port and its qualifier.
    pub(crate) fn listen(
        self: &Arc<Self>,
        qualifier: u64,
        events: &Arc<EventQueue>,
        dispatcher: DispatcherId,
    ) -> Result<(u16, u64)> {
        // DAT has no limit on an acceptance, beyond the kernel's retries.
        let options = Options::new().timeout(Duration::MAX);
        let address = self.address_at(port_of(qualifier));
        let listener = link::Service::bind(&self.manager, address, &options)?;
        let port = listener.local_addr().port();
        let qualifier = if qualifier == 0 { port.into() } else { qualifier };

        let (mut state, events) = (self.lock()?, events.clone());
        self.drive(move |cm, state, cx| {
            while let Some(service) = state.services.get_mut(&port) {
                // The adapter reports the loss of its device.
                let Ok(request) = ready!(service.listener.poll_request(cx)) else { break };
                let request = Pending { request, qualifier: service.qualifier, cm: cm.clone() };
                // A request that is dropped here is thereby refused.
                if service.events.offer(ConnectionRequest(request.into()), Event::Request).is_err()
                {
                    let subject = Subject::Dispatcher(service.dispatcher);
                    state.report(EventNumber::ASYNC_ERROR_EVD_OVERFLOW, subject, None);
                }
            }
            Poll::Ready(())
        })?;
        state.services.insert(port, Service { listener, qualifier, events, dispatcher });
        Ok((port, qualifier))
    }
}

impl ServicePoints for CmContext {
    fn hand_off(&self, request: ConnectionRequest, qualifier: u64) -> Result<(), Refusal> {
        let service = self.lock().and_then(|state| {
            let found = state.services.get(&port_of(qualifier));
            found.map(|it| (it.qualifier, it.events.clone())).ok_or_else(|| {
                let text = "this adapter has no service point for the qualifier {}";
                Error::with_numbers(ReturnType::INVALID_PARAMETER, text, [qualifier, 0])
            })
        });
        match service {
            Ok((qualifier, events)) => events.offer(request, |mut request| {
                request.0.qualifier = qualifier;
                Event::Request(request)
            }),
            Err(error) => Err(error.returning(request)),
        }
    }
}
