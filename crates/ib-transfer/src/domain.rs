//! A named protection domain on several adapters.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;

use ib_verbs::{Device, Error, ErrorKind, Result};

use crate::adapter::Adapters;
use crate::driver::Driver;
use crate::memory::RegionBuilder;
use crate::options::Options;
use crate::peer::Peer;
use crate::setup;

/// A protection domain on each of some adapters, which regions and peers share.
///
/// A region that is opened to peers is open to every peer of its domain, and to no other. A peer
/// must name the same domain to connect. To keep two peers apart, give each a domain.
///
/// Clones are the same domain. It has one thread, which sleeps unless a transfer or a message needs
/// it, and probes each idle queue pair once a second. It may be the one to drop a cancelled
/// transfer's memory. Connecting blocks, so an asynchronous program does it on a thread for that.
///
/// ```
/// # let devices = ib_soft::Fabric::private()?.devices();
/// let domain = ib_transfer::Domain::open("weights", &devices)?;
/// let weights = domain.region().readable().register_shared(vec![0.25f32; 1024])?;
/// assert_eq!(weights.remote().size(), 4096);
/// # Ok::<(), ib_transfer::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Domain({:?})", self.name())]
pub struct Domain {
    adapters: Arc<Adapters>,
    driver: Arc<Driver>,
}

impl Domain {
    /// Opens up to 16 adapters, each on its [default port](ib_verbs::Context::default_port).
    ///
    /// An adapter is joined to the peer's adapter that has the same place in its list, so list them
    /// in the order of their rails.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for no adapters or too many, or a name with more than 64 bytes or a control
    /// character. Otherwise as [`Device::open`]. A port that is down is no error.
    pub fn open(name: &str, devices: &[Device]) -> Result<Self> {
        Self::open_with(name, devices, &Options::new())
    }

    /// As [`open`](Self::open), with other options.
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open), and `InvalidInput` for an option that is out of bounds or that
    /// locates an adapter which is not among them.
    pub fn open_with(name: &str, devices: &[Device], options: &Options) -> Result<Self> {
        let adapters = Arc::new(Adapters::open(name, devices, options)?);
        let channels = adapters.list.iter().map(|it| it.channel.clone()).collect();
        let driver = Driver::start(channels, options.timeout)?;
        Ok(Self { adapters, driver: Arc::new(driver) })
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.adapters.name
    }

    /// Begins to describe a region, which by default no peer can reach.
    pub fn region(&self) -> RegionBuilder {
        RegionBuilder::new(self.adapters.clone())
    }

    /// Connects to a domain that [accepts](Self::accept) at this TCP address. TCP serves only to
    /// exchange the queue pairs' addresses, so it may take any network.
    ///
    /// # Errors
    ///
    /// As for [`connect_over`](Self::connect_over), and `NoListener` if nobody listens.
    pub fn connect(&self, address: impl ToSocketAddrs) -> Result<Peer> {
        let mut failure = Error::new(ErrorKind::NotFound, "the name has no address");
        for address in address.to_socket_addrs()? {
            let error = match TcpStream::connect_timeout(&address, self.adapters.options.timeout) {
                Ok(stream) => return self.connect_over_tcp(stream),
                Err(error) => error,
            };
            let kind = match error.kind() {
                std::io::ErrorKind::ConnectionRefused => ErrorKind::NoListener,
                std::io::ErrorKind::TimedOut => ErrorKind::TimedOut,
                _ => ErrorKind::Unreachable,
            };
            failure = Error::new(kind, format!("cannot connect to {address}: {error}"));
        }
        Err(failure)
    }

    /// Waits for the next domain that [connects](Self::connect) to `listener`.
    ///
    /// Whoever reaches the port and knows the name becomes a peer. A slow client holds this
    /// call for up to twice the [timeout](Options::timeout) at each read, so a busy server accepts TCP connections
    /// itself, and calls [`connect_over`](Self::connect_over) on a thread for each.
    ///
    /// # Errors
    ///
    /// As for `connect_over`. An error concerns that client alone.
    pub fn accept(&self, listener: &TcpListener) -> Result<Peer> {
        self.connect_over_tcp(listener.accept()?.0)
    }

    fn connect_over_tcp(&self, stream: TcpStream) -> Result<Peer> {
        // The peer may take the whole timeout for one of its steps.
        let limit = Some(self.adapters.options.timeout.saturating_mul(2));
        stream.set_nodelay(true).and(stream.set_read_timeout(limit))?;
        self.connect_over(stream)
    }

    /// Connects to the domain that calls this at the other end of `stream`, which may be a Unix
    /// socket or have TLS. Afterwards the stream is not needed, and nothing is left to read on it.
    ///
    /// # Errors
    ///
    /// | Kind | Cause |
    /// |---|---|
    /// | `Rejected` | the peer's domain has another name |
    /// | `Protocol` | the other end is no domain, or is of a later version |
    /// | `Unreachable` | no adapter reaches one of the peer's |
    /// | `TimedOut`, `Disconnected` | the stream has timed out or ended |
    pub fn connect_over(&self, stream: impl Read + Write) -> Result<Peer> {
        self.adapters.process.check()?;
        Ok(Peer::new(setup::connect(&self.adapters, &self.driver, stream)?))
    }
}
