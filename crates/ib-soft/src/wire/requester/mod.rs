//! A queue pair's send queue, which lives in its own process only.

mod late_reads;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ib_verbs::abi::{
    Access, AhAttr, EventType, QpState, QpType, QueryQpResp, SendWr, Sge, Wc, WcOpcode, WcStatus,
};

use super::Host;
use super::connected::Exchange;
use super::copy::LOCAL_FAULT;
use super::cq::Unwritten;
use super::express::Route;
use super::retry::{self, Verdict, Waiting};
use super::rq::LockedRq;
use super::visit::Ticket;
use super::{
    BRIEFLY, BUSY, Message, Obstacle, PATIENTLY, Post, Posts, Progress, Settings, Stop, fetches,
};
use crate::faults::Fate;
use crate::limits;
use crate::member::Node;
use crate::shared::futex;
use crate::shared::records::Kind;

const SOON: Duration = Duration::from_millis(1);
/// Receives have no doorbell, so a failed queue pair looks for new ones to flush at least this often.
const SLOWEST_FLUSH: Duration = Duration::from_millis(200);

struct Work {
    wr: SendWr,
    ah: AhAttr,
    len: u64,
    fate: Fate,
    /// How it ended, while its completion has yet to be written.
    status: Option<WcStatus>,
    /// Whether it is a [late read](late_reads) that a later request has passed.
    overtaken: bool,
    /// How many such reads it has passed, while it is at the front.
    ahead_by: usize,
}

/// How many of a post's first requests have succeeded, and lack only their completions.
pub(crate) struct HeadStart(usize);

impl HeadStart {
    pub(crate) const NONE: Self = Self(0);
}

pub(crate) struct Requester {
    pub(crate) settings: Settings,
    /// Whether `SQ_DRAINED` is owed once no request is under way.
    pub(crate) owes_drain_event: bool,
    /// It borrows from the node. A connection has one from RTS until it is reset.
    route: Option<Route<'static>>,
    queue: VecDeque<Work>,
    /// The queue's scatter entries, from `first_sge` on.
    sges: Vec<Sge>,
    first_sge: usize,
    /// Unsignalled requests that have ended. They keep their places until a later one completes.
    unreaped: usize,
    progress: Progress,
    waiting: Option<Waiting>,
    /// When the agent will next call, if it is going to.
    alarm: Option<Instant>,
    /// When the queue pair was first flushed, if it is in ERR.
    flushed_at: Option<Instant>,
}

impl Requester {
    pub(crate) fn new(settings: Settings) -> Self {
        let QueryQpResp { max_send_wr, max_send_sge, .. } = settings.attributes;
        Self {
            settings,
            owes_drain_event: false,
            route: None,
            queue: VecDeque::with_capacity(max_send_wr as usize),
            sges: Vec::with_capacity(max_send_wr as usize * max_send_sge as usize),
            first_sge: 0,
            unreaped: 0,
            progress: Progress::default(),
            waiting: None,
            alarm: None,
            flushed_at: None,
        }
    }

    /// Whether it takes no more. An unsignalled read gives up its place when it is overtaken.
    pub(crate) fn is_full(&self) -> bool {
        let has_no_place = |work: &&Work| work.overtaken && !self.settings.signals(&work.wr);
        let taken = self.queue.len() + self.unreaped;
        let most = self.settings.attributes.max_send_wr as usize;
        taken >= most && taken - self.queue.iter().filter(has_no_place).count() >= most
    }

    /// Whether a request has been started and not completed.
    pub(crate) fn is_under_way(&self) -> bool {
        self.waiting.is_some() || self.queue.front().is_some_and(|work| work.status.is_some())
    }

    /// Sees `posts`, which are sound, through by the [express](super::express) route if nothing is
    /// in their way. Otherwise they must all be pushed, and the head start passed to
    /// [`kick`](Self::kick).
    #[inline(always)]
    pub(crate) fn try_express(&mut self, node: &Node, posts: Posts<'_>) -> Result<(), HeadStart> {
        let fits = self.unreaped + posts.len() <= self.settings.attributes.max_send_wr as usize;
        let clear = self.queue.is_empty() && fits && !node.faults.is_active();
        let (true, Some(route)) = (clear, &self.route) else {
            return Err(HeadStart::NONE);
        };
        route.post(&mut self.settings, &mut self.unreaped, posts).map_err(HeadStart)
    }

    /// Works the express route out, if the queue pair has yet to and can.
    pub(crate) fn find_route(&mut self, node: &Node) {
        // SAFETY: the node owns this requester, and does not move. So the route, which is lent
        // only for a borrow of the requester, is never used after the node has gone.
        let node = unsafe { &*std::ptr::from_ref(node) };
        self.route = self.route.take().or_else(|| Route::find(node, &self.settings));
    }

    /// Queues a request that has been checked.
    #[inline]
    pub(crate) fn push(&mut self, node: &Node, post: Post<'_>, ah: AhAttr) {
        if self.sges.len() + post.sges.len() > self.sges.capacity() {
            self.sges.drain(..std::mem::take(&mut self.first_sge));
        }
        self.sges.extend_from_slice(post.sges);
        let (wr, len, fate) = (*post.wr, post.len(), node.faults.next_fate(post.wr.opcode));
        self.queue.push_back(Work {
            wr,
            ah,
            len,
            fate,
            status: None,
            overtaken: false,
            ahead_by: 0,
        });
    }

    /// Forgets every request, for a reset or a destroy.
    pub(crate) fn clear(&mut self, node: &Node) {
        while !self.queue.is_empty() {
            self.pop(node);
        }
        self.route = None;
        (self.unreaped, self.flushed_at, self.owes_drain_event) = (0, None, false);
    }

    /// Goes on after a post. What waits for another process is left to the agent, so that a post
    /// does not wait too, unless the process is patient.
    #[inline]
    pub(crate) fn kick(&mut self, node: &Node, HeadStart(done): HeadStart) {
        self.queue.iter_mut().take(done).for_each(|work| work.status = Some(WcStatus::SUCCESS));
        if !self.is_stalled() {
            self.run(node);
            if self.is_stalled() && node.is_patient() {
                futex::poll_until(PATIENTLY, || {
                    self.run(node);
                    !self.is_stalled()
                });
            }
        }
    }

    /// Whether the front request waits only for another process to run.
    fn is_stalled(&self) -> bool {
        self.waiting.is_some_and(|it| matches!(it.obstacle, Obstacle::Busy | Obstacle::Errand))
    }

    /// The agent's call.
    pub(crate) fn wake(&mut self, node: &Node) {
        self.alarm.take_if(|at| *at <= Instant::now());
        if node.is_removed() {
            let record = node.tables().qp(self.settings.index);
            record.change(QpState::ERR, |now| now.state() != QpState::RESET);
        }
        self.run(node);
    }

    /// Does all that can be done now, and has the agent come back for the rest.
    #[inline]
    pub(crate) fn run(&mut self, node: &Node) {
        if let Some(at) = self.advance(node)
            && self.alarm.is_none_or(|alarm| at < alarm)
        {
            self.alarm = Some(at);
            node.agenda.add(self.settings.index, at);
        }
    }

    #[inline]
    fn advance(&mut self, node: &Node) -> Option<Instant> {
        let record = node.tables().qp(self.settings.index);
        let mut next_flush = None;
        loop {
            // A request's own failure is reported before the flushes that it causes.
            while let Some(status) = self.queue.front().and_then(|work| work.status) {
                if let Err(at) = self.report(node, status) {
                    return Some(at);
                }
                self.pop(node);
            }
            let state = record.status().state();
            if state == QpState::ERR && next_flush.is_none() {
                next_flush = Some(self.flush_receives(node));
            }
            if state == QpState::SQD && self.waiting.is_none() {
                if std::mem::take(&mut self.owes_drain_event) {
                    self.raise(node, EventType::SQ_DRAINED);
                }
                return None;
            }
            if self.queue.is_empty() {
                return next_flush.flatten();
            }
            if state == QpState::RTS && self.queue[0].fate.lands.is_some() {
                self.overtake();
            }
            self.queue[0].status = Some(match state {
                QpState::ERR | QpState::SQE => WcStatus::WR_FLUSH_ERR,
                _ => match self.attempt(node) {
                    Verdict::RetryAt(at) if self.queue[0].ahead_by > 0 => {
                        return Some(self.fall_back(at));
                    }
                    Verdict::RetryAt(at) => return Some(at),
                    Verdict::Ended(WcStatus::SUCCESS) => WcStatus::SUCCESS,
                    Verdict::Ended(status) => self.fail(node, status),
                },
            });
            if self.progress.parked.is_some() {
                self.progress.abandon(node);
            }
        }
    }

    /// Tries the front request once.
    #[inline]
    fn attempt(&mut self, node: &Node) -> Verdict {
        let (Work { wr, ah, len, fate, .. }, qp) = (&self.queue[0], &self.settings);
        let moves = fate.times.map(|(moves, _)| moves).max(fate.lands);
        let started = (self.waiting.is_some() || moves.is_some()).then(Instant::now);
        if let Some(moves) = moves.filter(|moves| Some(*moves) > started) {
            return Verdict::RetryAt(moves);
        }
        let Some(len) = u32::try_from(*len).ok().filter(|len| *len <= limits::MESSAGE_BYTES) else {
            return Verdict::Ended(WcStatus::LOC_LEN_ERR);
        };
        let sges = &self.sges[self.first_sge..][..wr.num_sge as usize];
        let (message, reliable) = (&Message { wr, sges, len, ah }, qp.kind == QpType::RC);
        let mut psn = qp.attributes.sq_psn;
        let outcome = Ticket::home(node, qp.index).enter().ok_or(BUSY).and_then(|home| {
            let fetches = fetches(wr.opcode);
            let need = if fetches { Access::LOCAL_WRITE } else { Access::empty() };
            if !home.allows(sges, qp.pd, need) || (fetches && !reliable) {
                return Err(LOCAL_FAULT);
            }
            let exchange = Exchange { home: &home, qp, message };
            psn = qp.psn_after(wr.opcode, len);
            match fate.failure {
                Some(status) if reliable && blames_peer(status) => {
                    // Whatever the peer's state, the request fails as it was told to.
                    let _ = exchange.attempt(Some(status), &mut self.progress);
                    Err(Stop::Local(status))
                }
                Some(status) => Err(Stop::Local(status)),
                None if fate.lost && !reliable => Ok(()),
                None if qp.kind == QpType::UD => exchange.attempt_datagram(&mut self.progress),
                None => exchange.attempt(None, &mut self.progress),
            }
        });
        // Hardware learns of a death only by running out of retries. By then the connection manager
        // has long reported it, so that must come first here too.
        let is_managed = || node.tables().qp(qp.index).managed.load(Relaxed) != 0;
        let seen = |stop| match stop {
            Stop::Dead if node.is_patient() || is_managed() => Stop::Wait(Obstacle::Unreachable),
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
    fn fail(&self, node: &Node, status: WcStatus) -> WcStatus {
        let fatal = status == WcStatus::FATAL_ERR;
        let whole = self.settings.kind == QpType::RC || fatal || status == WcStatus::WR_FLUSH_ERR;
        let record = node.tables().qp(self.settings.index);
        record.change(if whole { QpState::ERR } else { QpState::SQE }, |now| now.receives());
        if fatal {
            self.raise(node, EventType::QP_FATAL);
        }
        status
    }

    /// Writes the front request's completion if it has one, or says when to try again.
    #[inline]
    fn report(&mut self, node: &Node, status: WcStatus) -> Result<(), Instant> {
        let (Work { wr, len, fate, overtaken, .. }, qp) = (&self.queue[0], &self.settings);
        if let Some((_, completes)) = fate.times
            && status != WcStatus::WR_FLUSH_ERR
            && Instant::now() < completes
        {
            return Err(completes);
        }
        if status == WcStatus::SUCCESS && !qp.signals(wr) {
            self.unreaped += usize::from(!overtaken);
            return Ok(());
        }
        match Host::own(node).complete(qp.send_cq, &qp.completion(wr, *len, status)) {
            Ok(()) => {}
            Err(Unwritten::Busy) => return Err(Instant::now() + SOON),
            Err(Unwritten::Broken) => {
                if node.tables().qp(qp.index).change(QpState::ERR, |now| now.receives()) {
                    self.raise(node, EventType::QP_FATAL);
                }
            }
        }
        self.unreaped = 0;
        Ok(())
    }

    #[inline]
    fn pop(&mut self, node: &Node) {
        self.first_sge += self.queue.pop_front().map_or(0, |work| work.wr.num_sge as usize);
        if self.queue.is_empty() {
            // Starting over keeps to the first few cache lines of both.
            self.queue.clear();
            self.sges.clear();
            self.first_sge = 0;
        }
        self.progress.abandon(node);
        (self.progress.attachments, self.waiting) = (0, None);
    }

    /// Flushes the receives of a queue pair in ERR, and says when to do so again.
    #[cold]
    fn flush_receives(&mut self, node: &Node) -> Option<Instant> {
        let (qp, now) = (&self.settings, Instant::now());
        if qp.has_srq() && self.flushed_at.is_some() {
            return None;
        }
        let Some(rq) = LockedRq::new(Host::own(node), qp.rq, BRIEFLY) else {
            return Some(now + 10 * SOON);
        };
        let since = *self.flushed_at.get_or_insert(now);
        if qp.has_srq() {
            self.raise(node, EventType::QP_LAST_WQE_REACHED);
            return None;
        }
        let wc =
            Wc { status: WcStatus::WR_FLUSH_ERR, opcode: WcOpcode::RECV, ..qp.blank_completion() };
        Some(
            now + if rq.flush(qp.recv_cq, wc) {
                (now - since).clamp(SOON, SLOWEST_FLUSH)
            } else {
                SOON
            },
        )
    }

    fn raise(&self, node: &Node, event: EventType) {
        Host::own(node).raise(Kind::Qp, self.settings.index, event);
    }
}

fn blames_peer(status: WcStatus) -> bool {
    matches!(status, WcStatus::REM_ACCESS_ERR | WcStatus::REM_INV_REQ_ERR | WcStatus::REM_OP_ERR)
}
