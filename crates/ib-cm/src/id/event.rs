//! Events, and the errors that they stand for.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use ib_sys::{Deadline, readable};
use ib_types::{QKey, Qpn};
use ib_verbs::{Error, ErrorKind, Path, QpType, Result};
use zerocopy::IntoBytes;

use super::channel::EventChannel;
use super::handle::{Id, IdKey};
use super::params::{Depths, Params};
use crate::abi::{ConnParam, EventKind, EventResp, GetEvent, RejectReason, SidrStatus};
use crate::codec::Command;

pub(super) const NO_LISTENER: &str = "nobody listens on the peer's port";

/// Something that has happened to an [`Id`].
#[derive(derive_more::Debug)]
#[debug("Event({:?} of {:?}, status {})", self.kind(), self.id(), self.status())]
#[doc(alias = "rdma_cm_event")]
pub struct Event {
    raw: EventResp,
    request: Option<Id>,
}

/// Where datagrams for a service or a multicast group go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "rdma_ud_param")]
#[non_exhaustive]
pub struct Destination {
    /// The way there, for an address handle. A group's has its GID and LID.
    pub path: Path,
    /// The queue pair.
    pub qpn: Qpn,
    /// The key that the datagrams must carry.
    pub qkey: QKey,
}

impl EventChannel {
    /// Waits up to `timeout` for an event. Events need no acknowledgement.
    ///
    /// # Errors
    ///
    /// `Forked` in a child of `fork`. A timeout is `None`, and a failure that an event reports is
    /// in the [`Event`].
    #[doc(alias = "rdma_get_cm_event")]
    pub fn next_event(&self, timeout: Duration) -> Result<Option<Event>> {
        readable(self.as_fd(), Deadline::after(timeout), || {
            match self.ask(|response| Command::GetEvent(GetEvent { response })) {
                Ok(event) => Ok(Some(Event::new(self, event))),
                Err(error) if error.errno() == Some(libc::EAGAIN) => Ok(None),
                Err(error) => Err(error.during("read an event")),
            }
        })
    }
}

impl Id {
    /// Waits for the next event, and fails if that reports a failure. The id should have its
    /// channel to itself, as one from [`Manager::create_id`](crate::Manager::create_id) has.
    ///
    /// # Errors
    ///
    /// `TimedOut` if no event comes, and the event's [`error`](Event::error).
    #[doc(alias = "ucma_complete")]
    pub fn complete(&self, timeout: Duration) -> Result<Event> {
        let event = self.channel.next_event(timeout)?;
        event.ok_or_else(|| Error::timed_out("no event came within {} ms", timeout))?.check()
    }
}

impl Event {
    fn new(channel: &EventChannel, raw: EventResp) -> Self {
        let mut event = Self { raw, request: None };
        match event.kind() {
            EventKind::CONNECT_REQUEST => {
                let mut id = Id::new(channel, event.raw.id, IdKey::fresh(event.id().kind()));
                id.request = Some(event.depths(false));
                event.request = Some(id);
            }
            EventKind::DEVICE_REMOVAL => channel.host().evict(event.raw.uid),
            _ => {}
        }
        event
    }

    /// The reads that the peer allows.
    pub(crate) fn depths(&self, is_iwarp: bool) -> Depths {
        Depths::from(&self.params()).in_event(is_iwarp)
    }

    /// What happened.
    pub fn kind(&self) -> EventKind {
        self.raw.event
    }

    /// The id that it happened to. For a request, that is the listener.
    pub fn id(&self) -> IdKey {
        IdKey(self.raw.uid)
    }

    /// 0, a negated errno, or the peer's [`RejectReason`] or [`SidrStatus`].
    pub fn status(&self) -> i32 {
        self.raw.status as i32
    }

    /// The peer's private data, padded with zeroes to all that its message can carry. iWARP does
    /// not pad.
    pub fn private_data(&self) -> &[u8] {
        if self.id().kind() == QpType::UD {
            return self.raw.param.data();
        }
        let start = std::mem::offset_of!(ConnParam, private_data);
        &self.raw.param.as_bytes()[start..][..self.raw.conn().private_data_len.into()]
    }

    /// What the peer asks for in a request or grants in a response, from this side's view: its
    /// initiator depth is the [`responder_resources`](Params::responder_resources) here. On iWARP
    /// some drivers give those two from the peer's view.
    pub fn params(&self) -> Params<'_> {
        let conn =
            if self.id().kind() == QpType::UD { ConnParam::default() } else { self.raw.conn() };
        Params::from_abi(&conn, self.private_data())
    }

    /// The answer to a datagram lookup or to a join.
    pub fn destination(&self) -> Option<Destination> {
        let answered = matches!(self.kind(), EventKind::ESTABLISHED | EventKind::MULTICAST_JOIN);
        let ud = &self.raw.param;
        (answered && self.id().kind() == QpType::UD).then(|| Destination {
            path: ud.ah_attr.into(),
            qpn: ud.qp_num,
            qkey: ud.qkey,
        })
    }

    /// Takes the new id out of a request, to accept or reject it. Dropping it rejects it too.
    pub fn take_request(&mut self) -> Option<Id> {
        self.request.take()
    }

    /// The failure that it reports, if it reports one. A disconnection is none.
    pub fn error(&self) -> Option<Error> {
        let (status, errno) = (self.status(), self.status().saturating_neg());
        let cause = io::Error::from_raw_os_error(errno);
        let no_listener = || Error::new(ErrorKind::NoListener, NO_LISTENER);
        let rejected = || Error::new(ErrorKind::Rejected, "the peer rejected the request");
        let silent = || Error::new(ErrorKind::TimedOut, "the peer did not answer");
        let unreachable = |text: String| Error::new(ErrorKind::Unreachable, text).with_errno(errno);
        Some(match self.kind() {
            EventKind::ADDR_ERROR if errno == libc::ETIMEDOUT => {
                Error::new(ErrorKind::TimedOut, "no neighbour answered for the address")
            }
            EventKind::ADDR_ERROR => unreachable(format!(
                "no RDMA device leads to the address: {cause}; it must be routed through an \
                 interface that has one"
            )),
            // The kernel gives this for any refusal by the subnet administrator.
            EventKind::ROUTE_ERROR if errno == libc::EINVAL => {
                unreachable("the subnet administrator has no path to the address".into())
            }
            EventKind::ADDRINFO_ERROR => unreachable(format!("no service was found: {cause}")),
            EventKind::ROUTE_ERROR => unreachable(format!(
                "there is no path to the address: {cause}; InfiniBand needs a subnet manager"
            )),
            EventKind::REJECTED | EventKind::UNREACHABLE if errno == libc::ETIMEDOUT => silent(),
            // iWARP. Its drivers differ on which of these a rejection gives, and which a closed port.
            EventKind::REJECTED if matches!(errno, libc::ECONNREFUSED | libc::ECONNRESET) => {
                rejected()
            }
            EventKind::REJECTED if status > 0 => match RejectReason(status as u16) {
                RejectReason::INVALID_SERVICE_ID => no_listener(),
                RejectReason::CONSUMER_DEFINED => rejected(),
                reason => {
                    let text = format!("the peer's connection manager refused: {reason:?}");
                    Error::new(ErrorKind::Rejected, text)
                }
            },
            EventKind::UNREACHABLE if status > 0 => match SidrStatus(status as u8) {
                SidrStatus::UNSUPPORTED => no_listener(),
                SidrStatus::REJECT => rejected(),
                status => {
                    Error::new(ErrorKind::Rejected, format!("the lookup ended in {status:?}"))
                }
            },
            EventKind::REJECTED | EventKind::UNREACHABLE | EventKind::CONNECT_ERROR => {
                unreachable(format!("the connection failed: {cause}"))
            }
            EventKind::MULTICAST_ERROR => {
                unreachable(format!("the multicast group is out of reach: {cause}"))
            }
            EventKind::DEVICE_REMOVAL => {
                Error::new(ErrorKind::DeviceRemoved, "the device has been removed")
            }
            _ => return None,
        })
    }

    /// Itself, unless it reports a failure.
    ///
    /// # Errors
    ///
    /// Its [`error`](Self::error): `NoListener`, `Rejected`, `TimedOut`, `Unreachable` or
    /// `DeviceRemoved`.
    pub fn check(self) -> Result<Self> {
        self.error().map_or(Ok(self), Err)
    }
}
