//! A listener's work, on the manager's thread. As on TCP, a peer connects before `accept` is called.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use ib_cm::link::{Executor, Request, Service, Timer};
use ib_cm::{Manager, ToTarget};
use ib_sys::{Process, lock, trace};
use ib_verbs::{Error, ErrorKind, Result};

use crate::engine::Endpoint;
use crate::options::Options;
use crate::setup::answer;
use crate::wire::{Content, Terms};

/// After this long, an unfinished handshake gives its place in a full backlog to a new request.
const STALL: Duration = Duration::from_secs(1);

#[derive(derive_more::Debug)]
#[debug("{address}")]
pub(crate) struct Acceptor {
    state: Arc<Mutex<State>>,
    pub(crate) address: SocketAddr,
    process: Process,
}

#[derive(Default)]
struct State {
    /// There until the acceptor is dropped, which frees the port at once.
    service: Option<Service>,
    connected: VecDeque<Endpoint>,
    /// The latest failure that `accept` has not reported.
    failure: Option<Error>,
    /// Why it listens no more.
    ending: Option<Error>,
    /// Of the caller of `accept`.
    user: Option<Waker>,
    /// Of the task that answers requests.
    task: Option<Waker>,
}

impl Acceptor {
    pub(crate) fn bind(
        manager: &Manager,
        address: impl ToTarget,
        options: &Options,
        content: Content,
    ) -> io::Result<Self> {
        let (own, executor) = (options.sets.settings.terms(content)?, manager.executor()?);
        let service = Service::bind_first(manager, address, &options.cm)?;
        let address = service.local_addr();
        let state = Arc::new(Mutex::new(State { service: Some(service), ..State::default() }));
        let mut server = Server {
            state: Arc::downgrade(&state),
            options: options.clone(),
            own,
            executor: executor.clone(),
            handshakes: VecDeque::new(),
            waiting: None,
        };
        executor.spawn(poll_fn(move |cx| server.poll(cx)));
        Ok(Self { state, address, process: Process::current() })
    }

    /// Fails in a forked child, which must not touch the locks.
    pub(crate) fn check_process(&self) -> Result<()> {
        Ok(self.process.check()?)
    }

    /// Only the latest waker is woken.
    pub(crate) fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<Endpoint>> {
        self.check_process()?;
        let mut state = lock(&self.state);
        let next = state.connected.pop_front().map(Ok);
        let next = next.or_else(|| state.failure.take().or_else(|| state.ending.clone()).map(Err));
        let (task, _replaced) = match next {
            Some(_) => (state.task.take(), None),
            None => (None, state.user.replace(cx.waker().clone())),
        };
        drop(state);
        task.into_iter().for_each(Waker::wake);
        next.map_or(Poll::Pending, |next| Poll::Ready(Ok(next?)))
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        if !self.process.is_current() {
            return std::mem::forget(self.state.clone());
        }
        let state = std::mem::take(&mut *lock(&self.state));
        state.connected.iter().for_each(Endpoint::reset);
        state.task.into_iter().for_each(Waker::wake);
    }
}

type Handshake = Pin<Box<dyn Future<Output = Result<Endpoint>> + Send>>;

/// The task that answers requests.
struct Server {
    state: Weak<Mutex<State>>,
    options: Options,
    own: Terms,
    executor: Executor,
    /// The oldest first, each with the timer after which it counts as stalled.
    handshakes: VecDeque<(Handshake, Timer)>,
    /// The next request, while the backlog has no room for it.
    waiting: Option<Request>,
}

impl Server {
    /// Answers at most one request, so that other connections' events get a turn between them.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(shared) = self.state.upgrade() else { return Poll::Ready(()) };
        let connected = self.poll_handshakes(cx);
        let mut state = lock(&shared);
        let Some(service) = &mut state.service else {
            connected.iter().for_each(Endpoint::reset);
            return Poll::Ready(());
        };
        match self.waiting.take().map_or_else(|| service.poll_request(cx), |it| Poll::Ready(Ok(it)))
        {
            Poll::Ready(Ok(request)) => self.waiting = Some(request),
            Poll::Ready(Err(error)) if error.kind() == ErrorKind::Exhausted => {
                state.failure = Some(error);
                cx.waker().wake_by_ref();
            }
            Poll::Ready(Err(error)) => state.ending = Some(error),
            Poll::Pending => {}
        }
        state.connected.extend(connected);
        state.task = Some(cx.waker().clone());
        let has_news =
            !state.connected.is_empty() || state.failure.is_some() || state.ending.is_some();
        let user = state.user.take_if(|_| has_news);
        let room = self.options.sets.settings.backlog.saturating_sub(state.connected.len());
        drop(state);
        user.into_iter().for_each(Waker::wake);

        if self.waiting.is_some()
            && self.make_room(room, cx)
            && let Some(request) = self.waiting.take()
        {
            match answer(request, &self.options, self.own) {
                Ok(None) => {}
                Ok(Some(it)) => {
                    self.handshakes.push_back((Box::pin(it), self.executor.sleep(STALL)))
                }
                Err(error) => lock(&shared).failure = Some(error),
            }
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Gives those that have finished. A peer that gives up is passed over.
    fn poll_handshakes(&mut self, cx: &mut Context<'_>) -> Vec<Endpoint> {
        let mut connected = Vec::new();
        self.handshakes.retain_mut(|(handshake, _)| {
            match handshake.as_mut().poll(cx) {
                Poll::Pending => return true,
                Poll::Ready(Ok(endpoint)) => connected.push(endpoint),
                Poll::Ready(Err(error)) => trace!(WARN, reason = %error, "passing over a peer"),
            }
            false
        });
        connected
    }

    /// Whether another handshake fits `room`. One that has stalled gives way.
    fn make_room(&mut self, room: usize, cx: &mut Context<'_>) -> bool {
        if self.handshakes.len() >= room
            && self
                .handshakes
                .front_mut()
                .is_some_and(|(_, timer)| Pin::new(timer).poll(cx).is_ready())
        {
            trace!(WARN, reason = %"it has stalled, and the backlog is full", "passing over a peer");
            self.handshakes.pop_front();
        }
        self.handshakes.len() < room
    }
}
