//! What a dispatcher holds of each endpoint that completes on it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use foldhash::fast::RandomState;
use ib_types::Qpn;
use ib_verbs::{CompletionQueue, ObjectId, QpControl, RecvQueue, SendQueue, WcOpcode, WcStatus};
use slab::Slab;

use crate::event_queue::EventQueue;
use crate::region::BoundRange;
use crate::{Completion, EndpointId, Event, Operation};

/// One or both queues of a queue pair. They are here so that the dispatcher can see the last
/// requests out when the connection ends.
#[derive(Debug)]
pub(crate) struct WorkQueues {
    pub(crate) send: Option<SendQueue>,
    pub(crate) recv: Option<RecvQueue>,
    /// The dispatcher that has the other queue.
    pub(crate) recv_events: Option<Arc<EventQueue>>,
    pub(super) endpoint: EndpointId,
    pub(super) qp_id: ObjectId,
    pub(super) phase: Phase,
    qpn: Qpn,
    /// Requests complete in order, and are counted while any is special, so this numbers them.
    pub(super) completed: u64,
    pub(super) specials: VecDeque<(u64, Special)>,
}

#[derive(Debug)]
pub(super) enum Phase {
    /// The connection has not been reported yet, so its completions are held.
    Unreported(Vec<Event>),
    Open,
    Ended(Ending),
}

#[derive(Debug)]
pub(super) struct Ending {
    pub(super) since: Instant,
    pub(super) last_event: Option<Event>,
    pub(super) was_polled_thoroughly: bool,
    pub(super) is_dropped: bool,
}

/// What sets a request's completion apart.
#[derive(Debug)]
pub(crate) enum Special {
    Suppressed,
    /// It is an empty write that stands for a bind, and closes the window's earlier range.
    Bind(Option<BoundRange>),
    /// It is an empty write that only shows the requests before it to have completed.
    Drain,
}

/// What becomes of a completion.
pub(super) enum Sorted {
    Event(Completion),
    Suppressed(Completion),
    Nothing,
}

impl WorkQueues {
    pub(crate) fn new(endpoint: EndpointId, qp: &QpControl) -> Self {
        let (send, recv, recv_events, completed, specials) = Default::default();
        let (qp_id, qpn, phase) = (qp.id(), qp.number(), Phase::Unreported(Vec::new()));
        Self { send, recv, recv_events, endpoint, qp_id, phase, qpn, completed, specials }
    }

    /// How many requests are outstanding.
    pub(super) fn requests(&self, cq: &CompletionQueue) -> u64 {
        self.send.as_ref().map_or(0, |queue| queue.outstanding(cq).into())
    }

    pub(super) fn is_busy(&self, cq: &CompletionQueue) -> bool {
        self.requests(cq) > 0 || self.recv.as_ref().is_some_and(|queue| queue.outstanding(cq) > 0)
    }

    /// Acts on what sets a completion apart, if anything does.
    pub(super) fn sort(&mut self, mut completion: Completion) -> Sorted {
        self.completed += u64::from(completion.operation() != Operation::RECEIVE);
        let is_special = self.specials.front().is_some_and(|(number, _)| *number == self.completed);
        match is_special.then(|| self.specials.pop_front()).flatten() {
            Some((_, Special::Drain)) => return Sorted::Nothing,
            Some((_, Special::Suppressed)) if completion.status == WcStatus::SUCCESS => {
                return Sorted::Suppressed(completion);
            }
            Some((_, Special::Bind(earlier))) => {
                completion.opcode = WcOpcode::BIND_MW;
                if !earlier.is_none_or(BoundRange::close) {
                    completion.status = WcStatus::MW_BIND_ERR;
                }
            }
            _ => {}
        }
        Sorted::Event(completion)
    }
}

/// A dispatcher's work queues. Each keeps its queue pair alive, so no two have the same number.
#[derive(Debug, Default)]
pub(crate) struct WorkQueueTable {
    /// An entry is kept until its endpoint has dropped it.
    all: Slab<WorkQueues>,
    by_qpn: HashMap<Qpn, usize, RandomState>,
    /// The endpoint last found to need no more of a success than its name, so that a run of its
    /// completions looks nothing up. Whatever may change that must forget it.
    pub(super) plain: Option<(Qpn, EndpointId)>,
}

impl WorkQueueTable {
    pub(crate) fn insert(&mut self, wq: WorkQueues) -> usize {
        self.by_qpn.insert(wq.qpn, self.all.vacant_key());
        self.all.insert(wq)
    }

    pub(super) fn remove(&mut self, index: usize) -> WorkQueues {
        self.by_qpn.remove(&self.all[index].qpn);
        self.all.remove(index)
    }

    #[inline(always)]
    pub(crate) fn at(&mut self, index: usize) -> &mut WorkQueues {
        &mut self.all[index]
    }

    pub(super) fn find(&mut self, qpn: Qpn) -> Option<&mut WorkQueues> {
        self.all.get_mut(*self.by_qpn.get(&qpn)?)
    }

    /// Moves an entry to another phase, and gives the one before.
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
        let is_plain =
            |it: &&mut WorkQueues| matches!(it.phase, Phase::Open) && it.specials.is_empty();
        let endpoint = self.find(qpn).filter(is_plain)?.endpoint;
        self.plain = Some((qpn, endpoint));
        Some(endpoint)
    }
}
