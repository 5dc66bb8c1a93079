//! Copying a program's receive WQEs to the fabric's ring.

use std::sync::{Arc, Mutex};

use ib_fabric::{Mirror, Queue, Signals};
use ib_provider::ring::Ring;
use ib_sys::lock;
use ib_verbs::Result;
use mlx5::device::ReceiveQueue;

use super::request::WqeId;
use crate::rings::{Adapters, rq_geometry};

#[derive(Debug)]
pub(crate) struct RqMirror(Mutex<State>);

#[derive(Debug)]
struct State {
    from: ReceiveQueue,
    /// There while the doorbell record counts, which in RESET it does not.
    to: Option<ipath::rq::Writer>,
}

impl RqMirror {
    pub(crate) fn new(from: ReceiveQueue) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { from, to: None })))
    }

    /// Starts to copy to the queue whose mirror it is, unless it has.
    pub(crate) fn start(&self, queue: &Queue<Adapters>) -> Result<()> {
        let to = &mut lock(&self.0).to;
        if to.is_none() {
            let ring = Ring::new(queue.ring().mapping(), rq_geometry(queue.shape()))?;
            // SAFETY: a queue has one mirror, and its ring is mapped for nobody else. The program
            // answers for its receives' memory.
            *to = Some(unsafe { ipath::rq::Writer::new(ring) }?);
        }
        Ok(())
    }

    /// Stops, for a reset.
    pub(crate) fn stop(&self) {
        let state = &mut *lock(&self.0);
        state.from.reset();
        state.to = None;
    }
}

impl Mirror for RqMirror {
    fn sync(&self) -> Signals {
        if let State { from, to: Some(to) } = &mut *lock(&self.0) {
            let id = |counter| WqeId { counter, opcode: None }.into();
            while from.fetch(|counter, sges| to.post(id(counter), sges).is_ok()) {}
        }
        Signals::default()
    }
}
