//! Event channels, and the one place where commands get their addresses.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ib_verbs::{QpType, Result};
use zerocopy::{FromBytes, IntoBytes};

use super::{Event, Id, IdKey};
use crate::abi::*;
use crate::codec::{Command, MAX_COMMAND_LEN};
use crate::host::Host;
use crate::{Channel, wait};

/// Where ids report their events.
///
/// Its file descriptor is readable while an event is waiting, so any event loop can watch it.
#[derive(Clone)]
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

    /// Makes an id: for datagrams in the UDP and IPoIB port spaces, and otherwise for reliable
    /// connections.
    #[doc(alias = "rdma_create_id")]
    pub fn create_id(&self, space: PortSpace) -> Result<Id> {
        let datagrams = matches!(space, PortSpace::UDP | PortSpace::IPOIB);
        self.create(space, if datagrams { QpType::UD } else { QpType::RC })
    }

    /// Makes an id in [`PortSpace::IB`], the only one that has a choice of transport.
    pub fn create_ib_id(&self, kind: QpType) -> Result<Id> {
        self.create(PortSpace::IB, kind)
    }

    fn create(&self, ps: PortSpace, qp_type: QpType) -> Result<Id> {
        let key = IdKey::fresh(qp_type);
        let created: Result<CreateIdResp> = self.ask(|response| {
            Command::CreateId(CreateId { uid: key.0, response, ps, qp_type, reserved: [0; 5] })
        });
        Ok(Id::new(self, created.map_err(|error| error.during("create an id"))?.id, key))
    }

    /// Waits up to `timeout` for an event. Events need no acknowledgement.
    #[doc(alias = "rdma_get_cm_event")]
    pub fn next_event(&self, timeout: Duration) -> Result<Option<Event>> {
        let start = Instant::now();
        loop {
            let left = timeout.saturating_sub(start.elapsed());
            match self.ask(|response| Command::GetEvent(GetEvent { response })) {
                Ok(event) => return Ok(Some(Event::new(self, event))),
                Err(error) if error.errno() != Some(libc::EAGAIN) => {
                    return Err(error.during("read an event"));
                }
                Err(_) if left.is_zero() => return Ok(None),
                Err(_) => wait::readable(self.as_fd(), left)?,
            }
        }
    }

    pub(crate) fn host(&self) -> &Host {
        &self.0.host
    }

    /// Carries out a command that has no response and names no memory.
    pub(crate) fn tell(&self, command: Command) -> Result<()> {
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

impl fmt::Debug for EventChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EventChannel").field(&self.as_fd()).finish()
    }
}
