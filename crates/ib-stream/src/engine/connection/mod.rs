//! One connection's protocol: its state, its completions and its failure.

mod receive;
mod send;

use std::sync::Arc;
use std::task::{Poll, Waker};

use ib_cm::Link;
use ib_verbs::{Completion, Error, ErrorKind, QueuePair, Result, WcStatus};

use super::inbox::Inbox;
use super::queues::{FIRST_RECEIVE, Queues, TRANSFER};
use super::sleepers::Sleepers;
use crate::counters::Counters;
use crate::wire::{Terms, breach};

/// How far one end has gone in ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Open,
    ShutDown,
    Closed,
}

#[derive(Debug)]
pub(super) struct Connection {
    /// There from the end of the manager's handshake. No frame is sent before.
    pub(super) link: Option<Arc<Link>>,
    pub(super) qp: QueuePair,
    own: Terms,
    /// This end's own, until the peer's are known.
    peer: Terms,
    /// The accepting end waits for a frame before it sends one, as MPA requires (RFC 5044, 7.1.2).
    is_passive: bool,

    /// How many data frames this end may send, how many the peer may, and how many more it has earned.
    credits: u16,
    granted: u16,
    owed: u16,
    is_out_of_credit: bool,
    sends: u32,
    /// Where the program is, what the peer has been told of that, and where the peer is.
    pub(super) stage: Stage,
    announced: Stage,
    peer_stage: Stage,

    inbox: Inbox,
    /// Whether a read that would wait gives the end of the stream.
    pub(super) has_stopped_reading: bool,
    /// A read or a write that has completed and has not been collected.
    pub(super) transferred: Option<Completion>,
    pub(super) is_transferring: bool,
    /// Why the connection is broken, or has ended.
    failure: Option<Error>,
    pub(super) reader: Option<Waker>,
    pub(super) writer: Option<Waker>,
    counters: Counters,
}

impl Connection {
    /// The accepting end knows its `peer` already.
    pub(super) fn new(qp: QueuePair, own: Terms, peer: Option<Terms>) -> Self {
        Self {
            link: None,
            qp,
            own,
            peer: peer.unwrap_or(own),
            is_passive: peer.is_some(),
            credits: 0,
            granted: 0,
            owed: own.window,
            is_out_of_credit: false,
            sends: 0,
            stage: Stage::Open,
            announced: Stage::Open,
            peer_stage: Stage::Open,
            inbox: Inbox::default(),
            has_stopped_reading: false,
            transferred: None,
            is_transferring: false,
            failure: None,
            reader: None,
            writer: None,
            counters: Counters::default(),
        }
    }

    /// Takes the outcome of the manager's handshake. Frames may have come before it.
    pub(super) fn attach(&mut self, queues: &mut Queues, link: Arc<Link>, peer: Terms) {
        if self.failure.is_some() {
            link.disconnect();
        }
        (self.link, self.peer) = (Some(link), peer);
        self.send_control(queues);
    }

    pub(super) fn counters(&self) -> Counters {
        let (credits, unread) = (self.credits.into(), self.inbox.bytes());
        Counters { credits, sends_outstanding: self.sends, unread, ..self.counters }
    }

    /// Ready once the peer's first frame, which grants its window, has come.
    pub(super) fn poll_open(&self) -> Poll<Result<()>> {
        match &self.failure {
            _ if self.counters.frames_received > 0 => Poll::Ready(Ok(())),
            Some(failure) => Poll::Ready(Err(failure.clone())),
            None => Poll::Pending,
        }
    }

    /// Deals with one of its queue pair's completions.
    pub(super) fn complete(
        &mut self,
        queues: &mut Queues,
        sleepers: &mut Sleepers,
        done: Completion,
    ) {
        let (tag, status) = (done.tag(), done.status());
        if status != WcStatus::SUCCESS {
            self.link.as_ref().inspect(|link| link.fail(status));
            self.fail(Error::new(ErrorKind::Completion(status), "a request has failed: "));
        }
        if tag < FIRST_RECEIVE {
            self.sends -= 1;
            sleepers.wake(&mut self.writer);
        }
        match (tag, status) {
            (TRANSFER, _) => (self.transferred, self.is_transferring) = (Some(done), false),
            (FIRST_RECEIVE.., WcStatus::SUCCESS) => {
                self.receive(queues, sleepers, done.finish().unwrap_or_default());
            }
            _ => queues.recycle(done),
        }
        self.send_control(queues);
        if self.failure.is_some() {
            self.wake(sleepers);
        }
    }

    /// Ends the connection because the peer has broken the protocol.
    pub(super) fn abort(&mut self, what: &str) {
        let error = breach(what);
        if self.failure.as_ref().is_none_or(|it| it.kind() != ErrorKind::Protocol) {
            ib_sys::trace!(WARN, qp = %self.qp.number(), reason = %error, "disconnecting a peer");
            self.failure = Some(error.clone());
        }
        self.fail(error);
    }

    /// Ends the connection. The first reason stands, and one that the link knows came before `error`.
    pub(super) fn fail(&mut self, error: Error) {
        let known = self.link.as_ref().and_then(|link| link.ended());
        self.failure.get_or_insert_with(|| known.cloned().unwrap_or(error));
        self.link.as_ref().inspect(|link| link.disconnect());
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    pub(super) fn wake(&mut self, sleepers: &mut Sleepers) {
        sleepers.wake(&mut self.reader);
        sleepers.wake(&mut self.writer);
    }
}
