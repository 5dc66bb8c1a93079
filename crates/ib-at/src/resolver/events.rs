//! What a [`Service`](crate::Service) needs of a resolver: requests whose outcomes it collects itself.

use super::pending::Sink;
use super::{RequestId, Resolver, Submitted};
use crate::Result;
use crate::question::erased::{Key, Value};

impl Resolver {
    /// The answer, if the cache has it or the source knows it without waiting.
    pub(crate) fn at_once(&self, key: Key) -> Result<Option<Value>> {
        self.engine.at_once(key)
    }

    /// Adds a request that makes the descriptor readable when it ends, and until its outcome is
    /// taken. Without `cache`, it is always left pending.
    pub(crate) fn begin(&self, key: Key, cache: bool) -> Result<Submitted<Value>> {
        self.engine.begin(key, Sink::Callback(Box::new(|_, _| {})), cache)
    }

    /// The outcome of a request that has ended, unless it has been taken.
    pub(crate) fn outcome(&self, id: RequestId) -> Option<Result<Value>> {
        self.engine.state().ok()?.due.get(&id).map(|(_, outcome)| outcome.clone())
    }

    /// Takes that request's outcome, or else the oldest.
    pub(crate) fn take(&self, id: Option<RequestId>) -> Result<Option<(RequestId, Result<Value>)>> {
        Ok(self.engine.take_due(id)?.map(|(id, (_, outcome))| (id, outcome)))
    }
}
