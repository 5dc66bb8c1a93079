//! An open device.

use std::fmt::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use ib_provider::dispatcher::Dispatcher;
use ib_provider::system::KernelDevice;
use ib_provider::{Provider, Quirks};
use ib_sys::{Deadline, Mapping, Process, trace};
use ib_types::{Gid, Lid, LinkSpeed, PKey};

use crate::{
    Device, DeviceAttributes, Error, ErrorKind, Event, EventType, GidEntry, GidOwner, GlobalRoute,
    Path, PortAttributes, PortState, Result,
};

/// An open device: the root of all other objects, each of which keeps it open.
///
/// Its file descriptor is readable while an [`Event`] is waiting.
///
/// ```
/// let context = ib_soft::Fabric::private()?.device().open()?;
/// assert!(context.attributes()?.max_qp > 0);
/// let port = context.default_port();
/// assert_eq!(context.port(port)?.state, ib_verbs::PortState::ACTIVE);
/// assert!(context.gids(port)?.contains(&context.default_gid(port)?));
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "ibv_context")]
pub struct Context(Arc<Open>);

#[derive(Debug)]
struct Open {
    device: Device,
    /// Always there until the drop.
    provider: Option<Box<dyn Provider>>,
    process: Process,
    port_count: OnceLock<u8>,
    /// The port that was last the default.
    port: AtomicU8,
    copies_on_fork: bool,
    channels: ChannelPool,
}

/// The completion channels of a context's connections, which take a bounded number of descriptors.
#[derive(Debug, Default)]
pub(crate) struct ChannelPool {
    /// Each live channel of the device's own holds a clone.
    pub(crate) own: Arc<()>,
    pub(crate) dispatcher: Mutex<Weak<Dispatcher>>,
}

impl Drop for Open {
    fn drop(&mut self) {
        if self.process.is_current() {
            trace!(INFO, device = %self.device.name(), "closing the device");
        } else {
            std::mem::forget(self.provider.take());
        }
    }
}

impl Device {
    /// Opens the device.
    ///
    /// # Errors
    ///
    /// The device's [`problem`](Self::problem), if it has one. Otherwise
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if it has gone since it was listed,
    /// [`NotFound`](crate::ErrorKind::NotFound) or
    /// [`PermissionDenied`](crate::ErrorKind::PermissionDenied) for its file, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if its provider cannot drive it.
    #[doc(alias = "ibv_open_device")]
    pub fn open(&self) -> Result<Context> {
        let provider = self.opener.clone().and_then(|open| open());
        let provider = provider.map_err(|error| error.during("open the device"))?;
        trace!(INFO, device = %self.name(), provider = %self.provider(), "opened the device");
        Ok(self.context_of(provider))
    }

    /// `provider` must have this device open.
    pub(crate) fn context_of(&self, provider: Box<dyn Provider>) -> Context {
        Context(Arc::new(Open {
            provider: Some(provider),
            // Only the kernel's devices pin pages.
            copies_on_fork: self.kernel().is_none_or(KernelDevice::copies_on_fork),
            channels: ChannelPool::default(),
            device: self.clone(),
            process: Process::current(),
            port_count: OnceLock::new(),
            port: AtomicU8::new(1),
        }))
    }
}

impl Context {
    /// The device that this is a context of.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The device's limits and capabilities.
    ///
    /// # Errors
    ///
    /// As [any command](crate::Error#commands).
    #[doc(alias = "ibv_query_device")]
    pub fn attributes(&self) -> Result<DeviceAttributes> {
        let device = self.call("query the device", |provider| provider.query_device())?;
        Ok(DeviceAttributes::from(&device))
    }

    /// The state and addresses of a port. Ports count from 1.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is no such port, and as
    /// [any command](crate::Error#commands).
    #[doc(alias = "ibv_query_port")]
    pub fn port(&self, port: u8) -> Result<PortAttributes> {
        let answer = self.call_on_port("query the port", port, |it| it.query_port(port))?;
        let mut attributes = PortAttributes::from(&answer);
        // The kernel's answer has one byte for the speed, in which any faster one reads as NDR.
        if attributes.speed == LinkSpeed::NDR
            && let Some(speed) = self.device().kernel().and_then(|it| it.speed(port))
        {
            attributes.speed = speed;
        }
        Ok(attributes)
    }

    /// The port of a queue pair whose options name none.
    ///
    /// That is the port [chosen with the device](Device::port), or else the first that is active,
    /// and by preference has a GID in this network namespace. It stays the default for as long as
    /// no other port is better.
    pub fn default_port(&self) -> u8 {
        if let Some(port) = self.device().port() {
            return port;
        }
        let count = self.0.port_count.get().copied().or_else(|| {
            let count = self.attributes().ok()?.ports;
            Some(*self.0.port_count.get_or_init(|| count))
        });
        let last = self.0.port.load(Relaxed);
        let Some(count @ 2..) = count else {
            return last;
        };
        let is_active = |&port: &u8| self.port(port).is_ok_and(|it| it.state == PortState::ACTIVE);
        let mut active = [last].into_iter().chain(1..=count).filter(is_active).peekable();
        let any = active.peek().copied();
        let has_gid =
            |&port: &u8| self.default_gid(port).is_ok_and(|it| it.owner != GidOwner::Foreign);
        let port = active.find(has_gid).or(any).unwrap_or(last);
        self.0.port.store(port, Relaxed);
        port
    }

    /// The entries in use in a port's GID table.
    ///
    /// # Errors
    ///
    /// As [`port`](Self::port).
    #[doc(alias = "ibv_query_gid_table")]
    pub fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.call_on_port("read the GID table", port, |provider| provider.gids(port))
    }

    /// One entry of a port's GID table.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) (`ENODATA`) for an unused index, with a list of
    /// those in use, and as [`port`](Self::port).
    #[doc(alias = "ibv_query_gid", alias = "ibv_query_gid_ex")]
    pub fn gid(&self, port: u8, index: u8) -> Result<GidEntry> {
        let gids = self.gids(port)?;
        gids.iter().find(|entry| entry.index == index).cloned().ok_or_else(|| {
            let mut text = format!("port {port} has no GID at index {index}; it has");
            for GidEntry { index, gid, kind, .. } in &gids {
                let _ = write!(text, " [{index}] {gid:#} ({kind:?})");
            }
            text += if gids.is_empty() { " none" } else { "" };
            Error::new(ErrorKind::NotFound, text).with_errno(libc::ENODATA)
        })
    }

    /// The GID likeliest to reach a peer: on RoCE, a routable v2 address of this network namespace
    /// if there is one.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) (`ENODATA`) if no peer could reach any, as on a
    /// RoCE interface with no IP address, and as [`port`](Self::port).
    pub fn default_gid(&self, port: u8) -> Result<GidEntry> {
        GidEntry::best(port, self.gids(port)?)
    }

    /// A port's P_Key table.
    ///
    /// # Errors
    ///
    /// As [`port`](Self::port).
    #[doc(alias = "ibv_query_pkey")]
    pub fn pkeys(&self, port: u8) -> Result<Vec<PKey>> {
        self.call_on_port("read the P_Key table", port, |provider| provider.pkeys(port))
    }

    /// The path from `port` to the port or group with this LID and GID. It goes by GID, from the
    /// [default](Self::default_gid) one, where the link or the destination needs that.
    ///
    /// # Errors
    ///
    /// As [`default_gid`](Self::default_gid).
    pub fn path_to(&self, port: u8, lid: Lid, gid: Gid) -> Result<Path> {
        self.path_from(port, &self.default_gid(port)?, lid, gid)
    }

    pub(crate) fn path_from(&self, port: u8, from: &GidEntry, lid: Lid, gid: Gid) -> Result<Path> {
        let path = Path::new(port, lid);
        let elsewhere = !gid.is_zero() && gid.subnet_prefix() != from.gid.subnet_prefix();
        let global = self.port(port)?.needs_global_route || elsewhere;
        Ok(if global { path.via(GlobalRoute::new(gid, from.index)) } else { path })
    }

    /// How many completion vectors [`CqOptions::vector`](crate::CqOptions::vector) can choose from.
    #[doc(alias = "num_comp_vectors")]
    pub fn completion_vectors(&self) -> u32 {
        self.provider().completion_vectors()
    }

    /// Waits up to `timeout` for an asynchronous event. Events need no acknowledgement.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on a context that is borrowed from C code,
    /// which reads the events itself, and as
    /// [`CompletionChannel::next_event`](crate::CompletionChannel::next_event).
    #[doc(alias = "ibv_get_async_event", alias = "ibv_ack_async_event")]
    pub fn next_event(&self, timeout: Duration) -> Result<Option<Event>> {
        let next = || self.call("read an event", |provider| provider.events().next());
        let event = ib_sys::readable(self.as_fd(), Deadline::after(timeout), next)?;
        Ok(event.map(Event::from).inspect(|&event| trace_event(self.device(), event)))
    }

    /// Allocates zeroed memory of the sort that the device moves best, without registering it.
    ///
    /// # Errors
    ///
    /// [`Exhausted`](crate::ErrorKind::Exhausted) if there is no memory, and
    /// [`Forked`](crate::ErrorKind::Forked) in a forked child. The kernel's devices give
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a `len` of 0.
    pub fn allocate(&self, len: usize) -> Result<Mapping> {
        self.call("allocate memory", |provider| provider.allocate(len))
    }

    /// The faults of its driver. The safe objects make up for them, and a user of the
    /// [`raw`](crate::raw) ones must.
    pub fn quirks(&self) -> Quirks {
        self.provider().quirks()
    }

    pub(crate) fn channels(&self) -> &ChannelPool {
        &self.0.channels
    }

    /// Whether a fork leaves registered memory with the parent without our help.
    pub(crate) fn copies_on_fork(&self) -> bool {
        self.0.copies_on_fork
    }

    pub(crate) fn process(&self) -> Process {
        self.0.process
    }

    /// Whether `other` is a clone of this, rather than another opening of the device.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn provider(&self) -> &dyn Provider {
        self.0.provider.as_deref().expect("the provider is taken only by the drop")
    }

    /// Calls the provider, unless this is a forked child.
    pub(crate) fn call<T>(
        &self,
        operation: &'static str,
        call: impl FnOnce(&dyn Provider) -> Result<T>,
    ) -> Result<T> {
        let result =
            self.0.process.check().map_err(Error::from).and_then(|()| call(self.provider()));
        result.map_err(|error| error.during(operation))
    }

    fn call_on_port<T>(
        &self,
        operation: &'static str,
        port: u8,
        call: impl FnOnce(&dyn Provider) -> Result<T>,
    ) -> Result<T> {
        self.call(operation, call).map_err(|error| self.explain_port(error, port))
    }

    /// If `port` does not exist, makes that the error's text.
    pub(crate) fn explain_port(&self, error: Error, port: u8) -> Error {
        match self.attributes() {
            Ok(DeviceAttributes { ports, .. }) if !(1..=ports).contains(&port) => {
                let text = format!("there is no port {port}; the ports are 1 to {ports}");
                error.explained(ErrorKind::NotFound, text)
            }
            _ => error,
        }
    }

    /// If `path` has a fault that the device's errno does not name, makes that the error's text.
    pub(crate) fn explain_path(&self, error: Error, path: &Path) -> Error {
        let Ok(port) = self.port(path.port) else {
            return self.explain_port(error, path.port);
        };
        match path.global.map(|route| self.gid(path.port, route.sgid_index)) {
            Some(Err(cause)) => error.explained(cause.kind(), cause.to_string()),
            None if port.needs_global_route => {
                error.explained(ErrorKind::InvalidInput, "on this port a path needs a global route")
            }
            _ => error,
        }
    }

    /// If one of `sizes` (a name, the value asked for and the device's limit) is too large, makes
    /// that the error's text.
    pub(crate) fn explain_sizes<const N: usize>(
        &self,
        error: Error,
        sizes: impl FnOnce(&DeviceAttributes) -> [(&'static str, u32, u32); N],
    ) -> Error {
        let Ok(device) = self.attributes() else {
            return error;
        };
        match sizes(&device).into_iter().find(|(_, asked, limit)| asked > limit) {
            Some((name, asked, limit)) => {
                let text = format!("{name} is {asked}, but the device allows {limit}");
                error.explained(ErrorKind::InvalidInput, text)
            }
            None => error,
        }
    }
}

pub(crate) fn trace_event(device: &Device, Event { kind, source, .. }: Event) {
    let device = device.name();
    match kind {
        EventType::CQ_ERR
        | EventType::QP_FATAL
        | EventType::QP_REQ_ERR
        | EventType::QP_ACCESS_ERR
        | EventType::PATH_MIG_ERR
        | EventType::DEVICE_FATAL
        | EventType::PORT_ERR
        | EventType::SRQ_ERR
        | EventType::WQ_FATAL => {
            trace!(WARN, device = %device, kind = ?kind, source = ?source, "asynchronous event");
        }
        _ => trace!(INFO, device = %device, kind = ?kind, source = ?source, "asynchronous event"),
    }
}

impl AsFd for Context {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.provider().events().as_fd()
    }
}
