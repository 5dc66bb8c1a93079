//! What a dispatcher holds of each endpoint that completes on it.

use std::collections::{HashMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Instant;

use foldhash::fast::RandomState;
use ib_types::Qpn;
use ib_verbs::{CompletionQueue, ObjectId, QpControl, RecvQueue, Request, SendQueue};
use ib_verbs::{WcOpcode, WcStatus};

use super::Inbox;
use crate::memory::Opening;
use crate::{Buffer, Completion, EndpointId, Event, RemoteBuffer, Result};

/// One or both queues of a queue pair. They are here so that the dispatcher can see the last
/// requests out when the connection ends.
#[derive(Debug)]
pub(crate) struct Seat {
    pub(crate) send: Option<SendQueue>,
    pub(crate) recv: Option<RecvQueue>,
    /// The dispatcher that has the other queue.
    pub(crate) twin: Option<Arc<Inbox>>,
    /// How many receives are outstanding. Those of a shared queue are not counted.
    pub(crate) receives: u32,
    pub(super) endpoint: EndpointId,
    pub(super) link: ObjectId,
    pub(super) phase: Phase,
    qpn: Qpn,
    /// Requests complete in order, so these two counts number them.
    posted: u64,
    completed: u64,
    notes: VecDeque<(u64, Note)>,
}

#[derive(Debug)]
pub(super) enum Phase {
    /// The connection has not been reported yet, so its completions are held.
    Early(Vec<Event>),
    Open,
    Ended(Ending),
}

#[derive(Debug)]
pub(super) struct Ending {
    pub(super) since: Instant,
    pub(super) farewell: Option<Event>,
    pub(super) is_swept: bool,
    pub(super) is_dropped: bool,
}

/// What sets a request's completion apart.
#[derive(Debug)]
pub(crate) enum Note {
    Suppressed,
    /// It is a blank that stands for a bind, and ends the window's earlier opening.
    Bind(Option<Opening>),
    /// It is a blank that only shows the requests before it to have completed.
    Closer,
}

/// What becomes of a completion.
pub(super) enum Sorted {
    Event(Completion),
    Suppressed(Completion),
    Nothing,
}

#[inline(always)]
fn is_receive(opcode: WcOpcode) -> bool {
    opcode.0 >= WcOpcode::RECV.0
}

impl Seat {
    pub(crate) fn new(endpoint: EndpointId, qp: &QpControl) -> Self {
        let (send, recv, twin, receives, posted, completed, notes) = Default::default();
        let (link, qpn, phase) = (qp.id(), qp.number(), Phase::Early(Vec::new()));
        Self { send, recv, twin, receives, endpoint, link, phase, qpn, posted, completed, notes }
    }

    /// Counts the one request that `post` makes, unless that fails.
    #[inline(always)]
    pub(crate) fn post<T, E>(
        &mut self,
        post: impl FnOnce(&mut SendQueue) -> Result<T, E>,
    ) -> Result<T, E> {
        let posted = post(self.send.as_mut().expect("an endpoint knows its send queue's seat"))?;
        self.posted += 1;
        Ok(posted)
    }

    /// Posts a write of no bytes, which needs no key and which the peer's program does not see.
    pub(crate) fn post_blank(&mut self, cq: &mut CompletionQueue, cookie: u64) -> Result<()> {
        let nowhere = RemoteBuffer { address: 0, len: 0, rkey: 0 };
        let blank = Request::write(Buffer::default(), nowhere).tag(cookie);
        self.post(|queue| Ok(queue.post(cq, blank)?))
    }

    /// Sets the latest request apart.
    pub(crate) fn note(&mut self, note: Note) {
        self.notes.push_back((self.posted, note));
    }

    /// Sees to it that every request completes, since the last may be unsignalled. If the queue is
    /// full, a later call does.
    pub(crate) fn close_requests(&mut self, cq: &mut CompletionQueue) {
        let is_closed =
            matches!(self.notes.back(), Some((last, Note::Closer)) if *last == self.posted);
        if self.has_requests() && !is_closed && self.post_blank(cq, 0).is_ok() {
            self.note(Note::Closer);
        }
    }

    pub(crate) fn has_requests(&self) -> bool {
        self.posted != self.completed
    }

    /// Whether a success needs nothing but to be counted.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        matches!(self.phase, Phase::Open) && self.notes.is_empty()
    }

    #[inline(always)]
    pub(super) fn count(&mut self, opcode: WcOpcode) {
        if is_receive(opcode) {
            self.receives = self.receives.saturating_sub(1);
        } else {
            self.completed += 1;
        }
    }

    /// Counts a completion, and acts on its note.
    pub(super) fn sort(&mut self, mut completion: Completion) -> Sorted {
        self.count(completion.opcode);
        let is_noted = self.notes.front().is_some_and(|(number, _)| *number == self.completed);
        match is_noted.then(|| self.notes.pop_front()).flatten() {
            Some((_, Note::Closer)) => return Sorted::Nothing,
            Some((_, Note::Suppressed)) if completion.status == WcStatus::SUCCESS => {
                return Sorted::Suppressed(completion);
            }
            Some((_, Note::Bind(earlier))) => {
                completion.opcode = WcOpcode::BIND_MW;
                if !earlier.is_none_or(Opening::close) {
                    completion.status = WcStatus::MW_BIND_ERR;
                }
            }
            _ => {}
        }
        Sorted::Event(completion)
    }
}

/// A dispatcher's seats. Each keeps its queue pair alive, so no two have the same number.
#[derive(Debug, Default)]
pub(crate) struct Seats {
    all: Vec<Option<Seat>>,
    vacant: Vec<usize>,
    by_qpn: HashMap<Qpn, usize, RandomState>,
    /// The one last found, which spares a run of one endpoint's completions the hashing.
    recent: usize,
}

impl Seats {
    pub(crate) fn insert(&mut self, seat: Seat) -> usize {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.all.push(None);
            self.all.len() - 1
        });
        self.by_qpn.insert(seat.qpn, index);
        self.all[index] = Some(seat);
        index
    }

    pub(super) fn remove(&mut self, index: usize) -> Option<Seat> {
        let seat = self.all[index].take()?;
        self.by_qpn.remove(&seat.qpn);
        self.vacant.push(index);
        Some(seat)
    }

    #[inline(always)]
    pub(super) fn find(&mut self, qpn: Qpn) -> Option<&mut Seat> {
        if !matches!(self.all.get(self.recent), Some(Some(seat)) if seat.qpn == qpn) {
            self.recent = self.look_up(qpn)?;
        }
        self.all.get_mut(self.recent)?.as_mut()
    }

    #[inline(never)]
    fn look_up(&self, qpn: Qpn) -> Option<usize> {
        self.by_qpn.get(&qpn).copied()
    }
}

const KEPT: &str = "a seat is kept until its endpoint has dropped it";

impl Index<usize> for Seats {
    type Output = Seat;

    fn index(&self, index: usize) -> &Seat {
        self.all[index].as_ref().expect(KEPT)
    }
}

impl IndexMut<usize> for Seats {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut Seat {
        self.all[index].as_mut().expect(KEPT)
    }
}
