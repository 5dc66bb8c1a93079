//! The choices made for a listener or a connection.

use std::net::SocketAddr;
use std::time::Duration;

use ib_types::Qpn;
use ib_verbs::{Capacity, ProtectionDomain, QpAddress, QpOptions, Result};

use crate::{Id, Params};

/// How to listen or connect. A listener's options apply to each connection that it accepts.
///
/// ```
/// # let manager = ib_soft::Fabric::private()?.manager();
/// let options = ib_cm::Options::new().receives(16, 4096).private_data(b"v2");
/// let mut listener = manager.listen("127.0.0.1:0", &options)?;
/// let address = listener.local_addr();
/// let server = std::thread::spawn(move || listener.accept());
/// let client = manager.connect(address, &options)?;
/// assert!(client.private_data().starts_with(b"v2"));
/// # server.join().unwrap()?;
/// # Ok::<(), ib_cm::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    capacity: Capacity,
    pub(crate) receives: Option<(u32, usize)>,
    pub(crate) private_data: Vec<u8>,
    pub(crate) timeout: Duration,
    pub(crate) pd: Option<ProtectionDomain>,
    pub(crate) shared_pd: bool,
    pub(crate) keepalive: Duration,
    pub(crate) max_message: Option<usize>,
    pub(crate) source: Option<SocketAddr>,
    pub(crate) by_gid: bool,
    pub(crate) backlog: u32,
    pub(crate) read_depth: u8,
    pub(crate) retries: u8,
    pub(crate) rnr_retries: u8,
    pub(crate) rnr_timer: u8,
    tos: Option<u8>,
    ack_timeout: Option<u8>,
    reuse_address: bool,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            capacity: QpOptions::CAPACITY,
            receives: None,
            private_data: Vec::new(),
            timeout: Duration::from_secs(10),
            pd: None,
            shared_pd: false,
            keepalive: Duration::from_secs(40),
            max_message: None,
            source: None,
            by_gid: false,
            backlog: 1024,
            read_depth: QpAddress::READ_DEPTH,
            retries: QpOptions::RETRIES,
            rnr_retries: QpOptions::RNR_RETRIES,
            rnr_timer: QpOptions::RNR_TIMER,
            tos: None,
            ack_timeout: None,
            reuse_address: false,
        }
    }

    /// Posts `count` receives of `len` bytes each before the peer can send.
    ///
    /// By default there are none, and a peer's send waits for the first. A tokio connection keeps
    /// these as its pool, which by default has 16 of 4096 bytes.
    pub fn receives(self, count: u32, len: usize) -> Self {
        Self { receives: Some((count, len)), ..self }
    }

    ib_types::setters! {
        /// The bytes that go with the request (up to 56) or with each acceptance (up to 196).
        private_data(&[u8]) => private_data;
        /// How long connecting to one address, or one [`Incoming::accept`](super::Incoming::accept),
        /// may take. The default is 10 seconds.
        timeout(Duration) => timeout;
        /// The protection domain, which must be on the device that the address leads to. Memory
        /// that is exposed in it is open to every peer that is connected to it.
        ///
        /// By default each connection has its own.
        pd(ProtectionDomain) => pd;
        /// Whether to share a protection domain with the manager's other connections that say so,
        /// on the same device. A buffer then fits any of them, and memory that is exposed for one
        /// peer is open to all. The default is not to.
        shared_pd(bool) => shared_pd;
        /// Within what time the connection ends if the peer's host vanishes. The default is 40
        /// seconds and the least is 1. Zero and `Duration::MAX` mean never.
        ///
        /// The host is probed four times in that while, once for all its connections, and its
        /// kernel answers. One that is silent for three quarters of it has vanished.
        keepalive(Duration) => keepalive;
        /// The longest message that a tokio connection sends, which is the length of the peer's
        /// receives: a longer one would end the connection. The default is the length of this
        /// side's own.
        max_message(usize) => max_message;
        /// The local address to connect from. By default the routing table chooses. For a target by
        /// GID it is a local GID, in the form of an IPv6 address.
        source(SocketAddr) => source;
        /// Whether to reach an IP address by GID, on the path that the manager's
        /// [router](crate::Manager::set_router) has to it. That needs InfiniBand, and no IPoIB on
        /// this host. The listener sees the [`source`](Self::source) as its peer, and this side's
        /// addresses are the GIDs. The default is not to.
        by_gid(bool) => by_gid;
        /// How many requests may wait for a listener. More are rejected. The default is 1024.
        backlog(u32) => backlog;
        /// The most sends outstanding. The default is 64.
        send_depth(u32) => capacity.send_depth;
        /// The most receives outstanding. The default is 64, or all the [`receives`](Self::receives).
        recv_depth(u32) => capacity.recv_depth;
        /// The most segments in one send. The default is 1.
        send_sges(u32) => capacity.send_sges;
        /// The most segments in one receive. The default is 1.
        recv_sges(u32) => capacity.recv_sges;
        /// As [`QpOptions::max_inline`].
        max_inline(u32) => capacity.max_inline;
        /// How many reads and atomics may be under way in each direction, if both devices and the
        /// peer allow as many. The default is 16.
        read_depth(u8) => read_depth;
        /// How often both sides send again without an acknowledgement, up to 7, which Soft-RoCE
        /// takes to mean for ever. The default is 6, and the connecting side decides.
        retries(u8) => retries;
        /// How often the peer sends again when no receive is posted here. The default, 7, means
        /// for ever. iWARP cannot send again: there 7 turns on flow control between two ibkit ends.
        rnr_retries(u8) => rnr_retries;
        /// As [`QpOptions::rnr_timer`], with the same default of 0.64 ms. librdmacm has 655 ms.
        rnr_timer(u8) => rnr_timer;
        /// As [`Id::set_tos`].
        tos(u8) => tos;
        /// As [`Id::set_ack_timeout`]. By default it follows from the path.
        ack_timeout(u8) => ack_timeout;
        /// As [`Id::set_reuse_address`].
        reuse_address(bool) => reuse_address;
    }

    pub(crate) fn without_pd(&self) -> Self {
        Self { pd: None, ..self.clone() }
    }

    /// Sets those that must precede a bind.
    pub(crate) fn configure(&self, id: &Id) -> Result<()> {
        if self.reuse_address {
            id.set_reuse_address(true)?;
        }
        self.tos.map_or(Ok(()), |tos| id.set_tos(tos))?;
        self.configure_timeout(id)
    }

    /// A request's id inherits the type of service, but not this.
    pub(crate) fn configure_timeout(&self, id: &Id) -> Result<()> {
        self.ack_timeout.map_or(Ok(()), |exponent| id.set_ack_timeout(exponent))
    }

    pub(crate) fn params(&self, qpn: Qpn) -> Params<'static> {
        let Self { read_depth, retries, rnr_retries, .. } = *self;
        let (responder_resources, initiator_depth) = (read_depth, read_depth);
        Params { responder_resources, initiator_depth, retries, rnr_retries, ..Params::new(qpn) }
    }

    pub(crate) fn size(&self, qp: QpOptions, spare_sends: u32) -> QpOptions {
        let Capacity { send_depth, recv_depth, send_sges, recv_sges, max_inline } = self.capacity;
        let recv_depth = recv_depth.max(self.receives.map_or(0, |(count, _)| count));
        let qp = qp.send_depth(send_depth.saturating_add(spare_sends)).recv_depth(recv_depth);
        qp.send_sges(send_sges).recv_sges(recv_sges).max_inline(max_inline)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}
