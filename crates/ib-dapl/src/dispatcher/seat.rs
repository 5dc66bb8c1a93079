//! What a dispatcher holds of each endpoint that completes on it.

use std::collections::{HashMap, VecDeque};

use std::sync::Arc;
use std::time::Instant;

use foldhash::fast::RandomState;
use ib_types::Qpn;
use ib_verbs::{CompletionQueue, ObjectId, QpControl, RecvQueue, Request, SendQueue};
use ib_verbs::{WcOpcode, WcStatus};

use super::{Dispatcher, Inbox};
use crate::memory::Opening;
use crate::{Buffer, Completion, EndpointId, Event, Operation, RemoteBuffer, Result};

/// One or both queues of a queue pair. They are here so that the dispatcher can see the last
/// requests out when the connection ends.
#[derive(Debug)]
pub(crate) struct Seat {
    pub(crate) send: Option<SendQueue>,
    pub(crate) recv: Option<RecvQueue>,
    /// The dispatcher that has the other queue.
    pub(crate) twin: Option<Arc<Inbox>>,
    pub(super) endpoint: EndpointId,
    pub(super) link: ObjectId,
    pub(super) phase: Phase,
    qpn: Qpn,
    /// Requests complete in order, and are counted while there are notes, so this numbers them.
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

impl Seat {
    pub(crate) fn new(endpoint: EndpointId, qp: &QpControl) -> Self {
        let (send, recv, twin, completed, notes) = Default::default();
        let (link, qpn, phase) = (qp.id(), qp.number(), Phase::Early(Vec::new()));
        Self { send, recv, twin, endpoint, link, phase, qpn, completed, notes }
    }

    /// How many requests are outstanding.
    fn requests(&self, cq: &CompletionQueue) -> u64 {
        self.send.as_ref().map_or(0, |queue| queue.outstanding(cq).into())
    }

    pub(super) fn is_busy(&self, cq: &CompletionQueue) -> bool {
        self.requests(cq) > 0 || self.recv.as_ref().is_some_and(|queue| queue.outstanding(cq) > 0)
    }

    /// Acts on a completion's note, if it has one.
    pub(super) fn sort(&mut self, mut completion: Completion) -> Sorted {
        self.completed += u64::from(completion.operation() != Operation::RECEIVE);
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
    /// The endpoint last found to need no more of a success than its name, so that a run of its
    /// completions looks nothing up. Whatever may change that must forget it.
    plain: Option<(Qpn, EndpointId)>,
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
    pub(crate) fn at(&mut self, index: usize) -> &mut Seat {
        self.all[index].as_mut().expect("a seat is kept until its endpoint has dropped it")
    }

    pub(super) fn find(&mut self, qpn: Qpn) -> Option<&mut Seat> {
        self.all[*self.by_qpn.get(&qpn)?].as_mut()
    }

    /// Moves a seat to another phase, and gives the one before.
    pub(super) fn enter(&mut self, index: usize, phase: Phase) -> Phase {
        self.plain = None;
        std::mem::replace(&mut self.at(index).phase, phase)
    }

    /// The endpoint of `qpn`, if a success of that can be delivered as it is.
    #[inline(always)]
    pub(super) fn plain(&mut self, qpn: Qpn) -> Option<EndpointId> {
        match self.plain {
            Some((known, endpoint)) if known == qpn => Some(endpoint),
            _ => self.look_up_plain(qpn),
        }
    }

    #[cold]
    #[inline(never)]
    fn look_up_plain(&mut self, qpn: Qpn) -> Option<EndpointId> {
        let is_plain = |it: &&mut Seat| matches!(it.phase, Phase::Open) && it.notes.is_empty();
        let endpoint = self.find(qpn).filter(is_plain)?.endpoint;
        self.plain = Some((qpn, endpoint));
        Some(endpoint)
    }
}

/// What is posted through the seat with the number `seat`, which must have a send queue.
impl Dispatcher {
    #[inline(always)]
    pub(crate) fn send_queue(&mut self, seat: usize) -> (&mut SendQueue, &mut CompletionQueue) {
        let queue = self.seats.at(seat).send.as_mut();
        (queue.expect("an endpoint knows its send queue's seat"), &mut self.cq)
    }

    /// Posts a write of no bytes, which needs no key and which the peer's program does not see.
    pub(crate) fn post_blank(&mut self, seat: usize, cookie: u64) -> Result<()> {
        let (queue, cq) = self.send_queue(seat);
        let nowhere = RemoteBuffer { address: 0, len: 0, rkey: 0 };
        Ok(queue.post(cq, Request::write(Buffer::default(), nowhere).tag(cookie))?)
    }

    /// Sets the latest request apart.
    pub(crate) fn note(&mut self, seat: usize, note: Note) {
        self.seats.plain = None;
        let seat = self.seats.at(seat);
        seat.notes.push_back((seat.completed + seat.requests(&self.cq), note));
    }

    /// Sees to it that every request completes, since the last may be unsignalled, and says whether
    /// all have. If the queue is full, it takes another call.
    pub(crate) fn close_requests(&mut self, index: usize) -> bool {
        let seat = self.seats.at(index);
        let outstanding = seat.requests(&self.cq);
        let last = seat.completed + outstanding;
        let is_closed = matches!(seat.notes.back(), Some((it, Note::Closer)) if *it == last);
        if outstanding > 0 && !is_closed && self.post_blank(index, 0).is_ok() {
            self.note(index, Note::Closer);
        }
        outstanding == 0
    }
}
