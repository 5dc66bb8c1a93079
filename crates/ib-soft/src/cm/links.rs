//! The sockets between connection managers, and the thread that sleeps on them.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ib_verbs::{Error, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{
    AddressFamily, Backlog, MsgFlags, SockFlag, SockType, UnixAddr, accept4, bind, connect,
    getsockopt, listen, recv, send, socket, sockopt,
};
use nix::unistd::geteuid;
use zerocopy::{FromZeros, IntoBytes};

use super::Exchange;
use super::handshake::Message;
use crate::member::{Node, Uninherited};
use crate::shared::records::{LAYOUT_VERSION, MemberId};

const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

/// Names a link. It is never reused, so an id whose link has closed sends to nobody.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct LinkId(u64);

impl LinkId {
    /// The way from this process to itself.
    pub(super) const LOCAL: Self = Self(u64::MAX);
}

struct Link {
    socket: Arc<Uninherited>,
    /// The member, if this end called it.
    callee: Option<MemberId>,
    /// What the socket had no room for. A stopped peer must not block the sender.
    outbox: VecDeque<Message>,
}

struct Post {
    /// The start of every member's socket name.
    prefix: String,
    listener: Arc<Uninherited>,
    wake: Arc<EventFd>,
}

#[derive(Default)]
pub(super) struct Links {
    post: Option<Post>,
    open: HashMap<LinkId, Link>,
    local: VecDeque<Message>,
    last: u64,
}

fn failed(errno: Errno) -> Error {
    Error::from_errno(errno as i32)
}

fn new_socket() -> nix::Result<Uninherited> {
    Uninherited::new(|| socket(AddressFamily::Unix, SockType::SeqPacket, FLAGS, None))
}

fn address(prefix: &str, member: MemberId) -> nix::Result<UnixAddr> {
    UnixAddr::new_abstract(format!("{prefix}{}", member.0).as_bytes())
}

fn is_this_user(socket: &Uninherited) -> bool {
    getsockopt(socket, sockopt::PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}

fn accept(listener: &Uninherited) -> nix::Result<Uninherited> {
    let accepted = || accept4(listener.as_fd().as_raw_fd(), FLAGS);
    // SAFETY: the kernel has just opened the descriptor for this process.
    Uninherited::new(|| accepted().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }))
}

/// Tells one caller, if there is one, that no descriptor is left for its link.
fn turn_away(listener: &Uninherited) -> bool {
    let refuse = |socket: Uninherited| {
        let refusal = Message::no_room();
        let _ = send(socket.as_fd().as_raw_fd(), refusal.as_bytes(), MsgFlags::MSG_NOSIGNAL);
    };
    accept(listener).map(refuse).is_ok()
}

impl Links {
    /// Starts to listen for other members, unless that is done.
    pub(super) fn start(&mut self, fabric: &str, me: MemberId) -> Result<()> {
        if self.post.is_none() {
            let prefix = format!("ibkit-cm/{LAYOUT_VERSION}/{}/{fabric}/", geteuid());
            let listener = new_socket().map_err(failed)?;
            let listening = address(&prefix, me)
                .and_then(|address| bind(listener.as_fd().as_raw_fd(), &address))
                .and_then(|()| listen(&listener, Backlog::MAXCONN));
            listening.map_err(failed)?;
            let wake = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
                .map_err(failed)?;
            self.post = Some(Post { prefix, listener: Arc::new(listener), wake: Arc::new(wake) });
        }
        Ok(())
    }

    /// Makes the thread look again at the links and the deadlines.
    pub(super) fn wake(&self) {
        self.post.iter().for_each(|post| _ = post.wake.write(1));
    }

    /// The link to `member`, or `None` if it has gone.
    pub(super) fn reach(&mut self, me: MemberId, member: MemberId) -> Result<Option<LinkId>> {
        if member == me {
            return Ok(Some(LinkId::LOCAL));
        }
        if let Some((&link, _)) = self.open.iter().find(|(_, link)| link.callee == Some(member)) {
            return Ok(Some(link));
        }
        let Some(post) = &self.post else { return Ok(None) };
        let socket = new_socket().map_err(failed)?;
        let address = address(&post.prefix, member).map_err(failed)?;
        let connected =
            connect(socket.as_fd().as_raw_fd(), &address).is_ok() && is_this_user(&socket);
        Ok(connected.then(|| self.add(socket, Some(member))))
    }

    fn add(&mut self, socket: Uninherited, callee: Option<MemberId>) -> LinkId {
        self.last += 1;
        self.open.insert(
            LinkId(self.last),
            Link { socket: Arc::new(socket), callee, outbox: VecDeque::new() },
        );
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

    pub(super) fn next_local(&mut self) -> Option<Message> {
        self.local.pop_front()
    }

    /// Takes in callers. False if that failed for want of a descriptor or the like.
    fn answer(&mut self, node: &Node, listener: &Uninherited) -> bool {
        loop {
            match accept(listener) {
                Ok(socket) if is_this_user(&socket) => _ = self.add(socket, None),
                Ok(_) => {}
                Err(Errno::EMFILE) if node.with_spare_descriptor(|| turn_away(listener)) => {}
                Err(errno) => return errno == Errno::EAGAIN,
            }
        }
    }
}

impl Link {
    /// A broken socket is left for the thread to find.
    fn flush(&mut self) {
        while let Some(message) = self.outbox.front()
            && send(self.socket.as_fd().as_raw_fd(), message.as_bytes(), MsgFlags::MSG_NOSIGNAL)
                .is_ok()
        {
            self.outbox.pop_front();
        }
    }
}

impl Exchange<'_> {
    /// Sends and receives what a link has ready, and closes it if the peer has hung up.
    fn attend(&mut self, link: LinkId, socket: &Uninherited) {
        self.links.open.entry(link).and_modify(Link::flush);
        let mut message = Message::new_zeroed();
        // A bounded batch, so that a busy peer cannot keep the lock from the program's commands.
        for _ in 0..64 {
            match recv(socket.as_fd().as_raw_fd(), message.as_mut_bytes(), MsgFlags::empty()) {
                Ok(len) if len == size_of::<Message>() => self.receive(link, &message),
                // A reset is reported before the messages that are still queued.
                Err(Errno::ECONNRESET) => {}
                Err(Errno::EAGAIN) => return,
                _ => {
                    self.links.open.remove(&link);
                    return self.lose(link);
                }
            }
        }
    }
}

/// Carries messages and ends timeouts, until the node stops.
pub(crate) fn serve(node: &Node) {
    let post = node.cm.with(node, |it| {
        it.links.post.as_ref().map(|post| (post.listener.clone(), post.wake.clone()))
    });
    let Some((listener, wake)) = post else { return };
    while !node.is_stopping() {
        let (links, deadline) = node.cm.with(node, |exchange| {
            let wanted = |link: &Link| match link.outbox.len() {
                0 => PollFlags::POLLIN,
                _ => PollFlags::POLLIN | PollFlags::POLLOUT,
            };
            let links = exchange
                .links
                .open
                .iter()
                .map(|(&id, link)| (id, link.socket.clone(), wanted(link)));
            (links.collect::<Vec<_>>(), exchange.ids.next_deadline())
        });
        let own = [listener.as_fd(), wake.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let mut fds: Vec<_> =
            links.iter().map(|(_, socket, wanted)| PollFd::new(socket.as_fd(), *wanted)).collect();
        fds.extend(own);
        let timeout = deadline.map(|(at, _)| at.saturating_duration_since(Instant::now()).into());
        let _ = ppoll(&mut fds, timeout, None);
        let _ = wake.read();

        let is_ready = |fd: &PollFd<'_>| fd.any().unwrap_or(true);
        let answered = node.cm.with(node, |exchange| {
            for ((link, socket, _), _) in links.iter().zip(&fds).filter(|(_, fd)| is_ready(fd)) {
                exchange.attend(*link, socket);
            }
            exchange.expire();
            !is_ready(&fds[links.len()]) || exchange.links.answer(node, &listener)
        });
        if !answered {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
