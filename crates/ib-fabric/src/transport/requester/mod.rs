//! The requester's side of a queue pair, which lives in its own process only.

mod attempt;
mod faulty;

use std::cell::Cell;
use std::time::{Duration, Instant};

use ib_sys::lock;
use ib_uverbs::abi::{EventType, QpState, QpType, Wc, WcOpcode, WcStatus};

use super::cq::{self, Unwritten};
use super::fast::route::Route;
use super::flight::Flight;
use super::guard::Progress;
use super::request::{Post, Posts, fetches};
use super::retry::{Verdict, Waiting};
use super::rq::{LockedRq, Question};
use super::send_queue::{SendQueue, Wqe};
use super::settings::{QpSpec, Settings};
use super::view::View;
use crate::faults::Injection;
use crate::format::{Cqe, RingFormat};
use crate::member::Member;
use crate::port::AddressVector;
use crate::shared::{BRIEFLY, Kind};

const SOON: Duration = Duration::from_millis(1);
/// Receives have no doorbell, so a failed queue pair looks for new ones to flush at least this often.
const SLOWEST_FLUSH: Duration = Duration::from_millis(200);

/// How many accepted work requests took each path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathCounts {
    /// Those whose data moved on the fast path.
    pub fast: u64,
    /// All the others.
    pub queued: u64,
}

impl PathCounts {
    pub(crate) fn add(&mut self, other: Self) {
        *self = Self { fast: self.fast + other.fast, queued: self.queued + other.queued };
    }
}

pub(crate) struct Requester {
    pub(crate) settings: Settings,
    pub(crate) counts: PathCounts,
    /// Whether `SQ_DRAINED` is owed once no request is under way.
    pub(crate) owes_drain_event: bool,
    /// Its place in the order in which the process has created queue pairs, from 1.
    ordinal: u32,
    /// It borrows from the member. A connection has one from RTS until it is reset.
    route: Option<Route<'static>>,
    queue: SendQueue,
    /// Unsignalled requests that have ended. They keep their places until a later one completes.
    unreaped: usize,
    progress: Progress,
    question: Cell<Option<Question>>,
    waiting: Option<Waiting>,
    /// Whether the front request waits only for another process to run.
    is_stalled: bool,
    /// When the timer thread will next call, if it is going to.
    alarm: Option<Instant>,
    /// When the queue pair was first flushed, if it is in ERR.
    flushed_at: Option<Instant>,
}

impl Requester {
    pub(crate) fn new(settings: Settings, ordinal: u32) -> Self {
        let QpSpec { max_send_wr, max_send_sge, fetches_wqes, .. } = settings.spec;
        // A post allocates nothing, but an adapter's own thread may.
        let reserved = if fetches_wqes { 0 } else { max_send_wr as usize };
        Self {
            settings,
            owes_drain_event: false,
            ordinal,
            route: None,
            counts: PathCounts::default(),
            queue: SendQueue::new(reserved, max_send_sge as usize),
            unreaped: 0,
            progress: Progress::default(),
            question: Cell::new(None),
            waiting: None,
            is_stalled: false,
            alarm: None,
            flushed_at: None,
        }
    }

    /// Whether it takes no more. An unsignalled read gives up its place when it is overtaken.
    pub(crate) fn is_full(&self) -> bool {
        let has_no_place = |wqe: &&Wqe| wqe.overtaken && !self.settings.signals(&wqe.wr);
        let unreaped = if self.settings.spec.fetches_wqes { 0 } else { self.unreaped };
        let taken = self.queue.wqes.len() + unreaped;
        let most = self.settings.spec.max_send_wr as usize;
        taken >= most && taken - self.queue.wqes.iter().filter(has_no_place).count() >= most
    }

    /// Whether a request has been started and not completed.
    pub(crate) fn is_under_way(&self) -> bool {
        let has_started = |wqe: &Wqe| wqe.status.is_some() || wqe.has_started();
        self.waiting.is_some() || self.queue.wqes.front().is_some_and(has_started)
    }

    /// Sees `posts`, which are sound, through on the [fast](super::fast) path if nothing is in
    /// their way. Otherwise they must all be pushed, and it says how many of them are done.
    ///
    /// # Safety
    ///
    /// As for [`push`](Self::push).
    #[inline(always)]
    pub(crate) unsafe fn try_fast_path<F: RingFormat>(
        &mut self,
        posts: Posts<'_>,
    ) -> Result<(), usize> {
        let fits = self.unreaped + posts.requests.len() <= self.settings.spec.max_send_wr as usize;
        let (true, Some(route)) = (self.queue.wqes.is_empty() && fits, &self.route) else {
            return Err(0);
        };
        route.post::<F>(&mut self.settings, &mut self.unreaped, posts)?;
        self.counts.fast += posts.requests.len() as u64;
        Ok(())
    }

    /// Works the fast path's route out, if the queue pair has yet to and can.
    pub(crate) fn find_route(&mut self, member: &Member) {
        // SAFETY: the runtime that owns this requester owns the member too, and does not move. So
        // the route, which is lent only for a borrow of the requester, never outlives it.
        let member = unsafe { &*std::ptr::from_ref(member) };
        self.route = self.route.take().or_else(|| Route::find(member, &self.settings));
    }

    /// Queues a request that has been checked. One that `is_done` lacks only its completion.
    ///
    /// # Safety
    ///
    /// The entries of an inline send or write must be readable.
    #[inline]
    pub(crate) unsafe fn push(
        &mut self,
        post: Post<'_>,
        av: AddressVector,
        faults: Option<Box<Injection>>,
        is_done: bool,
    ) {
        *if is_done { &mut self.counts.fast } else { &mut self.counts.queued } += 1;
        let flight = faults.map(|faults| Flight::new(*faults));
        // SAFETY: the contract is the same.
        unsafe { self.queue.push(post, av, flight, is_done.then_some(WcStatus::SUCCESS)) };
    }

    /// Forgets every request, for a reset or a destroy.
    pub(crate) fn clear(&mut self, member: &Member) {
        while !self.queue.wqes.is_empty() {
            self.pop(member);
        }
        self.route = None;
        self.note_stall(member);
        (self.unreaped, self.flushed_at, self.owes_drain_event) = (0, None, false);
    }

    /// Goes on after a post. What waits for another process is left to the timer thread, so that
    /// a post does not wait too.
    pub(crate) fn kick<F: RingFormat>(&mut self, member: &Member) {
        if !self.is_stalled {
            self.run::<F>(member);
        }
    }

    /// Sees the requests through for as long as they wait only for processes that are runnable.
    pub(crate) fn settle<F: RingFormat>(&mut self, member: &Member) {
        let mark =
            |it: &Self| (it.queue.wqes.len(), it.progress.done, it.waiting.map(|it| it.obstacle));
        let mut turns = member.turns();
        while self.is_stalled {
            // A peer that sleeps after this look has done what it was asked, or is stopped.
            let (is_owed, before) = (turns.are_owed(), mark(self));
            self.run::<F>(member);
            if mark(self) != before {
                turns = member.turns();
            } else if !is_owed {
                break;
            }
        }
    }

    fn note_stall(&mut self, member: &Member) {
        let is_stalled = self.waiting.is_some_and(|it| it.obstacle.is_stall());
        if std::mem::replace(&mut self.is_stalled, is_stalled) != is_stalled {
            let (mut stalled, index) = (lock(&member.stalled), self.settings.index);
            if is_stalled {
                stalled.insert(index)
            } else {
                stalled.remove(&index)
            };
        }
    }

    /// The timer thread's call.
    pub(crate) fn on_timer<F: RingFormat>(&mut self, member: &Member) {
        self.alarm.take_if(|at| *at <= Instant::now());
        if member.is_removed() {
            let record = member.tables().qp(self.settings.index);
            record.change(QpState::ERR, |now| now.state() != QpState::RESET);
        }
        self.run::<F>(member);
    }

    /// Does all that can be done now, and has the timer thread come back for the rest.
    pub(crate) fn run<F: RingFormat>(&mut self, member: &Member) {
        if let Some(at) = self.advance::<F>(member)
            && self.alarm.is_none_or(|alarm| at < alarm)
        {
            self.alarm = Some(at);
            member.timers.add(self.settings.index, at);
        }
        self.note_stall(member);
    }

    fn advance<F: RingFormat>(&mut self, member: &Member) -> Option<Instant> {
        let record = member.tables().qp(self.settings.index);
        let mut next_flush = None;
        loop {
            // A request's own failure is reported before the flushes that it causes.
            while let Some(status) = self.queue.wqes.front().and_then(|wqe| wqe.status) {
                if let Err(at) = self.report::<F>(member, status) {
                    return Some(at);
                }
                self.pop(member);
            }
            let state = record.status().state();
            if state == QpState::ERR && next_flush.is_none() {
                next_flush = Some(self.flush_receives::<F>(member));
            }
            if state == QpState::SQD && !self.is_under_way() {
                if std::mem::take(&mut self.owes_drain_event) {
                    self.raise(member, EventType::SQ_DRAINED);
                }
                return None;
            }
            if self.queue.wqes.is_empty() {
                return next_flush.flatten();
            }
            if self.queue.wqes[0].flight.is_some() {
                self.take_turn(member, state);
            }
            self.queue.wqes[0].status = Some(match state {
                QpState::ERR | QpState::SQE => WcStatus::WR_FLUSH_ERR,
                _ => match self.attempt::<F>(member) {
                    Verdict::RetryAt(at) if self.queue.wqes[0].ahead_by == 0 => return Some(at),
                    // One that has overtaken reads goes back, unless a part of it is under way.
                    Verdict::RetryAt(at) if self.progress.parked.is_some() => return Some(at),
                    Verdict::RetryAt(at) => {
                        self.waiting = None;
                        return Some(self.queue.fall_back(at));
                    }
                    Verdict::Ended(WcStatus::SUCCESS) => WcStatus::SUCCESS,
                    Verdict::Ended(status) => self.fail(member, status),
                },
            });
            self.progress.abandon(member);
        }
    }

    /// Changes state for a request that has failed, before its completion can be seen.
    #[cold]
    fn fail(&self, member: &Member, status: WcStatus) -> WcStatus {
        let fatal = status == WcStatus::FATAL_ERR;
        let whole =
            self.settings.spec.kind == QpType::RC || fatal || status == WcStatus::WR_FLUSH_ERR;
        let record = member.tables().qp(self.settings.index);
        record.change(if whole { QpState::ERR } else { QpState::SQE }, |now| now.receives());
        if fatal {
            self.raise(member, EventType::QP_FATAL);
        }
        status
    }

    /// Writes the front request's completion if it has one, or says when to try again.
    fn report<F: RingFormat>(&mut self, member: &Member, status: WcStatus) -> Result<(), Instant> {
        let (Wqe { wr, len, inline, flight, overtaken, .. }, qp) =
            (&self.queue.wqes[0], &self.settings);
        if let Some((_, completes)) = flight.as_ref().and_then(|it| it.faults.times)
            && status != WcStatus::WR_FLUSH_ERR
            && Instant::now() < completes
        {
            return Err(completes);
        }
        if status == WcStatus::SUCCESS && !qp.signals(wr) {
            self.unreaped += usize::from(!overtaken);
            return Ok(());
        }
        let fetched = inline.iter().filter(|_| fetches(wr.opcode) && status == WcStatus::SUCCESS);
        let data: Vec<u8> = fetched.flatten().map(Cell::get).collect();
        let cqe = Cqe { wc: &qp.completion(wr, *len, status), solicited: false, data: &data };
        match cq::complete::<F>(member, qp.spec.send_cq, cqe) {
            Ok(()) => {}
            Err(Unwritten::Busy) => return Err(Instant::now() + SOON),
            Err(Unwritten::Broken) => {
                if member.tables().qp(qp.index).change(QpState::ERR, |now| now.receives()) {
                    self.raise(member, EventType::QP_FATAL);
                }
            }
        }
        self.unreaped = 0;
        Ok(())
    }

    #[inline]
    fn pop(&mut self, member: &Member) {
        self.queue.pop();
        self.progress.abandon(member);
        (self.progress.attachments, self.waiting) = (0, None);
        self.question.set(None);
    }

    /// Flushes the receives of a queue pair in ERR, and says when to do so again.
    #[cold]
    fn flush_receives<F: RingFormat>(&mut self, member: &Member) -> Option<Instant> {
        let (qp, now) = (&self.settings, Instant::now());
        if qp.has_srq() && self.flushed_at.is_some() {
            return None;
        }
        member.collect(Kind::Rq, qp.rq);
        let Some(rq) = LockedRq::<F>::new(View::own(member), qp.rq, BRIEFLY) else {
            return Some(now + 10 * SOON);
        };
        let since = *self.flushed_at.get_or_insert(now);
        if qp.has_srq() {
            self.raise(member, EventType::QP_LAST_WQE_REACHED);
            return None;
        }
        let wc =
            Wc { status: WcStatus::WR_FLUSH_ERR, opcode: WcOpcode::RECV, ..qp.blank_completion() };
        let is_flushed = rq.flush(qp.spec.recv_cq, wc);
        Some(now + if is_flushed { (now - since).clamp(SOON, SLOWEST_FLUSH) } else { SOON })
    }

    fn raise(&self, member: &Member, event: EventType) {
        View::own(member).raise(Kind::Qp, self.settings.index, event);
    }
}
