//! Connecting and disconnecting.

use std::net::{IpAddr, SocketAddr};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use ib_cm::link::check_data;
use ib_cm::wire::limits;

use super::{Endpoint, wrong_state};
use crate::request::port_of;
use crate::{ConnectionRequest, Dispatcher, EndpointState, Error, EventNumber, Failure};
use crate::{Result, ReturnSubtype, ReturnType};

impl Endpoint {
    /// Starts to connect to the service point `qualifier` at `address`, with up to 56 bytes of
    /// private data.
    ///
    /// The outcome is a [`ConnectionEvent`](crate::ConnectionEvent): `ESTABLISHED`,
    /// `PEER_REJECTED`, `NON_PEER_REJECTED`, `UNREACHABLE`, or after `timeout` `TIMED_OUT`.
    ///
    /// # Errors
    ///
    /// `INVALID_PARAMETER` with more private data, or for the qualifier 0. `INVALID_ADDRESS` unless
    /// the address is one host's, and of the adapter's family. `INVALID_STATE` unless the endpoint
    /// is unconnected.
    #[doc(alias = "dat_ep_connect", alias = "dapls_ib_connect")]
    pub fn connect(
        &self,
        address: IpAddr,
        qualifier: u64,
        private_data: &[u8],
        timeout: Duration,
    ) -> Result<()> {
        check_data(private_data, limits::CONNECT)?;
        let adapter = &self.zone.adapter;
        check_address(address, adapter.address())?;
        if qualifier == 0 {
            return Err(Error::new(
                ReturnType::INVALID_PARAMETER,
                "no service has the qualifier 0",
            ));
        }
        let (mut state, service) = (self.lock_unconnected()?, (address, port_of(qualifier)));
        adapter.cm().connect(&mut state, self.connection(), service, private_data, timeout)
    }

    /// Its own address and port, once it has been connected.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        Some(self.lock().ok()?.connection(self.connection()).addresses?[0])
    }

    /// The peer's, likewise.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        Some(self.lock().ok()?.connection(self.connection()).addresses?[1])
    }

    /// Disconnects gracefully: it waits until every request has completed, and then does as
    /// [`abort`](Self::abort). Their events stay on `requests`.
    ///
    /// # Errors
    ///
    /// As [`Dispatcher::wait`], and the endpoint is then still connected. `INVALID_HANDLE` if
    /// `requests` is not its dispatcher for those, and otherwise as [`abort`](Self::abort).
    #[doc(
        alias = "dat_ep_disconnect",
        alias = "DAT_CLOSE_GRACEFUL_FLAG",
        alias = "dapls_ib_disconnect"
    )]
    pub fn disconnect(&self, requests: &mut Dispatcher, timeout: Duration) -> Result<()> {
        let wq = self.request_wq(requests)?;
        requests.wait_until(timeout, |requests| {
            requests.peek()?;
            Ok(requests.drain_requests(wq) || self.state() != EndpointState::CONNECTED)
        })?;
        self.abort()
    }

    /// Disconnects at once, or gives up connecting or accepting. All that is outstanding is
    /// flushed, and both ends of a connection get `DISCONNECTED`. It does nothing if the connection
    /// has ended.
    ///
    /// # Errors
    ///
    /// `INVALID_STATE` if no connection was ever begun.
    #[doc(alias = "DAT_CLOSE_ABRUPT_FLAG", alias = "dapls_ib_disconnect_clean")]
    pub fn abort(&self) -> Result<()> {
        let mut guard = self.lock()?;
        if self.state() == EndpointState::UNCONNECTED {
            return Err(wrong_state(EndpointState::UNCONNECTED));
        }
        guard.end(self.connection(), EventNumber::CONNECTION_EVENT_DISCONNECTED, &[]);
        Ok(())
    }
}

impl ConnectionRequest {
    /// Starts to connect an unconnected `endpoint` to the peer, with up to 196 bytes of private
    /// data. That ends in `ESTABLISHED` or `ACCEPT_COMPLETION_ERROR` on its dispatcher.
    ///
    /// # Errors
    ///
    /// `INVALID_PARAMETER` with more private data, `INVALID_HANDLE` for another adapter's endpoint,
    /// and `INVALID_STATE` for one that is not unconnected.
    #[doc(alias = "dat_cr_accept", alias = "dapls_ib_accept_connection")]
    pub fn accept(self, endpoint: &Endpoint, private_data: &[u8]) -> Result<(), Failure<Self>> {
        let cm = endpoint.zone().adapter.cm();
        let checked =
            check_data(private_data, limits::ACCEPT).map_err(Error::from).and_then(|()| {
                if !ptr::addr_eq(Arc::as_ptr(cm), Arc::as_ptr(&self.0.cm)) {
                    let text = "the endpoint belongs to another adapter";
                    let error = Error::new(ReturnType::INVALID_HANDLE, text);
                    return Err(error.detailed(ReturnSubtype::INVALID_HANDLE_EP));
                }
                endpoint.lock_unconnected()
            });
        match checked {
            Ok(mut state) => {
                cm.accept(&mut state, endpoint.connection(), self.0.request, private_data);
                Ok(())
            }
            Err(error) => Err(error.returning(self)),
        }
    }
}

fn check_address(address: IpAddr, own: IpAddr) -> Result<()> {
    let is_broadcast = matches!(address, IpAddr::V4(it) if it.is_broadcast());
    let (subtype, text) = if address.is_multicast() || address.is_unspecified() || is_broadcast {
        (ReturnSubtype::INVALID_ADDRESS_UNSUPPORTED, format!("{address} is not one host's address"))
    } else if address.is_ipv4() != own.is_ipv4() {
        let text = format!("{address} is of another family than the adapter's address, {own}");
        (ReturnSubtype::INVALID_ADDRESS_UNREACHABLE, text)
    } else {
        return Ok(());
    };
    Err(Error::new(ReturnType::INVALID_ADDRESS, text).detailed(subtype))
}
