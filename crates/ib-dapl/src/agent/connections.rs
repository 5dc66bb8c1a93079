//! The connection manager's handshakes, as DAT's events.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use ib_cm::link::{Request, Resolved};
use ib_cm::{Options, Params};
use ib_verbs::{Error, ErrorKind, ObjectId, WcStatus};

use super::link::{Call, Stage};
use super::{Board, Link, State};
use crate::service::{Pending, REJECT_HEADER};
use crate::{ConnectionRequest, EndpointState, Event, EventNumber, Result, Subject};

impl Link {
    fn params(&self) -> Params<'static> {
        let mut params = Params::new(self.qp.number());
        params.responder_resources = self.depths.served;
        params.initiator_depth = self.depths.issued;
        params.srq = self.has_srq;
        params
    }

    /// Takes the handshake as far as it goes. Ready with the event that ends the link, and that
    /// event's private data.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<(EventNumber, Vec<u8>)> {
        loop {
            let outcome = match &mut self.stage {
                Stage::Calling(Call { handshake, .. }) => ready!(handshake.as_mut().poll(cx)),
                Stage::Answering(handshake) => ready!(Pin::new(handshake).poll(cx)),
                Stage::Connected(link) => {
                    return link.poll_ended(cx).map(|it| (ending(&it), Vec::new()));
                }
                Stage::Idle => return Poll::Pending,
            };
            match outcome.map_err(ib_verbs::Failure::into_parts) {
                Ok(link) => self.establish(link),
                Err((error, rejection)) => return Poll::Ready(self.failure(&error, &rejection)),
            }
        }
    }

    /// The event for a handshake that has failed.
    fn failure(&self, error: &Error, rejection: &[u8]) -> (EventNumber, Vec<u8>) {
        let number = match (&self.stage, error.kind()) {
            (_, ErrorKind::DeviceRemoved) => EventNumber::CONNECTION_EVENT_BROKEN,
            (Stage::Calling(call), ErrorKind::TimedOut) if call.start.elapsed() >= call.timeout => {
                EventNumber::CONNECTION_EVENT_TIMED_OUT
            }
            (Stage::Calling(_), ErrorKind::Unreachable | ErrorKind::TimedOut) => {
                EventNumber::CONNECTION_EVENT_UNREACHABLE
            }
            // The kernel gives the same reason for a request that was dropped, but no header.
            (Stage::Calling(_), _) => match rejection.split_at_checked(REJECT_HEADER.len()) {
                Some((header, data)) if header.iter().any(|&byte| byte != 0) => {
                    return (EventNumber::CONNECTION_EVENT_PEER_REJECTED, data.to_vec());
                }
                _ => EventNumber::CONNECTION_EVENT_NON_PEER_REJECTED,
            },
            _ => EventNumber::CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR,
        };
        (number, Vec::new())
    }
}

impl State {
    /// Starts to connect an unconnected link.
    pub(crate) fn connect(
        &mut self,
        board: &Arc<Board>,
        key: ObjectId,
        (address, port): (IpAddr, u16),
        private_data: &[u8],
        timeout: Duration,
    ) -> Result<()> {
        // This keeps the scope of a link-local address.
        let mut destination = board.address_at(port);
        destination.set_ip(address);
        let options = Options::new().source(board.address).timeout(timeout);
        follow(board, key)?;

        let link = self.link(key);
        let (manager, qp, params) = (board.manager.clone(), link.qp.clone(), link.params());
        let data = private_data.to_vec();
        let handshake = Box::pin(async move {
            let resolved = Resolved::new(&manager, destination, &options).await;
            let asked = resolved.and_then(|peer| peer.connect(qp, &params.with_data(&data)));
            asked.map_err(|error| error.returning(Vec::new()))?.await
        });
        link.stage = Stage::Calling(Call { handshake, start: Instant::now(), timeout });
        link.progress.enter(EndpointState::ACTIVE_CONNECTION_PENDING);
        Ok(())
    }

    /// Starts to accept on an unconnected link. A failure is an event.
    pub(crate) fn accept(&mut self, key: ObjectId, request: Pending, private_data: &[u8]) {
        let link = self.link(key);
        link.progress.enter(EndpointState::PASSIVE_CONNECTION_PENDING);
        match request.request.accept(link.qp.clone(), &link.params().with_data(private_data)) {
            Ok(handshake) if follow(&request.board, key).is_ok() => {
                link.stage = Stage::Answering(Box::new(handshake));
            }
            Err(error) if error.kind() == ErrorKind::DeviceRemoved => {
                self.end(key, EventNumber::CONNECTION_EVENT_BROKEN, &[]);
            }
            _ => self.end(key, EventNumber::CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR, &[]),
        }
    }

    /// Ends a link for a transfer that has failed with `status`. A flush may only follow from an
    /// end that is still to be reported, and is then not its cause.
    pub(crate) fn fail(&mut self, key: ObjectId, status: WcStatus) {
        let number = match self.links.get(&key).map(|link| &link.stage) {
            Some(Stage::Connected(link)) => {
                link.fail(status);
                link.ended().map(ending)
            }
            Some(Stage::Calling(_) | Stage::Answering(_)) if status == WcStatus::WR_FLUSH_ERR => {
                return;
            }
            _ => None,
        };
        self.end(key, number.unwrap_or(EventNumber::CONNECTION_EVENT_BROKEN), &[]);
    }

    /// The link of an endpoint that lives.
    pub(crate) fn link(&mut self, key: ObjectId) -> &mut Link {
        self.links.get_mut(&key).expect("a link is removed only with its endpoint")
    }

    /// Passes on the requests that have come to the service point on `port`.
    pub(crate) fn poll_service(
        &mut self,
        board: &Arc<Board>,
        port: u16,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        while let Some(service) = self.services.get_mut(&port) {
            // The adapter reports the loss of its device.
            let Ok(request) = ready!(service.listener.poll_request(cx)) else { break };
            let request = pending(request, service.qualifier, board);
            // A request that is dropped here is thereby refused.
            if service.inbox.offer(request, Event::Request).is_err() {
                let subject = Subject::Dispatcher(service.dispatcher);
                self.report(EventNumber::ASYNC_ERROR_EVD_OVERFLOW, subject, None);
            }
        }
        Poll::Ready(())
    }
}

/// The event for a connection that has ended.
fn ending(reason: &Error) -> EventNumber {
    match reason.errno() {
        Some(nix::libc::ECONNRESET) => EventNumber::CONNECTION_EVENT_DISCONNECTED,
        _ => EventNumber::CONNECTION_EVENT_BROKEN,
    }
}

fn pending(request: Request, qualifier: u64, board: &Arc<Board>) -> ConnectionRequest {
    ConnectionRequest(Box::new(Pending { request, qualifier, board: board.clone() }))
}

/// Has the manager's thread follow a link to its end. The caller holds the lock.
fn follow(board: &Arc<Board>, key: ObjectId) -> Result<()> {
    board.drive(move |_, state, cx| {
        if let Some(link) = state.links.get_mut(&key) {
            let (number, private_data) = ready!(link.poll(cx));
            state.end(key, number, &private_data);
        }
        Poll::Ready(())
    })
}
