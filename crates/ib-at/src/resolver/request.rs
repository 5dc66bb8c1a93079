//! A request that is waited for, by a thread or a task.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use ib_sys::lock;

use super::engine::Engine;
use super::options::A_YEAR;
use super::pending::{Content, RequestId, Sink, Slot, Submitted};
use crate::{Question, Result};

/// A question that has been asked. It is a future, for any executor, and can also be waited for.
///
/// Dropping it cancels the request, and leaves others that share its query alone.
///
/// ```
/// # use ib_at::{Embedded, Options, Resolver, RouteQuery};
/// # let source = Embedded::new(ib_soft::Fabric::private()?.device().open()?);
/// # let resolver = Resolver::new(source, Options::new())?;
/// // All are under way before the first is waited for.
/// let requests = [1, 2, 3].map(|host| resolver.request(RouteQuery::to([127, 0, 0, host].into())));
/// for request in requests {
///     assert_eq!(&*request.wait()?.device, "soft0");
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("Request({id:?})")]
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
        match engine.begin(question.key(), Sink::Slot(slot.clone()), true) {
            Ok(Submitted::Pending(pending)) => id = Some(pending),
            Ok(Submitted::Ready(value)) => drop(slot.fill(Ok(value))),
            Err(error) => drop(slot.fill(Err(error))),
        }
        Self { engine: engine.clone(), id, slot, question: PhantomData }
    }

    /// Its ID, unless it ended as it was made.
    pub fn id(&self) -> Option<RequestId> {
        self.id
    }

    /// Waits for the answer, at most until the resolver's deadline.
    ///
    /// # Errors
    ///
    /// As [`Resolver::resolve`](crate::Resolver::resolve), or `Cancelled` if the request was
    /// cancelled or the resolver dropped.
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
