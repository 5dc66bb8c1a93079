//! What events name their objects by.

use std::num::NonZeroU64;

use ib_verbs::ObjectId;

/// Names a [`Dispatcher`](crate::Dispatcher). It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DispatcherId(pub(crate) ObjectId);

/// Names an [`Endpoint`](crate::Endpoint) in events. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EndpointId(pub(crate) NonZeroU64);

/// Names a [`SharedQueue`](crate::SharedQueue) in events. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SharedQueueId(pub(crate) ObjectId);
