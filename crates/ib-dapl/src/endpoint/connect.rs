//! Connecting and disconnecting.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ib_cm::wire::limits;

use super::{Endpoint, wrong_state};
use crate::service::{check_data, port_of};
use crate::{Dispatcher, EndpointState, Error, EventNumber, Result, ReturnSubtype, ReturnType};

impl Endpoint {
    /// Starts to connect to the service point `qualifier` at `address`, with up to 56 bytes of
    /// private data.
    ///
    /// The outcome is a [`ConnectionEvent`](crate::ConnectionEvent): `ESTABLISHED`,
    /// `PEER_REJECTED`, `NON_PEER_REJECTED`, `UNREACHABLE`, or after `timeout` `TIMED_OUT`.
    #[doc(alias = "dat_ep_connect")]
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
        let (board, service) = (adapter.board(), (address, port_of(qualifier)));
        self.lock_unconnected()?.connect(board, self.link(), service, private_data, timeout)
    }

    /// Its own address and port, once it has been connected.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        Some(self.lock().ok()?.link(self.link()).addresses?[0])
    }

    /// The peer's, likewise.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        Some(self.lock().ok()?.link(self.link()).addresses?[1])
    }

    /// Disconnects gracefully: it waits until every request has completed, and then does as
    /// [`abort`](Self::abort). Their events stay on `requests`.
    ///
    /// If that [wait](Dispatcher::wait) fails, the endpoint is still connected.
    #[doc(alias = "dat_ep_disconnect", alias = "DAT_CLOSE_GRACEFUL_FLAG")]
    pub fn disconnect(&self, requests: &mut Dispatcher, timeout: Duration) -> Result<()> {
        let seat = self.request_seat(requests)?;
        requests.wait_until(timeout, |requests| {
            requests.peek()?;
            Ok(requests.close_requests(seat) || self.state() != EndpointState::CONNECTED)
        })?;
        self.abort()
    }

    /// Disconnects at once, or gives up connecting or accepting. All that is outstanding is
    /// flushed, and both ends of a connection get `DISCONNECTED`.
    ///
    /// It does nothing if the connection has ended, and fails if none was ever begun.
    #[doc(alias = "DAT_CLOSE_ABRUPT_FLAG")]
    pub fn abort(&self) -> Result<()> {
        let mut guard = self.lock()?;
        if self.state() == EndpointState::UNCONNECTED {
            return Err(wrong_state(EndpointState::UNCONNECTED));
        }
        guard.end(self.link(), EventNumber::CONNECTION_EVENT_DISCONNECTED, &[]);
        Ok(())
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
