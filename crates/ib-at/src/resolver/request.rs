//! A request that is waited for, by a thread or a task.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::engine::{Begun, Engine};
use super::ledger::Sink;
use super::{A_YEAR, RequestId, lock};
use crate::question::erased::Value;
use crate::{Question, Result};

#[derive(Default)]
pub(super) struct Slot {
    content: Mutex<Content>,
    filled: Condvar,
}

#[derive(Default)]
struct Content {
    outcome: Option<Result<Value>>,
    waker: Option<Waker>,
}

impl Slot {
    pub(super) fn fill(&self, outcome: Result<Value>) -> Option<Waker> {
        let mut content = lock(&self.content);
        content.outcome = Some(outcome);
        self.filled.notify_all();
        content.waker.take()
    }
}

/// A question that has been asked. It is a future, for any executor, and can also be waited for.
///
/// Dropping it cancels the request.
#[must_use]
pub struct Request<Q> {
    engine: Arc<Engine>,
    id: Option<RequestId>,
    slot: Arc<Slot>,
    question: PhantomData<fn() -> Q>,
}

impl<Q: Question> Request<Q> {
    pub(super) fn new(engine: &Arc<Engine>, question: Q) -> Self {
        let slot = Arc::<Slot>::default();
        let mut id = None;
        match engine.begin(question.key(), Sink::Slot(slot.clone())) {
            Ok(Begun::Pending(pending)) => id = Some(pending),
            Ok(Begun::Cached(value)) => drop(slot.fill(Ok(value))),
            Err(error) => drop(slot.fill(Err(error))),
        }
        Self { engine: engine.clone(), id, slot, question: PhantomData }
    }

    /// Its ID, unless it ended as it was made.
    pub fn id(&self) -> Option<RequestId> {
        self.id
    }

    /// Waits for the answer, at most until the resolver's deadline.
    pub fn wait(self) -> Result<Q::Answer> {
        loop {
            if let Some(outcome) = self.wait_timeout(A_YEAR) {
                return outcome;
            }
        }
    }

    /// As [`wait`](Self::wait), but gives `None`, and leaves the request open, after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<Q::Answer>> {
        if let Err(error) = self.engine.check_process() {
            return Some(Err(error));
        }
        let (content, is_open) =
            (lock(&self.slot.content), |it: &mut Content| it.outcome.is_none());
        let woken = self.slot.filled.wait_timeout_while(content, timeout, is_open);
        Self::answer(&woken.unwrap_or_else(PoisonError::into_inner).0)
    }

    fn answer(content: &Content) -> Option<Result<Q::Answer>> {
        let outcome = content.outcome.as_ref()?;
        Some(outcome.as_ref().map(Q::answer).map_err(Clone::clone))
    }
}

impl<Q: Question> Future for Request<Q> {
    type Output = Result<Q::Answer>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.engine.check_process()?;
        let mut content = lock(&self.slot.content);
        Self::answer(&content).map(Poll::Ready).unwrap_or_else(|| {
            content.waker = Some(context.waker().clone());
            Poll::Pending
        })
    }
}

impl<Q> Drop for Request<Q> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.engine.cancel(id);
        }
    }
}

impl<Q> fmt::Debug for Request<Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.id).finish()
    }
}
