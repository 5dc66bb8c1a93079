//! The device's asynchronous events, as DAT's.

use ib_verbs::{EventSource, EventType};

use super::State;
use super::link::Stage;
use crate::{AsyncEvent, Event, EventNumber, Subject};

impl State {
    pub(super) fn on_device(&mut self, own_port: u8, event: ib_verbs::Event) {
        let cause = Some(event.kind);
        match (event.kind, event.source) {
            (EventType::DEVICE_FATAL, _) => self.collapse(),
            (EventType::PORT_ERR, EventSource::Port(port)) if port == own_port => {
                self.report(EventNumber::ASYNC_ERROR_IA_CATASTROPHIC, Subject::Adapter, cause);
            }
            // A message has overtaken the peer's confirmation.
            (EventType::COMM_EST, EventSource::Object(qp)) => {
                if let Some(Stage::Answering(handshake)) = self.links.get(&qp).map(|it| &it.stage) {
                    let _ = handshake.notify_established();
                }
            }
            (
                EventType::QP_FATAL | EventType::QP_REQ_ERR | EventType::QP_ACCESS_ERR,
                EventSource::Object(qp),
            ) => {
                let Some(link) = self.links.get(&qp) else { return };
                let subject = Subject::Endpoint(link.endpoint);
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
    pub(super) fn collapse(&mut self) {
        if !std::mem::replace(&mut self.collapsed, true) {
            let cause = Some(EventType::DEVICE_FATAL);
            self.report(EventNumber::ASYNC_ERROR_IA_CATASTROPHIC, Subject::Adapter, cause);
        }
        for key in Vec::from_iter(self.links.keys().copied()) {
            self.end(key, EventNumber::CONNECTION_EVENT_BROKEN, &[]);
        }
    }

    pub(super) fn report(&self, number: EventNumber, subject: Subject, cause: Option<EventType>) {
        if let Some(inbox) = &self.reports {
            let _ = inbox.offer(AsyncEvent { number, subject, cause }, Event::Async);
        }
    }
}
