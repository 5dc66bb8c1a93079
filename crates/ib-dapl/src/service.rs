//! Service points, and the requests that come to them.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ib_cm::wire::limits;
use ib_cm::{Options, link};

use crate::agent::{Board, Service};
use crate::{Adapter, Dispatcher, Endpoint, Error, Failure, Result, ReturnSubtype, ReturnType};

/// What a program's rejection begins with: DAT's version and the provider's, both 2.0.
pub(crate) const REJECT_HEADER: [u8; 4] = [2, 0, 2, 0];
pub(crate) const MAX_REJECT_DATA: usize = limits::REJECT - REJECT_HEADER.len();

/// The port that Linux's DAPL has for a qualifier.
pub(crate) fn port_of(qualifier: u64) -> u16 {
    const PORTS: u16 = 32001;
    let folded = || (qualifier % u64::from(PORTS)) as u16 + (u16::MAX - PORTS);
    qualifier.try_into().unwrap_or_else(|_| folded())
}

pub(crate) fn check_data(private_data: &[u8], limit: usize) -> Result<()> {
    if private_data.len() <= limit {
        return Ok(());
    }
    let text = "the private data has {} bytes, but at most {} fit";
    let numbers = [private_data.len() as u64, limit as u64];
    Err(Error::with_numbers(ReturnType::INVALID_PARAMETER, text, numbers))
}

/// A qualifier that takes requests, from [`Adapter::listen`].
///
/// Dropping it frees the qualifier. The requests that have come, and their connections, live on.
#[derive(Debug)]
#[doc(alias = "DAT_PSP_HANDLE")]
pub struct ServicePoint {
    port: u16,
    qualifier: u64,
    adapter: Adapter,
}

impl ServicePoint {
    pub(crate) fn new(adapter: &Adapter, qualifier: u64, requests: &Dispatcher) -> Result<Self> {
        let board = adapter.board();
        // DAT has no limit on an acceptance, beyond the kernel's retries.
        let (address, options) =
            (board.address_at(port_of(qualifier)), Options::new().timeout(Duration::MAX));
        let listener = link::Service::bind(&board.manager, address, &options)?;
        let port = listener.local_addr().port();
        let qualifier = if qualifier == 0 { port.into() } else { qualifier };

        let mut state = board.lock()?;
        board.drive(move |board, state, cx| state.poll_service(board, port, cx))?;
        let (inbox, dispatcher) = (requests.inbox.clone(), requests.id());
        state.services.insert(port, Service { listener, qualifier, inbox, dispatcher });
        Ok(Self { port, qualifier, adapter: adapter.clone() })
    }

    /// What peers connect to.
    pub fn qualifier(&self) -> u64 {
        self.qualifier
    }
}

impl Drop for ServicePoint {
    fn drop(&mut self) {
        if let Ok(mut state) = self.adapter.board().lock() {
            state.services.remove(&self.port);
        }
    }
}

/// A peer's request for a connection. Dropping it refuses it, as `NON_PEER_REJECTED`.
#[doc(alias = "DAT_CR_HANDLE")]
pub struct ConnectionRequest(pub(crate) Box<Pending>);

pub(crate) struct Pending {
    pub(crate) request: link::Request,
    pub(crate) qualifier: u64,
    pub(crate) board: Arc<Board>,
}

impl ConnectionRequest {
    /// The qualifier of the service point that it came to, or was last handed to.
    pub fn qualifier(&self) -> u64 {
        self.0.qualifier
    }

    /// Who asks.
    #[doc(alias = "dat_cr_query")]
    pub fn peer_addr(&self) -> SocketAddr {
        self.0.request.peer_addr()
    }

    /// The peer's private data, padded with zeroes to 56 bytes.
    pub fn private_data(&self) -> &[u8] {
        self.0.request.private_data()
    }

    /// Starts to connect an unconnected `endpoint` to the peer, with up to 196 bytes of private
    /// data. That ends in `ESTABLISHED` or `ACCEPT_COMPLETION_ERROR` on its dispatcher.
    #[doc(alias = "dat_cr_accept")]
    pub fn accept(self, endpoint: &Endpoint, private_data: &[u8]) -> Result<(), Failure<Self>> {
        let board = endpoint.zone().adapter.board();
        let checked = check_data(private_data, limits::ACCEPT).and_then(|()| {
            if !Arc::ptr_eq(board, &self.0.board) {
                let text = "the endpoint belongs to another adapter";
                let error = Error::new(ReturnType::INVALID_HANDLE, text);
                return Err(error.detailed(ReturnSubtype::INVALID_HANDLE_EP));
            }
            endpoint.lock_unconnected()
        });
        match checked {
            Ok(mut state) => {
                state.accept(endpoint.link(), *self.0, private_data);
                Ok(())
            }
            Err(error) => Err(error.returning(self)),
        }
    }

    /// Refuses it, with up to 144 bytes of private data. The peer gets `PEER_REJECTED`.
    #[doc(alias = "dat_cr_reject")]
    pub fn reject(self, private_data: &[u8]) -> Result<(), Failure<Self>> {
        let rejected = check_data(private_data, MAX_REJECT_DATA).and_then(|()| {
            match self.0.request.reject(&[&REJECT_HEADER, private_data].concat()) {
                // A peer that has given up needs no answer.
                Err(error) if error.kind() == ib_verbs::ErrorKind::InvalidState => Ok(()),
                outcome => Ok(outcome?),
            }
        });
        rejected.map_err(|error| error.returning(self))
    }

    /// Passes it to the adapter's service point for `qualifier`, as a new event there. The peer
    /// notices nothing.
    #[doc(alias = "dat_cr_handoff")]
    pub fn hand_off(self, qualifier: u64) -> Result<(), Failure<Self>> {
        let board = self.0.board.clone();
        let service = board.lock().and_then(|state| {
            let found = state.services.get(&port_of(qualifier));
            found.map(|it| (it.qualifier, it.inbox.clone())).ok_or_else(|| {
                let text = "this adapter has no service point for the qualifier {}";
                Error::with_numbers(ReturnType::INVALID_PARAMETER, text, [qualifier, 0])
            })
        });
        match service {
            Ok((qualifier, inbox)) => inbox.offer(self, |mut request| {
                request.0.qualifier = qualifier;
                crate::Event::Request(request)
            }),
            Err(error) => Err(error.returning(self)),
        }
    }
}

impl fmt::Debug for ConnectionRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ConnectionRequest(from {} to {})", self.peer_addr(), self.0.qualifier)
    }
}
