//! Asynchronous events, on a context that C code may have objects on too.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::Mutex;

use ib_provider::{Handle, ObjectId, Result};
use ib_sys::lock;
use ib_uverbs::abi::{AsyncEventDesc, EventType};

use crate::abi::AsyncEvent;

/// This provider's CQs, queue pairs and SRQs on a context. An event names its object by a pointer,
/// and the `qp_context` or the like of one that C code has made could hold anything.
#[derive(Default)]
pub(crate) struct Sources(Mutex<HashMap<Handle, ObjectId>>);

impl Sources {
    pub(crate) fn add(&self, object: Handle, id: ObjectId) {
        lock(&self.0).insert(object, id);
    }

    /// Calls `destroy`, and forgets the object if that succeeds.
    pub(crate) fn remove(
        &self,
        object: Handle,
        destroy: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // Taken first, since another thread's new object may get this address.
        let id = lock(&self.0).remove(&object);
        destroy().inspect_err(|_| id.into_iter().for_each(|id| self.add(object, id)))
    }

    /// The event in the kernel's form. It must not have been acknowledged, so that its object's
    /// address has not been used again.
    pub(crate) fn describe(&self, event: &AsyncEvent) -> AsyncEventDesc {
        let element = match event.event_type {
            EventType::CQ_ERR
            | EventType::SRQ_ERR
            | EventType::SRQ_LIMIT_REACHED
            | EventType::QP_FATAL
            | EventType::QP_REQ_ERR
            | EventType::QP_ACCESS_ERR
            | EventType::COMM_EST
            | EventType::SQ_DRAINED
            | EventType::PATH_MIG
            | EventType::PATH_MIG_ERR
            | EventType::QP_LAST_WQE_REACHED
            | EventType::WQ_FATAL => {
                lock(&self.0).get(&Handle(event.element as u64)).unwrap_or(&ObjectId::FOREIGN).0
            }
            _ => {
                let port = event.element.to_ne_bytes().first_chunk().copied().unwrap_or_default();
                c_int::from_ne_bytes(port) as u64
            }
        };
        AsyncEventDesc { element, event_type: event.event_type, ..AsyncEventDesc::default() }
    }
}
