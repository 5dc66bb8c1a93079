//! Taking connections.

use std::net::SocketAddr;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use ib_sys::block;
use ib_verbs::{Device, Error, ErrorKind, QpOptions, Result};

use super::incoming::Accepting;
use super::{Connection, Incoming, queues};
use crate::id::check_data;
use crate::link::Service;
use crate::wire::limits;
use crate::{Manager, Options, Readiness, ToTarget};

/// An address that takes reliable connections, from [`Manager::listen`].
///
/// It outlives a reload of its device's driver, and a failover of its bond. Dropping it frees the
/// port and rejects the requests that wait. Its connections live on.
///
/// ```
/// # use {ib_cm::{ErrorKind, Options}, std::{thread, time::Duration}};
/// # let manager = ib_soft::Fabric::private()?.manager();
/// let mut listener = manager.listen("127.0.0.1:0", &Options::new().private_data(b"welcome"))?;
/// let address = listener.local_addr();
/// let connecting = thread::spawn(move || manager.connect(address, &Options::new()));
///
/// let server = listener.accept()?;
/// let client = connecting.join().unwrap()?;
/// assert_eq!(server.peer_addr(), client.local_addr());
/// assert!(client.private_data().starts_with(b"welcome"));
/// # Ok::<(), ib_cm::Error>(())
/// ```
#[derive(derive_more::Debug)]
pub struct Listener {
    /// Accepted, and waiting for their peers to confirm.
    #[debug("{}", handshakes.len())]
    handshakes: Vec<Accepting>,
    service: Service,
    pub(super) readiness: Readiness,
}

impl Manager {
    /// Listens for reliable connections, on the first of the addresses that it can bind.
    ///
    /// A wildcard address takes connections on every device, and port 0 picks a free port.
    ///
    /// # Errors
    ///
    /// As [`Service::bind_first`], and `PrivateDataTooLong` if the options have more than 196 bytes
    /// of that.
    #[doc(alias = "rdma_listen", alias = "rdma_bind_addr")]
    pub fn listen(&self, address: impl ToTarget, options: &Options) -> Result<Listener> {
        check_data(&options.private_data, limits::ACCEPT).map_err(|it| it.during("listen"))?;
        let service = Service::bind_first(self, address, options)?;
        Ok(Listener { handshakes: Vec::new(), service, readiness: Readiness::default() })
    }
}

impl Listener {
    /// The address, with the port that was picked for port 0.
    #[doc(alias = "rdma_get_src_port")]
    pub fn local_addr(&self) -> SocketAddr {
        self.service.local_addr()
    }

    /// Waits for the next connection, for as long as it takes.
    ///
    /// A peer that gives up or stalls halfway is passed over, and holds up no other. So is one that
    /// arrives on an adapter which cannot make the queues, as long as another adapter can.
    ///
    /// # Errors
    ///
    /// `InvalidInput`, `MemoryLock` or `Exhausted` if the queues or the receives that the options
    /// ask for cannot be made on the request's device. That request is rejected, and the listener
    /// goes on. `DeviceRemoved` if its device has gone and the manager has no
    /// [discovery](Manager::set_discovery).
    #[doc(alias = "rdma_accept")]
    pub fn accept(&mut self) -> Result<Connection> {
        self.accept_within(Duration::MAX)
    }

    /// As [`accept`](Self::accept), for up to `timeout`.
    ///
    /// # Errors
    ///
    /// As [`accept`](Self::accept), and `TimedOut` after `timeout`.
    pub fn accept_within(&mut self, timeout: Duration) -> Result<Connection> {
        let accepted = block(timeout, |cx| self.poll_accept(cx));
        accepted.unwrap_or_else(|| {
            Err(self.service.timeout_error("nobody connected within {} ms", timeout))
        })
    }

    /// Waits up to `timeout` for the next request, to look at it before accepting or rejecting.
    ///
    /// # Errors
    ///
    /// `TimedOut` after `timeout`, and `InvalidInput` if [`Options::pd`] is on another device than
    /// the request. `DeviceRemoved` as for [`accept`](Self::accept).
    #[doc(alias = "rdma_get_request")]
    pub fn incoming(&mut self, timeout: Duration) -> Result<Incoming> {
        let request = block(timeout, |cx| self.poll_incoming(cx));
        request.unwrap_or_else(|| {
            Err(self.service.timeout_error("no request came within {} ms", timeout))
        })
    }

    /// [`accept`](Self::accept) for any asynchronous runtime. Only the latest waker is woken.
    pub fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Result<Connection>> {
        let mut index = 0;
        loop {
            while let Some(handshake) = self.handshakes.get_mut(index) {
                match handshake.as_mut().poll(cx) {
                    Poll::Pending => index += 1,
                    Poll::Ready(outcome) => {
                        drop(self.handshakes.remove(index));
                        if outcome.is_ok() {
                            return Poll::Ready(outcome);
                        }
                    }
                }
            }
            if self.handshakes.len() >= self.service.options.backlog.max(1) as usize {
                return Poll::Pending;
            }
            let incoming = ready!(self.poll_incoming(cx))?;
            let device = incoming.pd().context().device().clone();
            match incoming.start(&self.service.options.private_data) {
                Ok(handshake) => self.handshakes.push(handshake),
                Err(error) => self.pass_over(error, &device)?,
            }
        }
    }

    /// [`incoming`](Self::incoming) for any asynchronous runtime. Only the latest waker is woken.
    pub fn poll_incoming(&mut self, cx: &mut Context<'_>) -> Poll<Result<Incoming>> {
        loop {
            let request = ready!(self.service.poll_request(cx))?;
            let device = request.context().device().clone();
            match Incoming::new(request) {
                Ok(incoming) => return Poll::Ready(Ok(incoming)),
                Err(error) => self.pass_over(error, &device)?,
            }
        }
    }

    /// Swallows the error of a request on `device`, unless every other request would have it too.
    fn pass_over(&mut self, error: Error, device: &Device) -> Result<()> {
        let is_the_peers =
            matches!(
                error.kind(),
                ErrorKind::Disconnected | ErrorKind::DeviceRemoved | ErrorKind::TimedOut
            ) || matches!(error.errno(), Some(libc::EHOSTUNREACH | libc::ENETUNREACH));
        if is_the_peers || self.has_another_than(device) {
            self.service.last_refusal = Some(error);
            return Ok(());
        }
        Err(error)
    }

    /// Whether it also listens on a device other than `device` that suits its options.
    fn has_another_than(&self, device: &Device) -> bool {
        let suits = |it: &Device| it.name() != device.name() && self.suits(it).is_ok();
        self.local_addr().ip().is_unspecified()
            && self.service.manager.host().current_devices().iter().any(suits)
    }

    /// Finds out by trying whether `device` can have a connection with these options.
    fn suits(&self, device: &Device) -> Result<()> {
        let options = &self.service.options;
        let pd = match &options.pd {
            Some(pd) if pd.context().device().name() == device.name() => pd.clone(),
            Some(_) => return Err(Error::from_errno(libc::EXDEV)),
            None => device.open()?.create_pd()?,
        };
        queues::create(options, QpOptions::rc(), |qp| pd.create_connection(qp), 0).map(drop)
    }
}
