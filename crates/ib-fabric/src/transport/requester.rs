//! The requester's side of a queue pair, which lives in its own process only.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ib_uverbs::abi::{AhAttr, EventType, QpState, QpType, Wc, WcOpcode, WcStatus};

use super::cq::{self, Unwritten};
use super::fast::route::Route;
use super::guard::{Progress, SlotChoice};
use super::outcome::{BUSY, LOCAL_FAULT, Obstacle, Stop};
use super::protection;
use super::request::{Post, Posts};
use super::retry::{self, Verdict, Waiting};
use super::rq::LockedRq;
use super::send_queue::{SendQueue, Wqe};
use super::settings::{QpSpec, Settings};
use super::transfer::Attempt;
use super::view::View;
use crate::faults::Injection;
use crate::format::RingFormat;
use crate::member::Member;
use crate::shared::{BRIEFLY, Kind, PATIENTLY, futex};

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
    /// It borrows from the member. A connection has one from RTS until it is reset.
    route: Option<Route<'static>>,
    queue: SendQueue,
    /// Unsignalled requests that have ended. They keep their places until a later one completes.
    unreaped: usize,
    progress: Progress,
    waiting: Option<Waiting>,
    /// When the timer thread will next call, if it is going to.
    alarm: Option<Instant>,
    /// When the queue pair was first flushed, if it is in ERR.
    flushed_at: Option<Instant>,
}

impl Requester {
    pub(crate) fn new(settings: Settings) -> Self {
        let QpSpec { max_send_wr, max_send_sge, .. } = settings.spec;
        Self {
            settings,
            owes_drain_event: false,
            route: None,
            counts: PathCounts::default(),
            queue: SendQueue::new(max_send_wr as usize, max_send_sge as usize),
            unreaped: 0,
            progress: Progress::default(),
            waiting: None,
            alarm: None,
            flushed_at: None,
        }
    }

    /// Whether it takes no more. An unsignalled read gives up its place when it is overtaken.
    pub(crate) fn is_full(&self) -> bool {
        let has_no_place = |wqe: &&Wqe| wqe.overtaken && !self.settings.signals(&wqe.wr);
        let taken = self.queue.wqes.len() + self.unreaped;
        let most = self.settings.spec.max_send_wr as usize;
        taken >= most && taken - self.queue.wqes.iter().filter(has_no_place).count() >= most
    }

    /// Whether a request has been started and not completed.
    pub(crate) fn is_under_way(&self) -> bool {
        self.waiting.is_some() || self.queue.wqes.front().is_some_and(|wqe| wqe.status.is_some())
    }

    /// Sees `posts`, which are sound, through on the [fast](super::fast) path if nothing is in
    /// their way. Otherwise they must all be pushed, and it says how many of them are done.
    #[inline(always)]
    pub(crate) fn try_fast_path<F: RingFormat>(&mut self, posts: Posts<'_>) -> Result<(), usize> {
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
    #[inline]
    pub(crate) fn push(&mut self, post: Post<'_>, ah: AhAttr, faults: Injection, is_done: bool) {
        *if is_done { &mut self.counts.fast } else { &mut self.counts.queued } += 1;
        self.queue.push(post, ah, faults, is_done.then_some(WcStatus::SUCCESS));
    }

    /// Forgets every request, for a reset or a destroy.
    pub(crate) fn clear(&mut self, member: &Member) {
        while !self.queue.wqes.is_empty() {
            self.pop(member);
        }
        self.route = None;
        (self.unreaped, self.flushed_at, self.owes_drain_event) = (0, None, false);
    }

    /// Goes on after a post. What waits for another process is left to the timer thread, so that
    /// a post does not wait too, unless the process is patient.
    pub(crate) fn kick<F: RingFormat>(&mut self, member: &Member) {
        if !self.is_stalled() {
            self.run::<F>(member);
            if self.is_stalled() && member.is_patient() {
                futex::poll_until(PATIENTLY, || {
                    self.run::<F>(member);
                    !self.is_stalled()
                });
            }
        }
    }

    /// Whether the front request waits only for another process to run.
    fn is_stalled(&self) -> bool {
        self.waiting.is_some_and(|it| matches!(it.obstacle, Obstacle::Busy | Obstacle::Proxy))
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
            if state == QpState::SQD && self.waiting.is_none() {
                if std::mem::take(&mut self.owes_drain_event) {
                    self.raise(member, EventType::SQ_DRAINED);
                }
                return None;
            }
            if self.queue.wqes.is_empty() {
                return next_flush.flatten();
            }
            let is_late = self.queue.wqes[0].faults.lands.is_some();
            if is_late && state == QpState::RTS && self.waiting.is_none() {
                self.queue.overtake();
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

    /// Tries the front request once.
    fn attempt<F: RingFormat>(&mut self, member: &Member) -> Verdict {
        let (Wqe { wr, ah, len, faults, .. }, qp) = (&self.queue.wqes[0], &self.settings);
        let moves = faults.times.map(|(moves, _)| moves).max(faults.lands);
        let started = (self.waiting.is_some() || moves.is_some()).then(Instant::now);
        if let Some(moves) = moves.filter(|moves| Some(*moves) > started) {
            return Verdict::RetryAt(moves);
        }
        let Some(len) = u32::try_from(*len).ok().filter(|len| *len <= qp.spec.port.max_message)
        else {
            return Verdict::Ended(WcStatus::LOC_LEN_ERR);
        };
        let (sges, reliable) = (self.queue.front_sges(), qp.spec.kind == QpType::RC);
        let (mut psn, progress) = (qp.attributes.sq_psn, &mut self.progress);
        let outcome = SlotChoice::home(member, qp.index).enter().ok_or(BUSY).and_then(|home| {
            let rights = protection::local_rights(qp, wr.opcode)?;
            if !rights.cover(home.view.tables(), sges) {
                return Err(LOCAL_FAULT);
            }
            let mut attempt =
                Attempt { qp, progress, home: &home, wr, header: None, sges, rights, len };
            psn = qp.psn_after(wr.opcode, len);
            match faults.failure {
                Some(status) if reliable && blames_peer(status) => {
                    // Whatever the peer's state, the request fails as it was told to.
                    let _ = attempt.connected::<F>(Some(status));
                    Err(Stop::Local(status))
                }
                Some(status) => Err(Stop::Local(status)),
                None if faults.lost && !reliable => Ok(()),
                None if qp.spec.kind == QpType::UD => attempt.datagram::<F>(ah),
                None => attempt.connected::<F>(None),
            }
        });
        // Hardware learns of a death only by running out of retries. By then the connection manager
        // has long reported it, so that must come first here too.
        let is_managed = || member.tables().qp(qp.index).managed.load(Relaxed) != 0;
        let seen = |stop| match stop {
            Stop::Dead if member.is_patient() || is_managed() => Stop::Wait(Obstacle::Unreachable),
            stop => stop,
        };
        let verdict = match outcome.map_err(seen) {
            Err(Stop::Wait(obstacle)) => {
                let mark = (self.progress.done, self.progress.attachments);
                retry::judge(&mut self.waiting, qp, obstacle, mark, started)
            }
            Err(Stop::Local(status)) => Verdict::Ended(status),
            Err(Stop::Remote(status)) if reliable => Verdict::Ended(status),
            Err(Stop::Dead) if reliable => Verdict::Ended(WcStatus::RETRY_EXC_ERR),
            Ok(()) | Err(Stop::Remote(_) | Stop::Dead) => Verdict::Ended(WcStatus::SUCCESS),
        };
        if matches!(verdict, Verdict::Ended(WcStatus::SUCCESS)) {
            self.settings.attributes.sq_psn = psn;
        }
        verdict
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
        let (Wqe { wr, len, faults, overtaken, .. }, qp) = (&self.queue.wqes[0], &self.settings);
        if let Some((_, completes)) = faults.times
            && status != WcStatus::WR_FLUSH_ERR
            && Instant::now() < completes
        {
            return Err(completes);
        }
        if status == WcStatus::SUCCESS && !qp.signals(wr) {
            self.unreaped += usize::from(!overtaken);
            return Ok(());
        }
        match cq::complete::<F>(member, qp.spec.send_cq, &qp.completion(wr, *len, status)) {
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
    }

    /// Flushes the receives of a queue pair in ERR, and says when to do so again.
    #[cold]
    fn flush_receives<F: RingFormat>(&mut self, member: &Member) -> Option<Instant> {
        let (qp, now) = (&self.settings, Instant::now());
        if qp.has_srq() && self.flushed_at.is_some() {
            return None;
        }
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

fn blames_peer(status: WcStatus) -> bool {
    matches!(status, WcStatus::REM_ACCESS_ERR | WcStatus::REM_INV_REQ_ERR | WcStatus::REM_OP_ERR)
}
