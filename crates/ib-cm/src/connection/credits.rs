//! Flow control for iWARP, which has no RNR NAK: a send that finds no receive ends the connection.
//!
//! Each end counts the receives that it has posted, and RDMA-writes the count into a word of its
//! peer's. A send beyond that count is held here, with all that follows it. So programs behave as
//! they do on InfiniBand.
//!
//! MPA also forbids the passive side to transmit before the active side has (RFC 5044, 7.1.2).
//! It therefore holds everything until the first count has arrived.
//!
//! The ends agree on this in their private data: see [`CreditOffer`].

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use ib_sys::lock;
use ib_verbs::{
    Buffer, Completion, CompletionQueue, Counters, Deferred, Error, ErrorKind, Failure,
};
use ib_verbs::{ProtectionDomain, RemoteBuffer, RemoteWritable, Request, Result, WcStatus};

use super::half::{depth_of, explain_refusal};
use crate::Link;
use crate::watcher::failed;
use crate::wire::CreditOffer;

/// The watcher looks for credit after these pauses, the first doubling to the last. A write raises
/// no event at its target.
const PAUSES: [Duration; 2] = [Duration::from_micros(500), Duration::from_millis(20)];

/// The word that the peer writes, and the buffer from which this end writes the peer's.
#[derive(Debug)]
pub(super) struct CreditWords {
    incoming: RemoteWritable,
    outgoing: Buffer,
}

impl CreditWords {
    pub(super) fn new(pd: &ProtectionDomain) -> Result<Self> {
        let mut outgoing = pd.buffer(16)?;
        let incoming = outgoing.split_off(8)?.expose_writable()?;
        Ok(Self { incoming, outgoing })
    }

    pub(super) fn offer(&self) -> CreditOffer {
        let RemoteBuffer { address, rkey, .. } = self.incoming.remote();
        CreditOffer { address, rkey }
    }
}

/// A send queue under flow control. Both halves and the watcher use it.
#[derive(Debug)]
pub(super) struct Credits {
    state: Mutex<State>,
    /// The places in the queue that are the user's. One more is for the count.
    pub(super) depth: u32,
    link: Arc<Link>,
    this: Weak<Self>,
}

#[derive(Debug)]
struct State {
    queue: ib_verbs::Sender,
    /// The user's requests, oldest first: those that have completed, are posted and are held.
    done: VecDeque<Completion>,
    posted: u32,
    held: VecDeque<Deferred>,
    /// Of those that have been handed back or refused. The queue's own include the counts' writes.
    past: Counters,

    /// The peer's count of receives, and how many of them have been used. Counts wrap.
    incoming: RemoteWritable,
    limit: u32,
    used: u32,
    /// Whether a count has arrived at all.
    has_limit: bool,
    is_active: bool,

    /// This end's count, and the last that was written.
    granted: u32,
    announced: Option<u32>,
    outgoing: Outgoing,
    peer_word: RemoteBuffer,
    /// Whether a task is looking after what waits.
    has_task: bool,
}

#[derive(Debug)]
enum Outgoing {
    Idle(Buffer),
    /// Posted after this many of the user's requests that are still posted.
    Behind(u32),
}

impl Credits {
    /// Starts with `granted` receives posted.
    pub(super) fn start(
        queue: ib_verbs::Sender,
        CreditWords { incoming, outgoing }: CreditWords,
        CreditOffer { address, rkey }: CreditOffer,
        (granted, is_active): (u32, bool),
        link: &Arc<Link>,
    ) -> Arc<Self> {
        let depth = depth_of(&queue) - 1;
        let state = Mutex::new(State {
            queue,
            done: VecDeque::with_capacity(depth as usize),
            posted: 0,
            held: VecDeque::new(),
            past: Counters::default(),
            incoming,
            limit: 0,
            used: 0,
            has_limit: false,
            is_active,
            granted,
            announced: None,
            outgoing: Outgoing::Idle(outgoing),
            peer_word: RemoteBuffer { address, rkey, len: 8 },
            has_task: false,
        });
        let link = link.clone();
        let credits = Arc::new_cyclic(|this| Self { state, depth, link, this: this.clone() });
        credits.grant(0);
        credits
    }

    /// Tells the peer of more receives.
    pub(super) fn grant(&self, receives: u32) {
        if let Ok(mut state) = self.lock() {
            state.granted = state.granted.wrapping_add(receives);
            self.advance(&mut state);
        }
    }

    /// Posts what was held, if its credit has come and nobody else is at it.
    pub(super) fn release(&self) {
        if let Some(mut state) = self.state.try_lock().ok().filter(|it| it.is_waiting()) {
            self.advance(&mut state);
        }
    }

    pub(super) fn post(&self, mut request: Request<'_>) -> Result<(), Failure<Request<'static>>> {
        let mut state = match self.lock_unless_full() {
            Ok(state) => state,
            Err(error) => return Err(error.returning(request.into_owned())),
        };
        // The queue's own last place is the count's, so it does not see to this itself.
        if state.outstanding() + 1 == self.depth {
            request = request.signalled();
        }
        let consumes = request.consumes_receive();
        if state.held.is_empty() && state.allows(consumes) {
            return state.queue.post(request).map(|()| state.count(consumes));
        }
        let deferred = state.queue.defer(request)?;
        state.held.push_back(deferred);
        self.advance(&mut state);
        Ok(())
    }

    pub(super) fn post_batch(&self, requests: &mut Vec<Request<'_>>) -> Result<usize> {
        let (total, mut refusal) = (requests.len(), None);
        requests.reverse();
        while let Some(request) = requests.pop() {
            if let Err((error, request)) = self.post(request).map_err(Failure::into_parts) {
                requests.push(request);
                refusal = Some(error);
                break;
            }
        }
        requests.reverse();
        refusal.filter(|_| requests.len() == total).map_or(Ok(total - requests.len()), Err)
    }

    /// Posts one request that transmits nothing, and so cannot be held.
    pub(super) fn post_local<T>(
        &self,
        post: impl FnOnce(&mut ib_verbs::Sender) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.lock_unless_full()?;
        if !state.held.is_empty() {
            state.past.refused += 1;
            return Err(Error::new(ErrorKind::Full, "earlier sends wait for the peer's receives"));
        }
        post(&mut state.queue).inspect(|_| state.count(false))
    }

    pub(super) fn poll(&self) -> Result<Option<Completion>> {
        let mut state = self.lock()?;
        if state.done.is_empty() {
            self.reap(&mut state)?;
            self.advance(&mut state);
        }
        Ok(state.done.pop_front().inspect(|completion| {
            state.past.completed += 1;
            match completion.status() {
                WcStatus::SUCCESS => {}
                WcStatus::WR_FLUSH_ERR => state.past.flushed += 1,
                _ => state.past.failed += 1,
            }
        }))
    }

    /// All 0 in a forked child, which must not touch the lock.
    pub(super) fn counters(&self) -> Counters {
        let Ok(state) = self.lock() else { return Counters::default() };
        let mut counters = state.past;
        (counters.outstanding, counters.capacity) = (state.outstanding(), self.depth);
        counters.posted = counters.completed + u64::from(counters.outstanding);
        counters.held = state.held.len() as u32;
        let in_cq = state.queue.cq().counters().unpolled;
        counters.unpolled = in_cq.map(|it| it.min(state.posted) + state.done.len() as u32);
        counters
    }

    pub(super) fn with_cq<T>(&self, look: impl FnOnce(&CompletionQueue, u32) -> T) -> T {
        let state = lock(&self.state);
        look(state.queue.cq(), state.outstanding())
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.link.watched.check_process().map(|()| lock(&self.state))
    }

    fn lock_unless_full(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.lock()?;
        if state.outstanding() < self.depth {
            return Ok(state);
        }
        state.past.refused += 1;
        let text = "the send queue is full, with {} requests outstanding; poll for completions";
        Err(Error::with_numbers(ErrorKind::Full, text, [self.depth.into(), 0]))
    }

    /// Takes the completions from the CQ, which come in the order of posting.
    fn reap(&self, state: &mut State) -> Result<()> {
        while let Some(completion) = state.queue.poll()? {
            self.link.observe(&completion);
            if let Outgoing::Behind(ahead) = &mut state.outgoing {
                if *ahead == 0 {
                    let buffer = completion.finish().unwrap_or_else(Failure::into_inner);
                    state.outgoing = Outgoing::Idle(buffer);
                    continue;
                }
                *ahead -= 1;
            }
            state.posted -= 1;
            state.done.push_back(completion);
        }
        Ok(())
    }

    /// Posts all that may be posted, and leaves the rest to a task.
    fn advance(&self, state: &mut State) {
        if self.link.ended().is_none()
            && let Err(error) = self.transmit(state)
        {
            // A queue pair refuses a post for its state once its TCP connection has closed.
            self.link.end(failed(explain_refusal(&self.link, error)));
        }
        if self.link.ended().is_some() {
            if state.posted == 0 {
                state.done.extend(state.held.drain(..).map(|it| state.queue.flush_deferred(it)));
            } else {
                // Its flush brings back the unsignalled requests before it.
                let _ = state.announce();
            }
        } else if state.is_waiting() && !std::mem::replace(&mut state.has_task, true) {
            self.start_task();
        }
    }

    fn transmit(&self, state: &mut State) -> Result<()> {
        if state.allows(false) && state.announced != Some(state.granted) {
            self.reap(state)?;
            state.announce()?;
        }
        while let Some(next) = state.held.pop_front() {
            let consumes = next.consumes_receive();
            if !state.allows(consumes) {
                state.held.push_front(next);
                break;
            }
            if let Err(failure) = state.queue.post_deferred(next) {
                let (error, next) = failure.into_parts();
                state.held.push_front(next);
                return Err(error);
            }
            state.count(consumes);
        }
        Ok(())
    }

    fn start_task(&self) {
        let (this, tasks) = (self.this.clone(), self.link.watched.events.reactor.tasks.clone());
        // Gives how far things have come, for as long as anything waits.
        let turn = move |number: u32| {
            let credits = this.upgrade()?;
            let mut state = lock(&credits.state);
            // siw overlooks what arrives while it accepts, until more does (`siw_accept` answers
            // before it takes over the socket). So the first count is repeated, ever more rarely.
            if !state.has_limit && number >= 4 && number.is_power_of_two() {
                state.announced = None;
            }
            credits.advance(&mut state);
            state.has_task = state.is_waiting() && credits.link.ended().is_none();
            state.has_task.then_some((state.used, state.announced))
        };
        tasks.clone().spawn(async move {
            let (mut pause, mut seen) = (PAUSES[0], None);
            for progress in (0..u32::MAX).cycle().map_while(turn) {
                let has_moved = seen.replace(progress) != Some(progress);
                pause = if has_moved { PAUSES[0] } else { PAUSES[1].min(pause * 2) };
                tasks.sleep(pause).await;
            }
        });
    }
}

impl State {
    fn outstanding(&self) -> u32 {
        (self.done.len() + self.held.len()) as u32 + self.posted
    }

    fn is_waiting(&self) -> bool {
        !self.held.is_empty() || self.announced != Some(self.granted) || !self.has_limit
    }

    /// Whether a request may go now, which perhaps `consumes` a receive.
    fn allows(&mut self, consumes: bool) -> bool {
        if !self.has_limit || consumes && self.used == self.limit {
            self.read_limit();
        }
        (self.is_active || self.has_limit) && (!consumes || self.used != self.limit)
    }

    /// Reads the peer's count.
    fn read_limit(&mut self) {
        let mut word = [0; 8];
        let read = self.incoming.read_at(0, &mut word);
        if let Some(limit) = read.ok().and_then(|()| CreditOffer::count(word)) {
            (self.limit, self.has_limit) = (limit, true);
        }
    }

    fn count(&mut self, consumes: bool) {
        self.posted += 1;
        self.used = self.used.wrapping_add(consumes.into());
    }

    /// Writes the count, unless the last is still on its way.
    fn announce(&mut self) -> Result<()> {
        let Outgoing::Idle(buffer) = &mut self.outgoing else { return Ok(()) };
        buffer.copy_from(&CreditOffer::word(self.granted))?;
        if let Err(failure) =
            self.queue.post(Request::write(std::mem::take(buffer), self.peer_word))
        {
            let (error, request) = failure.into_parts();
            *buffer = request.into_buffer();
            return Err(error);
        }
        (self.outgoing, self.announced) = (Outgoing::Behind(self.posted), Some(self.granted));
        Ok(())
    }
}
