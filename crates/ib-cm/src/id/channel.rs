//! Event channels, and the one place where commands get their addresses.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use ib_verbs::Result;
use zerocopy::{FromBytes, IntoBytes};

use crate::Channel;
use crate::abi::{OptionLevel, SetOption};
use crate::codec::{Command, MAX_COMMAND_LEN};
use crate::host::Host;

/// Where ids report their events.
///
/// Its file descriptor is readable while an event is waiting, so any event loop can watch it.
///
/// ```
/// use ib_cm::{Address, EventKind, PortSpace};
/// use std::time::Duration;
///
/// let channel = ib_soft::Fabric::private()?.manager().create_channel()?;
/// let (id, limit) = (channel.create_id(PortSpace::TCP)?, Duration::from_secs(5));
/// id.resolve_address(None, "127.0.0.1:7471".parse::<Address>().unwrap(), limit)?;
/// let event = channel.next_event(limit)?.expect("the address resolves");
/// assert_eq!((event.id(), event.kind()), (id.key(), EventKind::ADDR_RESOLVED));
/// assert!(channel.next_event(Duration::ZERO)?.is_none());
/// # Ok::<(), ib_cm::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("EventChannel({:?})", self.as_fd())]
#[doc(alias = "rdma_event_channel")]
pub struct EventChannel(Arc<Open>);

struct Open {
    /// Always there until the drop.
    raw: Option<Box<dyn Channel>>,
    host: Arc<Host>,
}

impl Drop for Open {
    fn drop(&mut self) {
        if !self.host.process.is_current() {
            std::mem::forget(self.raw.take());
        }
    }
}

impl EventChannel {
    pub(crate) fn new(host: &Arc<Host>) -> Result<Self> {
        let raw = host.process.check().map_err(ib_verbs::Error::from).and_then(|()| (host.open)());
        let raw = raw.map_err(|error| error.during("open the connection manager"))?;
        Ok(Self(Arc::new(Open { raw: Some(raw), host: host.clone() })))
    }

    pub(crate) fn host(&self) -> &Host {
        &self.0.host
    }

    /// Carries out a command that has no response and names no memory.
    pub(crate) fn command(&self, command: Command) -> Result<()> {
        self.ask::<()>(|_| command)
    }

    /// Carries out the command that `build` makes of the address for its response.
    pub(super) fn ask<R: FromBytes + IntoBytes>(
        &self,
        build: impl FnOnce(u64) -> Command,
    ) -> Result<R> {
        self.ask_into(R::new_zeroed(), build)
    }

    /// As [`ask`](Self::ask). What an old kernel does not write stays as it is in `response`.
    pub(super) fn ask_into<R: FromBytes + IntoBytes>(
        &self,
        mut response: R,
        build: impl FnOnce(u64) -> Command,
    ) -> Result<R> {
        let address = response.as_mut_bytes().as_mut_ptr().expose_provenance() as u64;
        let command = build(address);
        assert!(command.responds_within(address, size_of::<R>()));
        assert!(!matches!(command, Command::SetOption(_)));
        // SAFETY: the command's only address is that of its response, which was just shown to lie
        // within `response`. Any bytes are a valid `R`.
        unsafe { self.send(&command) }?;
        Ok(response)
    }

    pub(super) fn set_option(
        &self,
        id: u32,
        level: OptionLevel,
        optname: u32,
        value: &[u8],
    ) -> Result<()> {
        let (optval, optlen) = (value.as_ptr().expose_provenance() as u64, value.len() as u32);
        // SAFETY: the command's only address is that of `value`, which it reads no further than
        // its length.
        unsafe { self.send(&Command::SetOption(SetOption { optval, id, level, optname, optlen })) }
    }

    /// # Safety
    ///
    /// As [`Channel::command`].
    unsafe fn send(&self, command: &Command) -> Result<()> {
        self.0.host.process.check()?;
        // SAFETY: the contract is the same.
        unsafe { self.raw().command(command.encode(&mut [0; MAX_COMMAND_LEN])) }
    }

    fn raw(&self) -> &dyn Channel {
        self.0.raw.as_deref().expect("the channel is taken only by the drop")
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.raw().as_fd()
    }
}
