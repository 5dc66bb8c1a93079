//! What a [`Service`](crate::Service) needs of a resolver: requests whose outcomes it collects itself.

use super::pending::{Sink, status_of};
use super::{RequestId, Resolver, Submitted};
use crate::question::erased::{Key, Value};
use crate::{Result, Status};

impl Resolver {
    /// The answer, if the cache has it or the source knows it without waiting.
    pub(crate) fn at_once(&self, key: Key) -> Result<Option<Value>> {
        self.engine.at_once(key)
    }

    /// Adds a request. With `has_event`, its end makes the descriptor readable until its outcome is
    /// taken. Without `directly`, there is a request even if the cache has the answer.
    pub(crate) fn begin(
        &self,
        key: Key,
        has_event: bool,
        directly: bool,
    ) -> Result<Submitted<Value>> {
        let sink = if has_event { Sink::Callback(Box::new(|_, _| {})) } else { Sink::Kept };
        self.engine.begin(key, sink, directly)
    }

    /// A request's status, and its outcome if it has ended and that has not been taken. This takes
    /// the outcome of one that has no event.
    pub(crate) fn poll(&self, id: RequestId) -> Result<(Status, Option<Result<Value>>)> {
        let mut state = self.engine.state()?;
        let due = state.due.get(&id).map(|(_, outcome)| outcome.clone());
        let outcome = due.or_else(|| state.kept.remove(&id));
        Ok((outcome.as_ref().map_or_else(|| state.pending.status(id), status_of), outcome))
    }

    /// Takes the outcome of the oldest event.
    pub(crate) fn take(&self) -> Result<Option<(RequestId, Result<Value>)>> {
        Ok(self.engine.take_due()?.map(|(id, (_, outcome))| (id, outcome)))
    }
}
