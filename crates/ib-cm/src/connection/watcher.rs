//! The thread that reads a manager's events, so that a disconnection is answered whatever the
//! program is doing, and so that connections need no descriptors of their own.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ib_verbs::provider::spawn_service;
use ib_verbs::{CompletionChannel, Context, ObjectId, Result};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::mailbox::Mailbox;
use crate::wait::{lock, os_error};
use crate::{EventChannel, IdKey};

/// What a descriptor is known by. A completion channel's is its index in [`Board::channels`].
const STOP: u64 = u64::MAX;
const EVENTS: u64 = u64::MAX - 1;

/// Stops the thread when it is dropped.
#[derive(Debug)]
pub(crate) struct Watcher {
    board: Arc<Board>,
    thread: Option<JoinHandle<()>>,
}

/// Who waits for what.
#[derive(Debug)]
pub(super) struct Board {
    pub(super) events: EventChannel,
    pub(super) mailboxes: Mutex<HashMap<IdKey, Arc<Mailbox>>>,
    pub(super) bells: Mutex<HashMap<ObjectId, Arc<Bell>>>,
    channels: Mutex<Vec<Option<(Context, CompletionChannel)>>>,
    epoll: Epoll,
    stop: EventFd,
}

/// Where the user of one completion queue sleeps.
#[derive(Debug, Default)]
pub(super) struct Bell {
    /// Whether an announcement is still to come. It is cleared before the waker is taken, so a
    /// user who has left a waker and then finds it set will be woken.
    pub(super) armed: AtomicBool,
    pub(super) waker: Mutex<Option<Waker>>,
}

impl Bell {
    pub(super) fn ring(&self) {
        let waker = lock(&self.waker).take();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Watcher {
    pub(crate) fn start(events: EventChannel) -> Result<Self> {
        let start = || {
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map_err(os_error)?;
            let stop = EventFd::from_flags(EfdFlags::EFD_CLOEXEC).map_err(os_error)?;
            let (mailboxes, bells, channels) = Default::default();
            let board = Arc::new(Board { events, mailboxes, bells, channels, epoll, stop });
            board.watch(&board.stop, STOP)?;
            board.watch(&board.events, EVENTS)?;

            let shared = board.clone();
            Ok(Self { board, thread: Some(spawn_service("ib-cm", move || shared.run())?) })
        };
        start().map_err(|error: ib_verbs::Error| error.during("start the connection watcher"))
    }

    pub(super) fn board(&self) -> &Board {
        &self.board
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let thread = self.thread.take();
        // A child has no such thread, and must not stop its parent's.
        if !self.board.events.host().process.is_current() {
            return std::mem::forget(thread);
        }
        let _ = self.board.stop.write(1);
        // A waker that the thread calls may hold the last connection.
        if let Some(thread) = thread.filter(|it| it.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
    }
}

impl Board {
    /// The channel that all completion queues of `context` share.
    pub(super) fn channel(&self, context: &Context) -> Result<CompletionChannel> {
        let mut channels = lock(&self.channels);
        if let Some((_, channel)) = channels.iter().flatten().find(|(of, _)| of.is(context)) {
            return Ok(channel.clone());
        }
        let channel = context.create_channel()?;
        self.watch(&channel, channels.len() as u64)?;
        channels.push(Some((context.clone(), channel.clone())));
        Ok(channel)
    }

    fn watch(&self, fd: impl AsFd, token: u64) -> Result<()> {
        self.epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, token)).map_err(os_error)
    }

    fn run(&self) {
        let mut ready = [EpollEvent::empty(); 8];
        loop {
            let count = match self.epoll.wait(&mut ready, EpollTimeout::NONE) {
                Err(Errno::EINTR) => 0,
                Err(errno) => return self.give_up(&os_error(errno)),
                Ok(count) => count,
            };
            for event in &ready[..count] {
                match event.data() {
                    STOP => return,
                    EVENTS => self.deliver_event(),
                    index => self.announce_completion(index as usize),
                }
            }
        }
    }

    /// One event a turn, so that neither source can starve the other.
    fn deliver_event(&self) {
        match self.events.next_event(Duration::ZERO) {
            Ok(Some(event)) => {
                let mailbox = lock(&self.mailboxes).get(&event.id()).cloned();
                if let Some(mailbox) = mailbox {
                    mailbox.deliver(event, &self.events);
                }
            }
            Ok(None) => {}
            Err(error) => {
                let _ = self.epoll.delete(&self.events);
                self.give_up(&error);
            }
        }
    }

    fn announce_completion(&self, index: usize) {
        let Some((_, channel)) = lock(&self.channels)[index].clone() else {
            return;
        };
        match channel.next_event(Duration::ZERO) {
            Ok(cq) => {
                let bell = cq.and_then(|cq| lock(&self.bells).get(&cq).cloned());
                if let Some(bell) = bell {
                    bell.armed.store(false, SeqCst);
                    bell.ring();
                }
            }
            // The device is gone, which each of its ids hears for itself.
            Err(_) => {
                let _ = self.epoll.delete(&channel);
                lock(&self.channels)[index] = None;
            }
        }
    }

    /// Nobody would hear of a disconnection any more, so everything ends now.
    fn give_up(&self, error: &ib_verbs::Error) {
        let mailboxes: Vec<_> = lock(&self.mailboxes).values().cloned().collect();
        mailboxes.iter().for_each(|mailbox| mailbox.end(error.clone(), &self.events));
    }
}
