//! An endpoint's queue pair, whose two queues its dispatchers hold.

use std::sync::Arc;

use ib_verbs::{Capacity, ObjectId, QueuePair};

use crate::agent::{Depths, Link, Progress};
use crate::dispatcher::{Inbox, Seat};
use crate::{Dispatcher, DispatcherId, Dispatchers, EndpointAttributes, EndpointId, Result};
use crate::{ReturnSubtype, SharedQueue, Zone};

#[derive(Debug)]
pub(super) struct Queues {
    pub(super) link: ObjectId,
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
    pub(super) seat: usize,
}

/// Checks an endpoint's choices, and gives its depths and where its connection events go.
pub(super) fn check(
    zone: &Zone,
    attributes: &EndpointAttributes,
    dispatchers: &Dispatchers<'_>,
) -> Result<(Depths, Arc<Inbox>)> {
    let [requests, receives, connections] = dispatchers.each();
    zone.adapter.check_owns(receives, ReturnSubtype::INVALID_HANDLE_EVD_RECV)?;
    zone.adapter.check_owns(requests, ReturnSubtype::INVALID_HANDLE_EVD_REQUEST)?;
    zone.adapter.check_owns(connections, ReturnSubtype::INVALID_HANDLE_EVD_CONN)?;
    Ok((attributes.depths(&zone.adapter)?, connections.inbox.clone()))
}

impl Queues {
    pub(super) fn new(
        endpoint: EndpointId,
        zone: &Zone,
        shared: Option<&SharedQueue>,
        attributes: &EndpointAttributes,
        mut dispatchers: Dispatchers<'_>,
    ) -> Result<Self> {
        let (depths, inbox) = check(zone, attributes, &dispatchers)?;
        let qp = create(zone, shared, attributes, &mut dispatchers)?;
        let mut state = zone.adapter.board().lock()?;

        let (control, (send, recv)) = (qp.shared_control(), qp.split());
        let mut seats = Vec::new();
        let mut seat = |dispatcher: &mut Dispatcher, send, recv, twin| {
            let mut seat = Seat::new(endpoint, &control);
            (seat.send, seat.recv, seat.twin) = (send, recv, twin);
            let seat = dispatcher.seats.insert(seat);
            seats.push((dispatcher.inbox.clone(), seat));
            Place { dispatcher: dispatcher.id(), seat }
        };
        let [requests, receives] = match (dispatchers.requests, dispatchers.receives) {
            (None, both) => [seat(both, Some(send), Some(recv), None); 2],
            (Some(requests), receives) => [
                seat(requests, Some(send), None, shared.map(|_| receives.inbox.clone())),
                seat(receives, None, Some(recv), None),
            ],
        };

        let (key, capacity) = (control.id(), control.capacity());
        let link = Link::new(endpoint, control, shared.is_some(), depths, inbox, seats);
        let progress = link.progress();
        state.links.insert(key, link);
        Ok(Self { link: key, progress, requests, receives, asked: *attributes, capacity })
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
