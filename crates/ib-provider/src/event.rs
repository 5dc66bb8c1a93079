//! Asynchronous events and completion events.

use std::fmt;
use std::os::fd::AsFd;

use crate::{ObjectId, Result};
use ib_uverbs::abi::{AsyncEventDesc, EventType};

/// Something that happened to a device, a port or a queue outside any request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_async_event")]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventType,
    /// What it happened to.
    pub source: EventSource,
}

/// What an [`Event`] happened to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventSource {
    /// The whole device.
    Device,
    /// The port with this number.
    Port(u8),
    /// The CQ, queue pair or SRQ with this id.
    Object(ObjectId),
}

impl From<AsyncEventDesc> for Event {
    fn from(event: AsyncEventDesc) -> Self {
        let source = match event.event_type {
            EventType::DEVICE_FATAL | EventType::DEVICE_SPEED_CHANGE => EventSource::Device,
            EventType::PORT_ACTIVE
            | EventType::PORT_ERR
            | EventType::LID_CHANGE
            | EventType::PKEY_CHANGE
            | EventType::SM_CHANGE
            | EventType::CLIENT_REREGISTER
            | EventType::GID_CHANGE => EventSource::Port(event.element as u8),
            _ => EventSource::Object(ObjectId(event.element)),
        };
        Self { kind: event.event_type, source }
    }
}

/// A stream of events, whose descriptor is readable while one is waiting.
pub trait Events<T>: AsFd + Send + Sync {
    /// Takes the next event without blocking.
    ///
    /// # Errors
    ///
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) (`EIO`) if the device's removal has
    /// closed the stream, or another error of the read.
    fn next(&self) -> Result<Option<T>>;
}

impl<T> fmt::Debug for dyn Events<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Events")
    }
}
