//! What a dispatcher delivers.

use ib_verbs::EventType;

use crate::{Completion, ConnectionRequest, DispatcherId, EndpointId, EventNumber, SharedQueueId};
use crate::{Error, Failure, Operation, ReturnType, Status};

/// Something that has happened.
///
/// A program that knows what comes next can use the `into_` methods.
#[derive(Debug)]
#[doc(alias = "DAT_EVENT")]
#[must_use]
#[non_exhaustive]
pub enum Event {
    /// A transfer, a bind or an unbind has ended.
    Completion(Completion),
    /// A peer asks a service point for a connection.
    Request(ConnectionRequest),
    /// An endpoint's connection has been established, has been refused or has ended.
    Connection(ConnectionEvent),
    /// Something has gone wrong outside any transfer. See
    /// [`Adapter::report_to`](crate::Adapter::report_to).
    Async(AsyncEvent),
    /// The program's own number, from [`Waker::post`](crate::Waker::post).
    Software(u64),
}

/// A change of an endpoint's connection.
///
/// Each attempt to connect or accept gives one that is not `ESTABLISHED`, at its end, unless the
/// endpoint is dropped first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectionEvent {
    /// The endpoint.
    pub endpoint: EndpointId,
    /// One of the `CONNECTION_EVENT_` numbers.
    pub number: EventNumber,
    /// What the peer gave with its acceptance or rejection, padded with zeroes to all the room
    /// that it had. Otherwise it is empty.
    pub private_data: Vec<u8>,
}

/// A failure outside any transfer, or a shared queue's low watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "DAT_ASYNCH_ERROR_EVENT_DATA")]
#[non_exhaustive]
pub struct AsyncEvent {
    /// One of the `ASYNC_ERROR_` numbers.
    pub number: EventNumber,
    /// What it happened to.
    pub subject: Subject,
    /// The device's own word for it, if it came from there.
    pub cause: Option<EventType>,
}

/// What an [`AsyncEvent`] happened to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// The device or the port.
    Adapter,
    /// A dispatcher.
    Dispatcher(DispatcherId),
    /// An endpoint.
    Endpoint(EndpointId),
    /// A shared receive queue.
    SharedQueue(SharedQueueId),
}

impl Event {
    /// DAT's number for it.
    pub fn number(&self) -> EventNumber {
        match self {
            Self::Completion(it) if it.operation() == Operation::BIND_MW => {
                EventNumber::RMR_BIND_COMPLETION_EVENT
            }
            Self::Completion(_) => EventNumber::DTO_COMPLETION_EVENT,
            Self::Request(_) => EventNumber::CONNECTION_REQUEST_EVENT,
            Self::Connection(it) => it.number,
            Self::Async(it) => it.number,
            Self::Software(_) => EventNumber::SOFTWARE_EVENT,
        }
    }

    /// The completion that it is.
    ///
    /// # Errors
    ///
    /// `INVALID_STATE`, with the event, if it is another.
    #[inline(always)]
    pub fn into_completion(self) -> Result<Completion, Failure<Self>> {
        match self {
            Self::Completion(completion) => Ok(completion),
            other => Err(unexpected("a completion", other.number()).returning(other)),
        }
    }

    /// The request that it is.
    ///
    /// # Errors
    ///
    /// `INVALID_STATE`, with the event, if it is another.
    pub fn into_request(self) -> Result<ConnectionRequest, Failure<Self>> {
        match self {
            Self::Request(request) => Ok(request),
            other => Err(unexpected("a connection request", other.number()).returning(other)),
        }
    }

    /// The `ESTABLISHED` that it is.
    ///
    /// # Errors
    ///
    /// `INVALID_STATE`, with the event, if it is another.
    pub fn into_established(self) -> Result<ConnectionEvent, Failure<Self>> {
        match self {
            Self::Connection(it) if it.number == EventNumber::CONNECTION_EVENT_ESTABLISHED => {
                Ok(it)
            }
            other => Err(unexpected("a connection", other.number()).returning(other)),
        }
    }

    /// Whether it may wait for a threshold: only a success may, since more could follow it.
    pub(crate) fn is_routine(&self) -> bool {
        matches!(self, Self::Completion(it) if it.status() == Status::SUCCESS)
    }
}

#[cold]
fn unexpected(wanted: &str, number: EventNumber) -> Error {
    Error::new(ReturnType::INVALID_STATE, format!("expected {wanted}, but got DAT_{number:?}"))
}
