//! An endpoint's queue pair, whose two queues its dispatchers hold.

use std::sync::Arc;

use ib_verbs::{Capacity, ObjectId, QueuePair};

use crate::cm::{Connection, Progress};
use crate::dispatcher::WorkQueues;
use crate::event_queue::EventQueue;
use crate::{Dispatcher, DispatcherId, Dispatchers, EndpointAttributes, EndpointId, Result};
use crate::{ReturnSubtype, SharedQueue, Zone};

#[derive(Debug)]
pub(super) struct Queues {
    pub(super) connection: ObjectId,
    pub(super) progress: Arc<Progress>,
    pub(super) requests: Place,
    pub(super) receives: Place,
    pub(super) asked: EndpointAttributes,
    pub(super) capacity: Capacity,
}

/// Where one of the queues is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub(super) dispatcher: DispatcherId,
    pub(super) wq: usize,
}

/// Checks an endpoint's choices, and gives where its connection events go.
pub(super) fn check(
    zone: &Zone,
    attributes: &EndpointAttributes,
    dispatchers: &Dispatchers<'_>,
) -> Result<Arc<EventQueue>> {
    let [requests, receives, connections] = dispatchers.each();
    zone.adapter.check_owns(receives, ReturnSubtype::INVALID_HANDLE_EVD_RECV)?;
    zone.adapter.check_owns(requests, ReturnSubtype::INVALID_HANDLE_EVD_REQUEST)?;
    zone.adapter.check_owns(connections, ReturnSubtype::INVALID_HANDLE_EVD_CONN)?;
    attributes.check_reads(&zone.adapter).map(|()| connections.events.clone())
}

impl Queues {
    pub(super) fn new(
        endpoint: EndpointId,
        zone: &Zone,
        shared: Option<&SharedQueue>,
        attributes: &EndpointAttributes,
        mut dispatchers: Dispatchers<'_>,
    ) -> Result<Self> {
        let events = check(zone, attributes, &dispatchers)?;
        let qp = create(zone, shared, attributes, &mut dispatchers)?;
        let mut state = zone.adapter.cm().lock()?;

        let (control, (send, recv)) = (qp.shared_control(), qp.split());
        let mut work_queues = Vec::new();
        let mut add = |dispatcher: &mut Dispatcher, send, recv, recv_events| {
            let mut wq = WorkQueues::new(endpoint, &control);
            (wq.send, wq.recv, wq.recv_events) = (send, recv, recv_events);
            let wq = dispatcher.work_queues.insert(wq);
            work_queues.push((dispatcher.events.clone(), wq));
            Place { dispatcher: dispatcher.id(), wq }
        };
        let [requests, receives] = match (dispatchers.requests, dispatchers.receives) {
            (None, both) => [add(both, Some(send), Some(recv), None); 2],
            (Some(requests), receives) => [
                add(requests, Some(send), None, shared.map(|_| receives.events.clone())),
                add(receives, None, Some(recv), None),
            ],
        };

        let mut params = ib_cm::Params::new(control.number());
        params.srq = shared.is_some();
        attributes.set_reads(&mut params);
        let (key, capacity) = (control.id(), control.capacity());
        let connection = Connection::new(endpoint, control, params, events, work_queues);
        let progress = connection.progress();
        state.connections.insert(key, connection);
        Ok(Self { connection: key, progress, requests, receives, asked: *attributes, capacity })
    }

    /// Whether they are what these choices would make.
    pub(super) fn suit(&self, attributes: &EndpointAttributes, to: &Dispatchers<'_>) -> bool {
        let [requests, receives, _] = to.each().map(Dispatcher::id);
        let sizes = [self.asked, self.asked.granted(self.capacity)];
        [requests, receives] == [self.requests.dispatcher, self.receives.dispatcher]
            && sizes.iter().any(|it| it.has_sizes_of(attributes))
    }
}

fn create(
    zone: &Zone,
    shared: Option<&SharedQueue>,
    attributes: &EndpointAttributes,
    Dispatchers { requests, receives, .. }: &mut Dispatchers<'_>,
) -> Result<QueuePair> {
    let options = attributes.qp_options(&zone.adapter);
    let sends = requests.as_mut().map(|it| &mut it.cq);
    let qp = match shared {
        Some(shared) => match (shared.queue(receives)?, sends) {
            ((queue, cq), Some(sends)) => queue.create_qp_on(&options, sends, cq),
            ((queue, cq), None) => queue.create_qp(&options, cq),
        },
        None => match sends {
            Some(sends) => zone.pd.create_qp_on(&options, sends, &mut receives.cq),
            None => zone.pd.create_qp(&options, &mut receives.cq),
        },
    };
    Ok(qp?)
}
