//! A process's connection manager, and the thread that sleeps on its sockets.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ib_fabric::{Member, MemberId, Service, Uninherited};
use ib_sys::lock;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{MsgFlags, recv};
use zerocopy::{FromZeros, IntoBytes};

use super::exchange::Exchange;
use super::ids::Ids;
use super::links::{Link, LinkId, Links};
use super::message::{Kind, Message};

/// How often it looks whether a partition has healed, while messages may be waiting for that.
const RETRANSMISSION: Duration = Duration::from_millis(2);

pub(super) struct Cm(Mutex<(Ids, Links)>);

impl Cm {
    pub(super) fn new(links: Links) -> Self {
        Self(Mutex::new((Ids::default(), links)))
    }

    /// Runs `work`, and then delivers whatever that has sent to this same process.
    pub(super) fn with<T>(&self, member: &Member, work: impl FnOnce(&mut Exchange<'_>) -> T) -> T {
        let (ids, links) = &mut *lock(&self.0);
        let held = links.local.len();
        let mut exchange = Exchange { member, ids, links };
        let result = work(&mut exchange);
        while member.hears_from(member.id())
            && let Some(message) = exchange.links.local.pop_front()
        {
            exchange.receive(LinkId::LOCAL, &message);
        }
        if exchange.links.local.len() > held {
            exchange.links.wake();
        }
        result
    }
}

impl Service for Cm {
    /// Carries messages and ends timeouts.
    fn run(&self, member: &Member) {
        let (listener, waker) =
            self.with(member, |it| (it.links.listener.clone(), it.links.waker.clone()));
        while !member.is_stopping() {
            let watch = |(&id, link): (&LinkId, &Link)| match link.outbox.len() {
                0 => (id, link.socket.clone(), PollFlags::POLLIN),
                _ => (id, link.socket.clone(), PollFlags::POLLIN | PollFlags::POLLOUT),
            };
            let (links, deadline) = self.with(member, |it| {
                let heard = it.links.open.iter().filter(|(_, link)| !link.is_cut(member));
                let links = Vec::from_iter(heard.map(watch));
                let is_cut = links.len() < it.links.open.len() || !it.links.local.is_empty();
                if is_cut {
                    it.links.open.values_mut().for_each(Link::flush);
                }
                let again = is_cut.then(|| Instant::now() + RETRANSMISSION);
                (links, it.ids.next_deadline().map(|(at, _)| at).into_iter().chain(again).min())
            });
            let own =
                [listener.as_fd(), waker.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let sockets = links.iter().map(|(_, it, wanted)| PollFd::new(it.as_fd(), *wanted));
            let mut fds: Vec<_> = sockets.chain(own).collect();
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()).into());
            let _ = ppoll(&mut fds, left, None);
            let _ = waker.read();

            let is_ready = |fd: &PollFd<'_>| fd.any().unwrap_or(true);
            let answered = self.with(member, |exchange| {
                let ready = links.iter().zip(&fds).filter(|(_, fd)| is_ready(fd));
                ready.for_each(|((link, socket, _), _)| exchange.attend(*link, socket));
                exchange.expire();
                !is_ready(&fds[links.len()]) || exchange.links.answer(member)
            });
            if !answered {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }

    fn wake(&self) {
        lock(&self.0).1.wake();
    }

    fn device_removed(&self, member: &Member) {
        self.with(member, |exchange| exchange.remove_device());
    }
}

impl Exchange<'_> {
    /// Sends and receives what a link has ready, and closes it if the peer has hung up.
    fn attend(&mut self, link: LinkId, socket: &Uninherited) {
        self.links.open.entry(link).and_modify(Link::flush);
        let mut message = Message::new_zeroed();
        // A bounded batch, so that a busy peer cannot keep the lock from the program's commands.
        for _ in 0..64 {
            if self.links.open.get(&link).is_some_and(|it| it.is_cut(self.member)) {
                return;
            }
            match recv(socket.as_raw_fd(), message.as_mut_bytes(), MsgFlags::empty()) {
                Ok(len) if len == size_of::<Message>() => {
                    if message.kind == Kind::REQUEST {
                        let caller = Some(MemberId(message.member));
                        self.links.open.entry(link).and_modify(|it| it.caller = caller);
                    }
                    self.receive(link, &message);
                }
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
