//! Requests for connections.

use std::net::SocketAddr;
use std::sync::Arc;

use ib_cm::link::{self, check_data};
use ib_cm::wire::limits;

use crate::{Error, Failure, Result};

/// What a program's rejection begins with: DAT's version and the provider's, both 2.0.
#[doc(alias = "dapl_pdata_hdr")]
pub(crate) const REJECT_HEADER: [u8; 4] = [2, 0, 2, 0];
pub(crate) const MAX_REJECT_DATA: usize = limits::REJECT - REJECT_HEADER.len();

/// The port that Linux's DAPL has for a qualifier.
pub(crate) fn port_of(qualifier: u64) -> u16 {
    #[doc(alias = "IB_PORT_MOD")]
    const PORTS: u16 = 32001;
    let folded = || (qualifier % u64::from(PORTS)) as u16 + (u16::MAX - PORTS);
    qualifier.try_into().unwrap_or_else(|_| folded())
}

/// A peer's request for a connection. Dropping it refuses it, as `NON_PEER_REJECTED`.
///
/// ```
#[doc = include_str!("doctest_adapter.txt")]
#[doc = include_str!("doctest_endpoints.txt")]
/// let service = adapter.listen(0, &server_events)?;
/// client.connect(adapter.address(), service.qualifier(), b"v1", WAIT)?;
///
/// let request = server_events.wait(WAIT)?.into_request()?;
/// assert!(request.private_data().starts_with(b"v1"));
/// request.reject(b"use v2")?;
/// assert_eq!(client_events.wait(WAIT)?.number(), EventNumber::CONNECTION_EVENT_PEER_REJECTED);
/// # Ok::<(), ib_dapl::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("ConnectionRequest(from {} to {})", self.peer_addr(), self.qualifier())]
#[doc(alias = "DAT_CR_HANDLE")]
pub struct ConnectionRequest(pub(crate) Box<Pending>);

pub(crate) struct Pending {
    pub(crate) request: link::Request,
    pub(crate) qualifier: u64,
    pub(crate) cm: Arc<dyn ServicePoints>,
}

/// The service points of the adapter that a request has come to.
pub(crate) trait ServicePoints: Send + Sync {
    /// Queues `request` as an event of the one for `qualifier`.
    fn hand_off(&self, request: ConnectionRequest, qualifier: u64) -> Result<(), Refusal>;
}

pub(crate) type Refusal = Failure<ConnectionRequest>;

impl ConnectionRequest {
    /// The qualifier of the service point that it came to, or was last handed to.
    pub fn qualifier(&self) -> u64 {
        self.0.qualifier
    }

    /// Who asks.
    #[doc(alias = "dat_cr_query", alias = "dapls_ib_cm_remote_addr")]
    pub fn peer_addr(&self) -> SocketAddr {
        self.0.request.peer_addr()
    }

    /// The peer's private data, padded with zeroes to 56 bytes.
    pub fn private_data(&self) -> &[u8] {
        self.0.request.private_data()
    }

    /// Refuses it, with up to 144 bytes of private data. The peer gets `PEER_REJECTED`.
    ///
    /// # Errors
    ///
    /// `INVALID_PARAMETER` with more. A peer that has given up is no error.
    #[doc(alias = "dat_cr_reject", alias = "dapls_ib_reject_connection")]
    pub fn reject(self, private_data: &[u8]) -> Result<(), Failure<Self>> {
        let rejected = check_data(private_data, MAX_REJECT_DATA).and_then(|()| {
            match self.0.request.reject(&[&REJECT_HEADER, private_data].concat()) {
                // A peer that has given up needs no answer.
                Err(error) if error.kind() == ib_verbs::ErrorKind::InvalidState => Ok(()),
                outcome => outcome,
            }
        });
        rejected.map_err(|error| Error::from(error).returning(self))
    }

    /// Passes it to the adapter's service point for `qualifier`, as a new event there. The peer
    /// notices nothing.
    ///
    /// # Errors
    ///
    /// `INVALID_PARAMETER` if there is no such service point. `QUEUE_FULL` if its dispatcher is
    /// full, and `INVALID_HANDLE` if that has been dropped.
    #[doc(alias = "dat_cr_handoff", alias = "dapls_ib_handoff_connection")]
    pub fn hand_off(self, qualifier: u64) -> Result<(), Failure<Self>> {
        self.0.cm.clone().hand_off(self, qualifier)
    }
}
