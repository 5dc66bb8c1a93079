//! The sockets between connection managers.

use std::collections::{HashMap, VecDeque};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use ib_fabric::{Member, MemberId, Uninherited};
use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{AddressFamily, Backlog, MsgFlags, SockFlag, SockType, UnixAddr};
use nix::sys::socket::{bind, connect, listen, send, socket};
use zerocopy::IntoBytes;

use super::message::{Kind, Message};

/// Names a link. It is never reused, so an id whose link has closed sends to nobody.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct LinkId(u64);

impl LinkId {
    /// The way from this process to itself.
    pub(super) const LOCAL: Self = Self(u64::MAX);
}

pub(super) struct Link {
    pub(super) socket: Arc<Uninherited>,
    /// The member, if this end called it.
    callee: Option<MemberId>,
    /// The member, if that has called, from its first request on.
    pub(super) caller: Option<MemberId>,
    /// What the socket could not take yet. A stopped peer must not block the sender.
    pub(super) outbox: VecDeque<Message>,
}

pub(super) struct Links {
    /// The start of every member's socket name.
    prefix: String,
    pub(super) listener: Arc<Uninherited>,
    pub(super) waker: Arc<EventFd>,
    pub(super) open: HashMap<LinkId, Link>,
    /// What this process has sent to itself.
    pub(super) local: VecDeque<Message>,
    last: u64,
}

fn new_socket() -> nix::Result<Uninherited> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    Uninherited::new(|| socket(AddressFamily::Unix, SockType::SeqPacket, flags, None))
}

fn address(prefix: &str, member: MemberId) -> nix::Result<UnixAddr> {
    UnixAddr::new_abstract(format!("{prefix}/{}", member.0).as_bytes())
}

fn send_on(socket: &Uninherited, message: &Message) -> bool {
    send(socket.as_raw_fd(), message.as_bytes(), MsgFlags::MSG_NOSIGNAL).is_ok()
}

impl Links {
    /// Starts to listen for other members.
    pub(super) fn new(prefix: &str, me: MemberId) -> nix::Result<Self> {
        let listener = Arc::new(new_socket()?);
        bind(listener.as_raw_fd(), &address(prefix, me)?)?;
        listen(&listener, Backlog::MAXCONN)?;
        let waker = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (open, local) = Default::default();
        Ok(Self { prefix: prefix.into(), listener, waker, open, local, last: 0 })
    }

    /// Makes the thread look again at the links and the deadlines.
    pub(super) fn wake(&self) {
        let _ = self.waker.write(1);
    }

    /// The link to `member`, or `None` if it has gone.
    pub(super) fn reach(&mut self, me: MemberId, member: MemberId) -> nix::Result<Option<LinkId>> {
        if member == me {
            return Ok(Some(LinkId::LOCAL));
        }
        if let Some((&link, _)) = self.open.iter().find(|(_, link)| link.callee == Some(member)) {
            return Ok(Some(link));
        }
        let (socket, address) = (new_socket()?, address(&self.prefix, member)?);
        let connected = connect(socket.as_raw_fd(), &address).is_ok() && socket.peer_is_this_user();
        Ok(connected.then(|| self.add(socket, Some(member))))
    }

    fn add(&mut self, socket: Uninherited, callee: Option<MemberId>) -> LinkId {
        self.last += 1;
        let link = Link { socket: Arc::new(socket), callee, caller: None, outbox: VecDeque::new() };
        self.open.insert(LinkId(self.last), link);
        self.wake();
        LinkId(self.last)
    }

    pub(super) fn send(&mut self, link: LinkId, message: Message) {
        if link == LinkId::LOCAL {
            self.local.push_back(message);
        } else if let Some(link) = self.open.get_mut(&link) {
            link.outbox.push_back(message);
            link.flush();
            if link.outbox.len() == 1 {
                self.wake();
            }
        }
    }

    /// Takes in callers. False if that failed for want of a descriptor or the like.
    pub(super) fn answer(&mut self, member: &Member) -> bool {
        let listener = self.listener.clone();
        let refuse = |socket: Uninherited| send_on(&socket, &Message::of(Kind::NO_RESOURCES));
        let turn_away = || listener.accept().map(|socket| socket.map(refuse)).is_ok();
        loop {
            match listener.accept() {
                Ok(socket) => _ = socket.map(|socket| self.add(socket, None)),
                Err(Errno::EMFILE) if member.with_spare_descriptor(turn_away) => {}
                Err(errno) => return errno == Errno::EAGAIN,
            }
        }
    }
}

impl Link {
    /// Whether a partition keeps its messages from `member`. They stay in the socket meanwhile, which
    /// stands for their retransmission.
    pub(super) fn is_cut(&self, member: &Member) -> bool {
        self.callee.or(self.caller).is_some_and(|peer| !member.hears_from(peer))
    }

    /// A broken socket is left for the thread to find.
    pub(super) fn flush(&mut self) {
        while self.outbox.front().is_some_and(|message| send_on(&self.socket, message)) {
            self.outbox.pop_front();
        }
    }
}
