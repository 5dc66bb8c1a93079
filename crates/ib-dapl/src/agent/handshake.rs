//! The steps to a connection, as Linux's DAPL takes them through the connection manager.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ib_cm::{EventKind, Id, Params, PortSpace, RejectReason};
use ib_verbs::{ErrorKind, ObjectId, QpChange, QpState};

use super::link::Call;
use super::{Board, Depths, Link, State};
use crate::service::{Pending, REJECT_HEADER};
use crate::{ConnectionRequest, EndpointState, Event, EventNumber, Result, Subject};

/// The longest wait for a neighbour. ARP and neighbour discovery give up after 3 s by default.
const NEIGHBOUR_LIMIT: Duration = Duration::from_secs(5);
/// Soft-RoCE takes 7 to mean for ever.
const RETRIES: u8 = 6;
/// A sender that finds no receive pauses for 0.64 ms. The connection manager's choice is 655 ms.
const RNR_TIMER: u8 = 12;

impl Depths {
    fn allowed_by(peer: &ib_cm::Event) -> Self {
        let params = peer.params();
        Self { served: params.responder_resources, issued: params.initiator_depth }
    }
}

impl Link {
    fn params<'a>(&self, private_data: &'a [u8]) -> Params<'a> {
        let mut params = Params::new(self.qp.number()).with_data(private_data);
        params.responder_resources = self.depths.served;
        params.initiator_depth = self.depths.issued;
        (params.retries, params.srq) = (RETRIES, self.has_srq);
        params
    }

    fn limit_reads(&mut self, allowed: Depths) {
        self.depths.served = self.depths.served.min(allowed.served);
        self.depths.issued = self.depths.issued.min(allowed.issued);
    }

    /// Takes the queue pair to RTS.
    fn ready(&self, id: &Id) -> ib_verbs::Result<()> {
        let Depths { served, issued } = self.depths;
        let receiving = |it: QpChange| it.responder_resources(served).rnr_timer(RNR_TIMER);
        self.qp.modify(&id.qp_change(QpState::INIT)?)?;
        self.qp.modify(&receiving(id.qp_change(QpState::RTR)?))?;
        self.qp.modify(&id.qp_change(QpState::RTS)?.initiator_depth(issued))
    }

    /// Takes the step that `event` calls for, and says whether that has made the connection.
    fn advance(&mut self, event: &ib_cm::Event) -> ib_verbs::Result<bool> {
        if event.kind() == EventKind::CONNECT_RESPONSE {
            self.limit_reads(Depths::allowed_by(event));
        }
        let Some(id) = &self.id else { return Ok(false) };
        match event.kind() {
            EventKind::ADDR_RESOLVED => id.resolve_route(self.call.timeout).map(|()| false),
            EventKind::ROUTE_RESOLVED => {
                id.connect(&self.params(&self.call.private_data)).map(|()| false)
            }
            EventKind::CONNECT_RESPONSE => {
                self.ready(id).and_then(|()| id.establish()).map(|()| true)
            }
            EventKind::ESTABLISHED => Ok(self.progress.state() != EndpointState::CONNECTED),
            _ => event.error().map_or(Ok(false), Err),
        }
    }

    /// The event for a connection that has failed with `kind`.
    fn failure(&self, kind: ErrorKind) -> EventNumber {
        match (self.progress.state(), kind) {
            (EndpointState::CONNECTED, _) | (_, ErrorKind::DeviceRemoved) => {
                EventNumber::CONNECTION_EVENT_BROKEN
            }
            (EndpointState::PASSIVE_CONNECTION_PENDING, _) => {
                EventNumber::CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR
            }
            (_, ErrorKind::Unreachable | ErrorKind::TimedOut) => {
                EventNumber::CONNECTION_EVENT_UNREACHABLE
            }
            _ => EventNumber::CONNECTION_EVENT_NON_PEER_REJECTED,
        }
    }
}

/// The private data of a rejection that the peer's program made. The kernel gives the same reason
/// for a request that was dropped, but no header.
fn rejection(event: &ib_cm::Event) -> Option<&[u8]> {
    let by_consumer = event.kind() == EventKind::REJECTED
        && event.status() == i32::from(RejectReason::CONSUMER_DEFINED.0);
    let (header, data) = event.private_data().split_at_checked(REJECT_HEADER.len())?;
    (by_consumer && header.iter().any(|&byte| byte != 0)).then_some(data)
}

impl State {
    /// Starts to connect an unconnected link.
    pub(crate) fn connect(
        &mut self,
        board: &Board,
        key: ObjectId,
        (address, port): (IpAddr, u16),
        private_data: &[u8],
        timeout: Duration,
    ) -> Result<()> {
        // This keeps the scope of a link-local address.
        let mut destination = board.address_at(port);
        destination.set_ip(address);
        let id = board.channel.create_id(PortSpace::TCP)?;
        // The kernel can miss a neighbour's answer until this limit ends, so time must be left.
        let limit = (timeout / 2).min(NEIGHBOUR_LIMIT);
        id.resolve_address(Some(board.address.into()), destination, limit)?;

        let deadline = Instant::now().checked_add(timeout);
        self.deadlines.extend(deadline.map(|deadline| (deadline, key)));
        self.owners.insert(id.key(), key);
        let link = self.link(key);
        link.call = Call { private_data: private_data.to_vec(), timeout, deadline };
        link.id = Some(id);
        link.progress.enter(EndpointState::ACTIVE_CONNECTION_PENDING);
        board.bell.ring();
        Ok(())
    }

    /// Starts to accept on an unconnected link. A failure is an event.
    pub(crate) fn accept(&mut self, key: ObjectId, id: Id, allowed: Depths, private_data: &[u8]) {
        self.owners.insert(id.key(), key);
        let link = self.link(key);
        link.limit_reads(allowed);
        link.progress.enter(EndpointState::PASSIVE_CONNECTION_PENDING);
        let accepted = link.ready(&id).and_then(|()| id.accept(&link.params(private_data)));
        link.id = Some(id);
        if let Err(error) = accepted {
            let number = link.failure(error.kind());
            self.end(key, number, &[]);
        }
    }

    /// The link of an endpoint that lives.
    pub(crate) fn link(&mut self, key: ObjectId) -> &mut Link {
        self.links.get_mut(&key).expect("a link is removed only with its endpoint")
    }

    pub(super) fn on_manager(&mut self, board: &Arc<Board>, event: ib_cm::Event) {
        if event.kind() == EventKind::CONNECT_REQUEST {
            return self.on_request(board, event);
        }
        let Some(&key) = self.owners.get(&event.id()) else { return };
        let link = self.link(key);
        if event.kind() == EventKind::DISCONNECTED {
            return self.end(key, EventNumber::CONNECTION_EVENT_DISCONNECTED, &[]);
        }
        let is_calling = link.progress.state() == EndpointState::ACTIVE_CONNECTION_PENDING;
        if let Some(data) = rejection(&event).filter(|_| is_calling) {
            return self.end(key, EventNumber::CONNECTION_EVENT_PEER_REJECTED, data);
        }
        match link.advance(&event) {
            Ok(false) => {}
            Ok(true) => {
                link.establish(if is_calling { event.private_data() } else { &[] });
                self.forget_call(key);
            }
            Err(error) => {
                let number = link.failure(error.kind());
                self.end(key, number, &[]);
            }
        }
    }

    /// A request that is dropped here is thereby refused.
    fn on_request(&mut self, board: &Arc<Board>, mut event: ib_cm::Event) {
        let (Some(id), Some(service)) = (event.take_request(), self.services.get(&event.id()))
        else {
            return;
        };
        let peer: Option<SocketAddr> = id.route().ok().and_then(|it| it.destination?.to_ip());
        let Some(peer) = peer else { return };
        let request = ConnectionRequest(Box::new(Pending {
            id,
            qualifier: service.qualifier,
            peer,
            private_data: event.private_data().to_vec(),
            depths: Depths::allowed_by(&event),
            board: board.clone(),
        }));
        if service.inbox.offer(request, Event::Request).is_err() {
            let subject = Subject::Dispatcher(service.dispatcher);
            self.report(EventNumber::ASYNC_ERROR_EVD_OVERFLOW, subject, None);
        }
    }
}
