//! An adapter's connections and service points, and what the device's events do to them.

use std::collections::HashMap;
use std::sync::Arc;

use ib_verbs::{EventSource, EventType, ObjectId, WcStatus};

use super::connection::{Connection, Stage, ending};
use crate::event_queue::{EventQueue, Notice};
use crate::{AsyncEvent, DispatcherId, EndpointState, Event, EventNumber, Subject};

/// Its lock is taken before that of an [`EventQueue`].
#[derive(Debug, Default)]
pub(crate) struct State {
    /// By queue pair, so that nothing meant for an endpoint's earlier one reaches its new one.
    pub(crate) connections: HashMap<ObjectId, Connection>,
    /// By port.
    pub(crate) services: HashMap<u16, Service>,
    /// The dispatchers and the shared queues.
    pub(crate) subjects: HashMap<ObjectId, Subject>,
    /// Where asynchronous events go.
    pub(crate) async_events: Option<Arc<EventQueue>>,
    has_failed: bool,
}

#[derive(Debug)]
pub(crate) struct Service {
    pub(super) listener: ib_cm::link::Service,
    pub(crate) qualifier: u64,
    pub(crate) events: Arc<EventQueue>,
    pub(crate) dispatcher: DispatcherId,
}

impl State {
    /// The connection of an endpoint that lives.
    pub(crate) fn connection(&mut self, key: ObjectId) -> &mut Connection {
        self.connections.get_mut(&key).expect("a connection is removed only with its endpoint")
    }

    /// Ends a connection, or an attempt at one, with the event `number`, unless it has ended.
    pub(crate) fn end(&mut self, key: ObjectId, number: EventNumber, private_data: &[u8]) {
        let Some(connection) = self.connections.get_mut(&key) else { return };
        if connection.progress.state() != EndpointState::DISCONNECTED {
            connection.end(Some(connection.event(number, private_data)));
        }
    }

    /// Ends a connection without an event, and lets its dispatchers free the queue pair.
    pub(crate) fn remove(&mut self, key: ObjectId) {
        let Some(mut connection) = self.connections.remove(&key) else { return };
        if connection.progress.state() != EndpointState::DISCONNECTED {
            connection.end(None);
        }
        // The last to let go of the queue pair must be a dispatcher, which then looks for flushes.
        let work_queues = std::mem::take(&mut connection.work_queues);
        drop(connection);
        work_queues.into_iter().for_each(|(events, wq)| events.post(Notice::Dropped(wq)));
    }

    /// Ends a connection for a transfer that has failed with `status`. A flush may only follow from an
    /// end that is still to be reported, and is then not its cause.
    pub(crate) fn fail(&mut self, key: ObjectId, status: WcStatus) {
        let number = match self.connections.get(&key).map(|connection| &connection.stage) {
            Some(Stage::Connected(link)) => {
                link.fail(status);
                link.ended().map(ending)
            }
            Some(Stage::Active(_) | Stage::Passive(_)) if status == WcStatus::WR_FLUSH_ERR => {
                return;
            }
            _ => None,
        };
        self.end(key, number.unwrap_or(EventNumber::CONNECTION_EVENT_BROKEN), &[]);
    }

    pub(super) fn on_device(&mut self, own_port: u8, event: ib_verbs::Event) {
        let cause = Some(event.kind);
        match (event.kind, event.source) {
            (EventType::DEVICE_FATAL, _) => self.fail_device(),
            (EventType::PORT_ERR, EventSource::Port(port)) if port == own_port => {
                self.report(EventNumber::ASYNC_ERROR_IA_CATASTROPHIC, Subject::Adapter, cause);
            }
            // A message has overtaken the peer's confirmation.
            (EventType::COMM_EST, EventSource::Object(qp)) => {
                if let Some(Stage::Passive(handshake)) =
                    self.connections.get(&qp).map(|it| &it.stage)
                {
                    let _ = handshake.notify_established();
                }
            }
            (
                EventType::QP_FATAL | EventType::QP_REQ_ERR | EventType::QP_ACCESS_ERR,
                EventSource::Object(qp),
            ) => {
                let Some(connection) = self.connections.get(&qp) else { return };
                let subject = Subject::Endpoint(connection.endpoint);
                self.report(EventNumber::ASYNC_ERROR_EP_BROKEN, subject, cause);
                self.end(qp, EventNumber::CONNECTION_EVENT_BROKEN, &[]);
            }
            (
                EventType::CQ_ERR | EventType::SRQ_ERR | EventType::SRQ_LIMIT_REACHED,
                EventSource::Object(queue),
            ) => {
                let Some(&subject) = self.subjects.get(&queue) else { return };
                let number = match event.kind {
                    EventType::CQ_ERR => EventNumber::ASYNC_ERROR_EVD_OVERFLOW,
                    _ => EventNumber::ASYNC_ERROR_EP_BROKEN,
                };
                self.report(number, subject, cause);
            }
            _ => {}
        }
    }

    /// The device is gone, and every endpoint with it.
    pub(super) fn fail_device(&mut self) {
        if !std::mem::replace(&mut self.has_failed, true) {
            let cause = Some(EventType::DEVICE_FATAL);
            self.report(EventNumber::ASYNC_ERROR_IA_CATASTROPHIC, Subject::Adapter, cause);
        }
        for key in Vec::from_iter(self.connections.keys().copied()) {
            self.end(key, EventNumber::CONNECTION_EVENT_BROKEN, &[]);
        }
    }

    pub(super) fn report(&self, number: EventNumber, subject: Subject, cause: Option<EventType>) {
        if let Some(events) = &self.async_events {
            let _ = events.offer(AsyncEvent { number, subject, cause }, Event::Async);
        }
    }
}
